/*
 * A fiber is a task whose event_step resumes a Lua coroutine. It borrows the coroutine when it
 * first runs, and makes the calls that its job hands it until there are none left.
 *
 * This file is a fiber's state, and how a parked one is woken. Each of the following builds only on
 * those before it: object (what owns fibers), handle (a fiber as a Lua value), scope (cancelling),
 * wait (parking), scheduler (running) and spawn.
 */
#ifndef TW_LUA_FIBER_FIBER_H
#define TW_LUA_FIBER_FIBER_H

#include "lua/runtime/host.h"
#include "reactor/reactor.h"

#include <signal.h>
#include <stdatomic.h>

#define TW_NEEDS_FIBER "%s needs a fiber: call it inside tw.run"

typedef struct tw_fiber tw_fiber;

typedef struct tw_job {
    /* Pushes a function and its arguments and returns how many those are, or -1 when done. */
    int (*next_call)(lua_State *L, tw_fiber *fiber);
    /* Tells the owner that the fiber is over. It runs no Lua. May be NULL. */
    void (*on_end)(tw_fiber *fiber, bool failed);
} tw_job;

struct tw_fiber {
    tw_task task;
    const tw_job *job;
    lua_Integer id, parent_id; /* parent_id is 0 unless another fiber spawned this one */
    tw_link alive;             /* in tw_fibers */

    lua_State *thread;
    lua_State *inner; /* where waits may happen: `thread`, or a coroutine that relays them */
    int thread_ref, handle_ref, traceback_ref;
    int locals_ref; /* a table that is replaced, never changed; children inherit its [1] */
    unsigned calls; /* how many of its job's calls it has begun */
    size_t spent;   /* tw_heap_spent, as it was when the fiber last waited */
    bool deep;      /* its coroutine has held a huge stack, and must not go back to the pool */
    bool reported;  /* its failure has been logged already */
    bool dependent; /* closing its owner cancels it, though the owner did not spawn it */
    uint16_t dispensable;  /* how many values from core.dispensable it has open */
    uint16_t futile_reads; /* consecutive reads, in this call, of input that had already ended */

    struct tw_object *owner; /* NULL unless the fiber ends with an object */
    tw_link owned;           /* in the owner's `fibers` */
    tw_thin_list awaiters;   /* the fibers that wait for this one to end */

    struct tw_scope *scope; /* the innermost open scope */
    uint64_t cancelled;     /* 0, or when it was cancelled, counted as a scope's `fired` is */
    const char *cancel_reason;
    bool interrupted; /* cancelled, or in a scope that has fired, and not shielded from it */

    bool suspended;  /* it yielded for a wait, rather than by a stray coroutine.yield */
    bool descending; /* a resume must still pass down through any coroutines to the wait */
    bool parked;     /* it waits, and has not been woken yet */
    bool stopped;    /* at a breakpoint; only the debugger can let it go on */
    bool reading;    /* it is parked as an object's one reader */
    /* How its last wait ended. TW_CHOSEN means that a wait queue woke this fiber alone. */
    enum { TW_WOKEN, TW_CHOSEN, TW_TIMED_OUT, TW_INTERRUPTED } woke;
    const char *wait_name;
    lua_KFunction continuation;
    tw_thin_list *waiting_in;
    tw_link waiting;
    struct tw_place *places; /* one for each wait queue that it is in, or NULL */
    void (*leave_places)(tw_fiber *fiber);
    int place_count, place_woken;
    tw_timer timer;
};

/* The fiber that is running, or NULL. */
extern tw_fiber *tw_current;

/* For other threads: a number that changes whenever a fiber is resumed, and is 0 between fibers. */
extern atomic_uint tw_fiber_run;

/* How often the watchdog has found it running since it was last resumed. */
extern volatile sig_atomic_t tw_fiber_ticks;

/* All live fibers, oldest first, linked through `alive`. */
extern tw_link tw_fibers;
extern size_t tw_fiber_count;

/* Makes the fiber the running one, with a new time slice. */
void tw_fiber_enter(tw_fiber *fiber);

static inline void tw_fiber_leave(void)
{
    tw_current = NULL;
    atomic_store_explicit(&tw_fiber_run, 0, memory_order_relaxed);
}

/* Counts work against the running fiber's time slice; true once it should let the others run. */
bool tw_fiber_over_budget(unsigned cost);

enum { TW_LARGE_COST = 16 }; /* a small read costs 1 */

/* Puts the fiber on the run queue if it is parked, and says whether it was. */
bool tw_wake(tw_fiber *fiber, int how);
void tw_wake_all(tw_thin_list *waiters);

static inline tw_fiber *tw_waiter(tw_link *link)
{
    return TW_CONTAINER(link, tw_fiber, waiting);
}

#endif
