#include "lua/fiber/wait.h"

#include "lua/fiber/scope.h"

int tw_refuse_wait(lua_State *L, const char *name)
{
    tw_fiber *fiber = tw_current;
    if (!fiber)
        return luaL_error(L, TW_NEEDS_FIBER, name);
    if (!lua_isyieldable(L))
        return luaL_error(L, "%s cannot wait here: Lua cannot yield across a C function", name);
    if (fiber->inner != L)
        return luaL_error(
            L,
            "%s cannot wait inside this coroutine: it was resumed from a C function, or "
            "without tw.patch_stdlib()",
            name);
    fiber->wait_name = name;
    return tw_raise_interruption(L, fiber);
}

bool tw_hook_has_yielded;

/* The mark is this address, which Lua code cannot forge. */
static char mark;

void tw_thread_mark(lua_State *L)
{
    lua_pushlightuserdata(L, &mark);
}

tw_fiber *tw_thread_unmark(lua_State *L)
{
    if (!tw_current || !tw_current->descending || lua_touserdata(L, -1) != &mark)
        luaL_error(L, "a waiting fiber was resumed by hand");
    lua_pop(L, 1);
    return tw_current;
}

bool tw_thread_waits(lua_State *thread)
{
    if (lua_status(thread) != LUA_YIELD)
        return false;
    if (lua_gettop(thread) > 0 && lua_touserdata(thread, -1) == &mark)
        return true;
    /* The debugger's hook leaves no mark, but only a hook can yield straight from Lua code. */
    lua_Debug frame;
    return tw_hook_has_yielded && lua_getstack(thread, 0, &frame) &&
           lua_getinfo(thread, "l", &frame) && frame.currentline >= 0;
}

static int l_resumed(lua_State *L, int status, lua_KContext ctx)
{
    tw_fiber *fiber = tw_thread_unmark(L);
    fiber->descending = false;
    if (fiber->woke == TW_INTERRUPTED)
        return tw_raise_interruption(L, fiber);
    return fiber->continuation(L, status, ctx);
}

static int l_suspend(lua_State *L, lua_KFunction continuation, lua_KContext ctx)
{
    tw_fiber *fiber = tw_current;
    if (fiber->interrupted)
        return tw_raise_interruption(L, fiber);
    tw_scope_start_timers(fiber);
    fiber->continuation = continuation;
    fiber->suspended = fiber->descending = true;
    tw_thread_mark(L);
    return lua_yieldk(L, 0, ctx, l_resumed);
}

static void time_out(tw_timer *timer)
{
    tw_wake(TW_CONTAINER(timer, tw_fiber, timer), TW_TIMED_OUT);
}

int tw_wait(lua_State *L, tw_thin_list *list, tw_time deadline, lua_KFunction continuation,
            lua_KContext ctx)
{
    tw_fiber *fiber = tw_current;
    if (fiber->interrupted) {
        fiber->reading = false;
    } else {
        fiber->parked = true;
        fiber->waiting_in = list;
        if (list)
            tw_thin_list_append(list, &fiber->waiting);
        tw_timer_start(&fiber->timer, deadline, time_out);
    }
    return l_suspend(L, continuation, ctx);
}

int tw_yield(lua_State *L, lua_KFunction continuation, lua_KContext ctx)
{
    tw_current->woke = TW_WOKEN;
    if (!tw_current->interrupted)
        tw_requeue(&tw_current->task);
    return l_suspend(L, continuation, ctx);
}

int tw_start_over(lua_State *L, int status, lua_KContext ctx)
{
    (void)status;
    return ((lua_CFunction)ctx)(L); /* NOLINT(performance-no-int-to-ptr) */
}

bool tw_turn_is_over(void)
{
    return tw_current && tw_fiber_over_budget(TW_LARGE_COST);
}

int tw_pace(lua_State *L, const char *name, lua_CFunction next)
{
    tw_check_can_wait(L, name);
    return tw_yield(L, tw_start_over, (lua_KContext)next);
}

int tw_push_not_ready(lua_State *L, const char *reason)
{
    lua_pushinteger(L, -1);
    lua_pushstring(L, reason);
    return 2;
}

static int l_return_nothing(lua_State *L, int status, lua_KContext ctx)
{
    (void)L, (void)status, (void)ctx;
    return 0;
}

/* core.yield(). Waits. */
static int l_yield(lua_State *L)
{
    tw_check_can_wait(L, "yield");
    return tw_yield(L, l_return_nothing, 0);
}

/* core.pace(): yields if this fiber has had its turn. May wait. */
static int l_pace(lua_State *L)
{
    tw_check_can_wait(L, "pace");
    return tw_fiber_over_budget(TW_LARGE_COST) ? tw_yield(L, l_return_nothing, 0) : 0;
}

/* core.await_sleep(ms). Waits. */
static int l_await_sleep(lua_State *L)
{
    luaL_checkany(L, 1);
    luaL_argexpected(L, !lua_isnil(L, 1), 1, "number");
    tw_time length = tw_opt_duration(L, 1);
    tw_check_can_wait(L, "await_sleep");
    if (length == 0)
        return tw_yield(L, l_return_nothing, 0);
    return tw_wait(L, NULL, tw_after(length), l_return_nothing, 0);
}

static int l_unparked(lua_State *L, int status, lua_KContext ctx)
{
    (void)status, (void)ctx;
    lua_pushboolean(L, tw_current->woke == TW_WOKEN);
    return 1;
}

/* core.park(name, [ms]) -> true if woken, false after `ms`. Waits. */
static int l_park(lua_State *L)
{
    tw_time length = tw_opt_duration(L, 2);
    tw_check_can_wait(L, luaL_checkstring(L, 1)); /* the name stays on the stack meanwhile */
    return tw_wait(L, NULL, tw_after(length), l_unparked, 0);
}

/* core.check_wait(name): in a fiber, raises if a wait would. For calls that need not park. */
static int l_check_wait(lua_State *L)
{
    if (tw_current)
        tw_check_can_wait(L, luaL_checkstring(L, 1));
    return 0;
}

/* core.wake(fiber) -> true if it was in core.park */
static int l_wake(lua_State *L)
{
    tw_fiber *fiber = tw_fiber_check(L, 1);
    lua_pushboolean(L, fiber && fiber->continuation == l_unparked && tw_wake(fiber, TW_WOKEN));
    return 1;
}

/* core.now() -> milliseconds on the monotonic clock */
static int l_now(lua_State *L)
{
    lua_pushnumber(L, (lua_Number)tw_now() / (lua_Number)TW_MS);
    return 1;
}

/* core.advance(ms): moves the virtual clock, and queues the fibers that are then due */
static int l_advance(lua_State *L)
{
    luaL_argexpected(L, !lua_isnoneornil(L, 1), 1, "duration");
    tw_time to = tw_after(tw_opt_duration(L, 1));
    luaL_argcheck(L, to < TW_NEVER / 2, 1, "too far");
    if (!tw_clock_is_virtual())
        return luaL_error(L, "advance needs virtual time: use tw.run({ virtual = true }, fn)");
    tw_clock_advance(to);
    return 0;
}

void tw_open_waits(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"yield", l_yield},
        {"pace", l_pace},
        {"await_sleep", l_await_sleep},
        {"park", l_park},
        {"wake", l_wake},
        {"now", l_now},
        {"check_wait", l_check_wait},
        {"advance", l_advance},
        {NULL, NULL},
    };
    luaL_setfuncs(L, functions, 0);
}
