/*
 * Fibers: tasks whose event_step resumes a Lua thread. A fiber borrows its thread from a pool
 * when it first runs, and makes the calls that its job hands it until there are none left.
 */
#ifndef TW_LUA_FIBER_FIBER_H
#define TW_LUA_FIBER_FIBER_H

#include "lua/runtime/host.h"
#include "reactor/reactor.h"

#include <signal.h>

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
    lua_Integer id, parent_id; /* the latter is 0 unless a fiber spawned it */
    tw_link alive;

    lua_State *thread;
    lua_State *inner; /* where waits may happen: `thread`, or a coroutine that relays them */
    int thread_ref, handle_ref, traceback_ref;
    int locals_ref; /* to a table that is replaced, never changed; its [1] is what children get */
    unsigned calls; /* made so far */
    size_t spent;   /* tw_heap_spent, as it was when the fiber last waited */
    bool deep;      /* its thread has held a huge stack, and is not to be used again */
    bool reported;  /* its failure needs no report from us */
    bool dependent; /* whatever its job, it is cancelled with the fibers that its owner spawned */
    uint16_t dispensable;  /* marks from core.dispensable that it has open */
    uint16_t futile_reads; /* in a row and in this call, of input that had ended already */

    struct tw_object *owner; /* NULL unless the fiber ends with an object */
    tw_link owned;
    tw_thin_list awaiters;

    struct tw_scope *scope; /* the innermost */
    uint64_t cancelled;     /* as a scope's `fired` */
    const char *cancel_reason;
    bool interrupted; /* cancelled, or in a scope that has fired, and not shielded from it */

    bool suspended;  /* by a wait, rather than by a stray coroutine.yield */
    bool descending; /* the wait has yet to be returned to, through any coroutines */
    bool parked;     /* and not yet woken */
    bool stopped;    /* by the debugger, which alone can let it go on */
    bool reading;    /* parked as an object's one reader */
    enum { TW_WOKEN, TW_CHOSEN, TW_TIMED_OUT, TW_INTERRUPTED } woke; /* chosen: alone of a queue */
    const char *wait_name;
    lua_KFunction continuation;
    tw_thin_list *waiting_in;
    tw_link waiting;
    struct tw_place *places; /* in wait queues, or NULL */
    int place_count, place_woken;
    tw_timer timer;
};

/* The fiber that is running, or NULL. */
extern tw_fiber *tw_current;

/* How often the watchdog has found it running since it was last resumed. */
extern volatile sig_atomic_t tw_fiber_ticks;

/* Makes a fiber that is neither queued nor running. Returns NULL when out of memory. */
tw_fiber *tw_fiber_new(const tw_job *job);

/* Runs a new or woken fiber until it waits or ends. Only a task's step may call it. */
void tw_fiber_resume(tw_fiber *fiber);

/* Queues a fiber for the function at `index` and the values above it, and pushes its handle. */
tw_fiber *tw_fiber_spawn(lua_State *L, int index, const tw_job *job);

/* The next_call for tw_fiber_spawn. */
int tw_fiber_spawned_call(lua_State *L, tw_fiber *fiber);

/* Pushes the fiber's handle, made if need be. */
void tw_fiber_push(lua_State *L, tw_fiber *fiber);

/* The fiber behind the handle at `arg`, or NULL if it has ended. */
tw_fiber *tw_fiber_check(lua_State *L, int arg);

/* Counts work against the running fiber's turn; true once it should let the others run. */
bool tw_fiber_over_budget(unsigned cost);

enum { TW_LARGE_COST = 16 }; /* a small read costs 1 */

/* Lets go of the spare threads, so that later fibers get new ones, with the host's hook. */
void tw_fiber_empty_pool(void);

/* All live fibers, oldest first, linked through `alive`. */
extern tw_link tw_fibers;
size_t tw_fiber_count(void);

/*
 * Ends the fiber's tie to its handle, if it has one. The outcome is the top `count` values of the
 * stack, which stay there. Only for more than one does it allocate.
 */
void tw_handle_settle(lua_State *L, tw_fiber *fiber, int count, bool failed);

/* Pushes a list of the function and arguments that the live handle at `index` was spawned with. */
void tw_handle_push_call(lua_State *L, int index);

/* While set, a fiber that tries to spawn another gets an error. */
extern bool tw_spawning_barred;

void tw_open_handles(lua_State *L);

#endif
