/*
 * tidewheel.core.watchdog: limits on a worker's time and memory.
 *
 * Any hook halves Lua's speed, so there is none until a timer of CPU time has ticked several times
 * within one run of a fiber. lua_sethook is the one call that a signal handler may make.
 */
#include "lua/daemon/watchdog.h"

#include "lua/debug/hook.h"
#include "lua/fiber/fiber.h"
#include "lua/runtime/heap.h"
#include "platform/cpu_timer.h"
#include "platform/process.h"

#include <signal.h>

#define DECIDE "tw.watchdog"
#define ON_FULL "tw.watchdog.on_full"

static volatile sig_atomic_t first_hooked_tick, unreported;
static lua_Number tick_ms;

/* What the deciding function may ask to be called for, besides the next tick. */
static const char *const EVENTS[] = {"tick", "return", "instruction", NULL};
static const int MASKS[] = {0, LUA_MASKRET, LUA_MASKCOUNT};

static void l_hook(lua_State *L, lua_Debug *event)
{
    if (!tw_current || tw_fiber_ticks < first_hooked_tick) {
        tw_hook_restore(L); /* it has waited since */
        return;
    }
    /* Ends the fiber's time slice, so that this step's ticks are not charged to its next one. */
    tw_fiber_over_budget(TW_LARGE_COST);

    lua_getfield(L, LUA_REGISTRYINDEX, DECIDE);
    lua_pushboolean(L, event->event == LUA_HOOKRET);
    lua_pushnumber(L, tw_fiber_ticks * tick_ms);
    lua_pushboolean(L, unreported);
    unreported = false;
    tw_hook_call(L, 3, 2);
    int mask = MASKS[luaL_checkoption(L, lua_gettop(L) - 1, NULL, EVENTS)];
    if (mask)
        tw_hook_set(L, l_hook, mask);
    else
        tw_hook_restore(L);
    if (!lua_isnil(L, -1))
        lua_error(L);
}

void tw_watchdog_follow(lua_State *resumer, lua_State *failed)
{
    if (lua_gethook(failed) == l_hook)
        tw_hook_set(resumer, l_hook, lua_gethookmask(failed));
}

static void on_tick(int ticks)
{
    const tw_fiber *fiber = tw_current;
    if (!fiber)
        return;
    sig_atomic_t before = tw_fiber_ticks;
    tw_fiber_ticks = before + ticks;
    if (tw_fiber_ticks < first_hooked_tick)
        return;
    if (before < first_hooked_tick)
        unreported = true;
    static int64_t next_outer, next_inner;
    tw_hook_interrupt(fiber->thread, l_hook, LUA_MASKCOUNT, &next_outer);
    if (fiber->inner != fiber->thread)
        tw_hook_interrupt(fiber->inner, l_hook, LUA_MASKCOUNT, &next_inner);
}

/*
 * watchdog.start(tick_ms, ticks, decide) -> true | nil, message, code
 * Once a fiber has run for `ticks`, decide(is_return, ms, is_new) is called inside it at each tick,
 * and at the event that it names as its first result. Its second result, if any, is raised there.
 */
static int l_start(lua_State *L)
{
    tw_time tick = tw_opt_duration(L, 1);
    luaL_argcheck(L, tick >= TW_MS && tick != TW_NEVER, 1, "out of range");
    lua_Number ticks = luaL_checknumber(L, 2);
    luaL_argcheck(L, ticks >= 1, 2, "out of range");
    luaL_checktype(L, 3, LUA_TFUNCTION);
    if (first_hooked_tick)
        return luaL_error(L, "the watchdog is running already");
    lua_pushvalue(L, 3);
    lua_setfield(L, LUA_REGISTRYINDEX, DECIDE);
    tick_ms = lua_tonumber(L, 1);
    first_hooked_tick = ticks < INT32_MAX ? (sig_atomic_t)ticks : INT32_MAX;

    static tw_cpu_listener listener = {.on_tick = on_tick};
    listener.period = tick;
    int rc = tw_cpu_timer_add(&listener);
    if (rc < 0)
        return tw_push_errno(L, "cannot start the watchdog", rc);
    lua_pushboolean(L, 1);
    return 1;
}

/* watchdog.outlive_parent_by([ms]): ends even a hung process. A change of user undoes it. */
static int l_outlive_parent_by(lua_State *L)
{
    tw_time length = tw_opt_duration(L, 1);
    tw_alarm_when_orphaned(length == TW_NEVER ? 0 : (unsigned)(length / (1000 * TW_MS)) + 1);
    return 0;
}

static size_t allowance, ceiling;

static void tell_of_full_heap(tw_task *task)
{
    (void)task;
    lua_getfield(tw_host, LUA_REGISTRYINDEX, ON_FULL);
    tw_call_hook(tw_host, 0);
}

/*
 * The fiber that happens to meet the limit is seldom the one that filled the heap, and may be one
 * that the worker cannot do without. So a fiber is refused only for taking much itself: in its
 * step if it is a connection's, and otherwise since it last woke to a heap that had room. Between
 * fibers nothing is refused, as there is nothing for the error to stop at.
 */
static bool admit(size_t growth)
{
    static tw_task full = {.event_step = tell_of_full_heap};
    tw_requeue(&full);
    if (!tw_current)
        return true;
    return tw_heap_spent + growth <= allowance &&
           !(tw_current->owner && tw_heap_used + growth > ceiling);
}

static size_t l_check_bytes(lua_State *L, int arg)
{
    lua_Integer bytes = luaL_checkinteger(L, arg);
    luaL_argcheck(L, bytes >= 0, arg, "out of range");
    return (size_t)bytes;
}

/*
 * watchdog.limit_memory(limit, allowance, ceiling, on_full)
 * Past `limit` bytes of heap, on_full() is called between fibers, and a fiber that has allocated
 * `allowance` bytes gets no more. Past `ceiling`, neither does any fiber of a connection.
 */
static int l_limit_memory(lua_State *L)
{
    size_t limit = l_check_bytes(L, 1), each = l_check_bytes(L, 2), most = l_check_bytes(L, 3);
    luaL_checktype(L, 4, LUA_TFUNCTION);
    lua_pushvalue(L, 4);
    lua_setfield(L, LUA_REGISTRYINDEX, ON_FULL);
    allowance = each;
    ceiling = most;
    tw_heap_limit(limit, admit);
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core_watchdog(lua_State *L)
{
    static const luaL_Reg functions[] = {{"start", l_start},
                                         {"outlive_parent_by", l_outlive_parent_by},
                                         {"limit_memory", l_limit_memory},
                                         {NULL, NULL}};
    tw_host_claim(L);
    luaL_newlib(L, functions);
    return 1;
}
