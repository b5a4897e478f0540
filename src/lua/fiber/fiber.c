#include "lua/fiber/fiber.h"

static const tw_time TIME_SLICE = TW_MS / 2;

tw_fiber *tw_current;
atomic_uint tw_fiber_run;
volatile sig_atomic_t tw_fiber_ticks;
tw_link tw_fibers = TW_LIST(tw_fibers);
size_t tw_fiber_count;

static unsigned work;
static tw_time slice_end;

void tw_fiber_enter(tw_fiber *fiber)
{
    static unsigned runs;
    atomic_store_explicit(&tw_fiber_run, ++runs, memory_order_relaxed);
    tw_fiber_ticks = 0;
    tw_current = fiber;
    fiber->suspended = false;
    work = 0;
    slice_end = 0;
}

/* The clock is first read only once some work has been done, so short steps never read it. */
bool tw_fiber_over_budget(unsigned cost)
{
    work += cost;
    if (work < TW_LARGE_COST)
        return false;
    tw_time now = tw_real_now();
    if (!slice_end)
        slice_end = now + TIME_SLICE;
    if (now < slice_end)
        work = 0;
    return now >= slice_end;
}

bool tw_wake(tw_fiber *fiber, int how)
{
    if (!fiber->parked)
        return false;
    if (fiber->waiting_in)
        tw_thin_list_remove(fiber->waiting_in, &fiber->waiting);
    if (fiber->places)
        fiber->leave_places(fiber);
    tw_timer_stop(&fiber->timer);
    fiber->parked = fiber->reading = false;
    fiber->woke = how;
    tw_requeue(&fiber->task);
    return true;
}

void tw_wake_all(tw_thin_list *waiters)
{
    while (waiters->first)
        tw_wake(tw_waiter(waiters->first), TW_WOKEN);
}
