/*
 * The one way to park a fiber and to wake it.
 *
 * Whatever wakes a fiber first decides how its wait ends. An interrupted wait leaves its list and
 * timer at that moment and raises when the fiber next runs. A fiber that is cancelled after being
 * woken finishes that wait, so nothing handed to it is lost; its next wait raises.
 */
#ifndef TW_LUA_FIBER_WAIT_H
#define TW_LUA_FIBER_WAIT_H

#include "lua/fiber/handle.h"

int tw_refuse_wait(lua_State *L, const char *name);

static inline bool tw_can_wait(lua_State *L)
{
    const tw_fiber *fiber = tw_current;
    return fiber && fiber->inner == L && !fiber->interrupted && lua_isyieldable(L);
}

/*
 * Begins every call that may wait, even when it turns out not to, so that a mistake does not show
 * only under load. Raises outside a fiber, where Lua cannot yield, and once cancelled.
 */
static inline tw_fiber *tw_check_can_wait(lua_State *L, const char *name)
{
    tw_fiber *fiber = tw_current;
    if (!tw_can_wait(L)) {
        tw_refuse_wait(L, name);
        __builtin_unreachable();
    }
    fiber->wait_name = name;
    return fiber;
}

/*
 * `return tw_wait(...)` parks the running fiber, in `list` if that is not NULL, until it is woken
 * or the clock reaches `deadline`. Then `continuation` runs, and `tw_current->woke` says which.
 */
int tw_wait(lua_State *L, tw_thin_list *list, tw_time deadline, lua_KFunction continuation,
            lua_KContext ctx);

/* The same, but the fiber goes straight to the back of the run queue. */
int tw_yield(lua_State *L, lua_KFunction continuation, lua_KContext ctx);

/* A continuation that calls the lua_CFunction in `ctx`. */
int tw_start_over(lua_State *L, int status, lua_KContext ctx);

/* Pushes the results of a wait for readiness that has failed: -1, reason. */
int tw_push_not_ready(lua_State *L, const char *reason);

/*
 * A coroutine that has yielded for a wait, its own or one that it relays, has a mark on top of its
 * stack. tw_thread_unmark returns the running fiber. It raises if the coroutine was resumed by
 * anything but the scheduler.
 */
void tw_thread_mark(lua_State *L);
tw_fiber *tw_thread_unmark(lua_State *L);
bool tw_thread_waits(lua_State *thread);

/* True once the debugger has suspended any thread from its hook, which cannot leave a mark. */
extern bool tw_hook_has_yielded;

void tw_open_waits(lua_State *L);

#endif
