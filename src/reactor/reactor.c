#include "reactor/reactor.h"

#include <errno.h>
#include <limits.h>

/* A poll that returns this soon has found events that came during the turn before it. */
static const tw_time BRIEF_POLL = 2 * TW_MS;

static const tw_poller *poller = &TW_BEST_POLLER;

void (*tw_on_turn)(tw_time length);
tw_time tw_turn_began, tw_events_since;

bool tw_reactor_has_guest_work(void)
{
    return poller->has_own_work && poller->has_own_work();
}

/* Rounded up, or the loop would spin through the last millisecond before a timer. */
static int poll_timeout(void)
{
    if (tw_reactor_busy())
        return 0;
    if (tw_timer_next() == TW_NEVER)
        return -1;
    tw_time ms = (tw_timer_next() - tw_now() + TW_MS - 1) / TW_MS;
    return ms < 0 ? 0 : ms > INT_MAX ? INT_MAX : (int)ms;
}

void tw_turn(void)
{
    static tw_time ended;
    int timeout = poll_timeout();
    if (timeout != 0 || tw_watch_count() > 0 || poller->has_own_work)
        poller->wait(timeout);
    tw_time now = tw_now();
    tw_events_since = now - ended < BRIEF_POLL && tw_turn_began <= now ? tw_turn_began : now;
    tw_turn_began = now;
    tw_time began = tw_on_turn ? tw_real_now() : TW_NEVER;
    tw_timer_fire_due();
    tw_step_tasks();
    ended = tw_now();
    if (began != TW_NEVER)
        tw_on_turn(tw_real_now() - began);
}

bool tw_watchable(int fd)
{
    return !poller->ceiling || fd < poller->ceiling;
}

int tw_watch_start(tw_watch *watch, int fd, tw_watch_mode mode)
{
    return tw_watchable(fd) ? tw_watch_add(watch, fd, mode) : -EMFILE;
}

void tw_watch_stop(tw_watch *watch)
{
    if (watch->fd < 0)
        return;
    poller->forget(watch);
    tw_watch_remove(watch);
}

void tw_watch_want(tw_watch *watch, unsigned directions)
{
    watch->ready &= ~directions;
    watch->wanted |= directions;
    poller->want(watch);
}

const tw_poller *tw_poller_in_use(void)
{
    return poller;
}

void tw_poller_use(const tw_poller *next)
{
    for (int fd = 0; fd < tw_watch_fd_limit(); fd++) {
        tw_watch *watch = tw_watch_on(fd);
        if (!watch)
            continue;
        poller->forget(watch);
        watch->polled = 0;
        if (watch->wanted)
            next->want(watch);
    }
    poller = next;
}
