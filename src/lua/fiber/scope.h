/*
 * Cancellation. A fiber's open scopes form a chain, from the innermost outwards, and the fiber's
 * own cancellation counts as the outermost. A scope fires when it times out or is cancelled. While
 * any scope up to the nearest shield has fired, every wait raises.
 */
#ifndef TW_LUA_FIBER_SCOPE_H
#define TW_LUA_FIBER_SCOPE_H

#include "lua/fiber/handle.h"

typedef struct tw_scope {
    struct tw_scope *outer;
    tw_fiber *fiber;         /* NULL once closed */
    const lua_State *thread; /* that opened it */
    tw_time deadline;
    tw_timer timer; /* started only if the fiber waits */
    uint64_t fired; /* 0, or a number that orders it among all firings */
    int ref;
    bool timed_out, shields, raised;
    bool cut;       /* for a tether: a scope around it has fired */
    tw_task *alarm; /* for a tether: the task to step when it is cut */
} tw_scope;

/* `reason` is static text or NULL. Returns false if the fiber was cancelled already. */
bool tw_fiber_cancel(tw_fiber *fiber, const char *reason);

/* Raises the error of whatever interrupted the fiber first. */
int tw_raise_interruption(lua_State *L, tw_fiber *fiber);

/* True for what a timeout or a cancellation raises. */
bool tw_is_cancellation(lua_State *L, int index);

/* Ends the fiber's shields, however long they had left. */
void tw_scope_break_shields(tw_fiber *fiber);

/*
 * The scopes of the coroutine at `index` govern the fiber only while that coroutine runs, so a
 * generator's deadline does not strike the loop that consumes it.
 */
void tw_scope_set_aside(lua_State *L, int index);
void tw_scope_take_up(lua_State *L, int index);

/*
 * A tether is a scope that never fires. It stands for something that the running fiber has started,
 * such as a child process. It is cut if the fiber, or a scope that is open now, is cancelled.
 */
void tw_tether(tw_scope *tether, tw_task *alarm);
void tw_untether(tw_scope *tether);

void tw_scope_start_timers(tw_fiber *fiber);

/* Closes the scopes that an ending fiber has left open in coroutines that it abandoned. */
void tw_scope_close_all(tw_fiber *fiber);

void tw_open_scopes(lua_State *L);

#endif
