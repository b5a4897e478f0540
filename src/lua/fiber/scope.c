#include "lua/fiber/scope.h"

#define SCOPE_TYPE "tw.Scope"

static uint64_t firings;
static int set_aside = LUA_NOREF; /* a weak table: coroutine -> its scopes, innermost first */

bool tw_is_cancellation(lua_State *L, int index)
{
    if (luaL_getmetafield(L, index, "__cancellation") == LUA_TNIL)
        return false;
    lua_pop(L, 1);
    return true;
}

/*
 * Finds what interrupted the fiber first, looking outwards no further than the nearest shield. That
 * is a scope, or else, with `*own` set, the fiber's own cancellation.
 */
static tw_scope *find_cause(const tw_fiber *fiber, bool *own)
{
    tw_scope *cause = NULL, *scope = fiber->scope;
    for (; scope; scope = scope->outer) {
        if (scope->fired && (!cause || scope->fired < cause->fired))
            cause = scope;
        if (scope->shields)
            break;
    }
    *own = !scope && fiber->cancelled && (!cause || fiber->cancelled < cause->fired);
    return *own ? NULL : cause;
}

/* Cuts each tether that is inside a fired scope or a cancelled fiber, with no shield between. */
static void cut_tethers(const tw_fiber *fiber)
{
    tw_scope *uncut = fiber->scope;
    for (tw_scope *scope = uncut;; scope = scope->outer) {
        for (; (scope ? scope->fired : fiber->cancelled) && uncut != scope; uncut = uncut->outer) {
            uncut->cut = true;
            if (uncut->alarm)
                tw_requeue(uncut->alarm);
        }
        if (!scope)
            return;
        if (scope->shields)
            uncut = scope->outer;
    }
}

/* Works out again whether the fiber is interrupted, and wakes it if so. */
static void reconsider(tw_fiber *fiber)
{
    bool own;
    cut_tethers(fiber);
    fiber->interrupted = find_cause(fiber, &own) || own;
    if (fiber->interrupted)
        tw_wake(fiber, TW_INTERRUPTED);
}

bool tw_fiber_cancel(tw_fiber *fiber, const char *reason)
{
    if (fiber->cancelled)
        return false;
    fiber->cancelled = ++firings;
    fiber->cancel_reason = reason;
    reconsider(fiber);
    return true;
}

static bool fire(tw_scope *scope, bool timed_out)
{
    if (scope->fired)
        return false;
    scope->fired = ++firings;
    scope->timed_out = timed_out;
    tw_timer_stop(&scope->timer);
    if (scope->fiber)
        reconsider(scope->fiber);
    return true;
}

static void expire(tw_timer *timer)
{
    fire(TW_CONTAINER(timer, tw_scope, timer), true);
}

void tw_scope_break_shields(tw_fiber *fiber)
{
    for (tw_scope *scope = fiber->scope; scope; scope = scope->outer)
        if (scope->shields)
            fire(scope, false);
}

void tw_scope_start_timers(tw_fiber *fiber)
{
    for (tw_scope *scope = fiber->scope; scope; scope = scope->outer)
        if (!scope->fired && !tw_timer_running(&scope->timer))
            tw_timer_start(&scope->timer, scope->deadline, expire);
}

int tw_raise_interruption(lua_State *L, tw_fiber *fiber)
{
    bool own;
    tw_scope *cause = find_cause(fiber, &own);
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    tw_push_hook(L, "cancellation");
    lua_pushstring(L, cause && cause->timed_out ? "timeout" : "cancelled");
    lua_pushstring(L, fiber->wait_name);
    if (cause) {
        cause->raised = true;
        lua_rawgeti(L, LUA_REGISTRYINDEX, cause->ref);
    } else {
        tw_fiber_push(L, fiber);
    }
    lua_pushstring(L, cause ? NULL : fiber->cancel_reason);
    lua_call(L, 4, 1);
    return lua_error(L);
}

/* The scope need not be the innermost, since coroutines can leave their scopes out of order. */
static void close_scope(tw_scope *scope)
{
    tw_fiber *fiber = scope->fiber;
    if (!fiber)
        return;
    tw_scope **link = &fiber->scope;
    while (*link != scope)
        link = &(*link)->outer;
    *link = scope->outer;
    scope->fiber = NULL;
    tw_timer_stop(&scope->timer);
    tw_unref(scope->ref);
    if (scope->fired || scope->shields)
        reconsider(fiber);
}

void tw_tether(tw_scope *tether, tw_task *alarm)
{
    tw_fiber *fiber = tw_current;
    *tether = (tw_scope){.outer = fiber->scope,
                         .fiber = fiber,
                         .deadline = TW_NEVER,
                         .ref = LUA_NOREF,
                         .alarm = alarm};
    fiber->scope = tether;
    cut_tethers(fiber);
}

void tw_untether(tw_scope *tether)
{
    close_scope(tether);
    tether->cut = false;
}

void tw_scope_close_all(tw_fiber *fiber)
{
    while (fiber->scope)
        close_scope(fiber->scope);
}

/* Opens the scope on top of the stack in the running fiber, and pops it. */
static void l_open_scope(lua_State *L)
{
    tw_scope *scope = lua_touserdata(L, -1);
    scope->ref = luaL_ref(L, LUA_REGISTRYINDEX);
    scope->outer = tw_current->scope;
    scope->fiber = tw_current;
    tw_current->scope = scope;
    if (scope->fired || scope->shields)
        reconsider(tw_current);
}

static void l_push_set_aside(lua_State *L)
{
    if (set_aside == LUA_NOREF) {
        lua_newtable(L);
        lua_pushliteral(L, "k");
        lua_setfield(L, -2, "__mode");
        lua_pushvalue(L, -1);
        lua_setmetatable(L, -2);
        set_aside = luaL_ref(L, LUA_REGISTRYINDEX);
    }
    lua_rawgeti(L, LUA_REGISTRYINDEX, set_aside);
}

static tw_scope *innermost_of(const lua_State *thread)
{
    tw_scope *scope = tw_current->scope;
    while (scope && scope->thread != thread)
        scope = scope->outer;
    return scope;
}

void tw_scope_set_aside(lua_State *L, int index)
{
    const lua_State *thread = lua_tothread(L, index);
    tw_scope *scope = innermost_of(thread);
    if (!scope)
        return;
    l_push_set_aside(L);
    lua_pushvalue(L, index);
    lua_newtable(L);
    for (int i = 1; scope; i++, scope = innermost_of(thread)) {
        lua_rawgeti(L, LUA_REGISTRYINDEX, scope->ref);
        lua_rawseti(L, -2, i);
        close_scope(scope);
    }
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

void tw_scope_take_up(lua_State *L, int index)
{
    if (set_aside == LUA_NOREF)
        return;
    l_push_set_aside(L);
    lua_pushvalue(L, index);
    if (lua_rawget(L, -2) == LUA_TTABLE) {
        lua_pushvalue(L, index);
        lua_pushnil(L);
        lua_rawset(L, -4);
        for (lua_Integer i = (lua_Integer)lua_rawlen(L, -1); i > 0 && tw_current; i--) {
            lua_rawgeti(L, -1, i);
            l_open_scope(L);
        }
    }
    lua_pop(L, 2);
}

/* Raises with the position of whoever called the Lua function that called us. */
static int l_refuse_argument(lua_State *L, const char *name, const char *expected)
{
    luaL_where(L, 2);
    lua_pushfstring(L, "bad argument to '%s' (%s expected)", name, expected);
    lua_concat(L, 2);
    return lua_error(L);
}

/* core.scope(name, ms, body, [shields]) -> scope, open in the running fiber until it is closed */
static int l_scope(lua_State *L)
{
    const char *name = luaL_checkstring(L, 1);
    if (lua_type(L, 2) == LUA_TSTRING)
        tw_convert_units(L, 2);
    if (!lua_isnil(L, 2) && (lua_type(L, 2) != LUA_TNUMBER || !(lua_tonumber(L, 2) >= 0)))
        return l_refuse_argument(L, name, "a duration in milliseconds, not negative,");
    if (!tw_is_callable(L, 3))
        return l_refuse_argument(L, name, "function");
    tw_time length = tw_opt_duration(L, 2);
    bool shields = lua_toboolean(L, 4);
    if (!tw_current)
        return luaL_error(L, TW_NEEDS_FIBER, name);

    tw_scope *scope = lua_newuserdatauv(L, sizeof *scope, 0);
    *scope = (tw_scope){.thread = L, .deadline = tw_after(length), .shields = shields};
    luaL_setmetatable(L, SCOPE_TYPE);
    if (length == 0)
        fire(scope, true);
    lua_pushvalue(L, -1);
    l_open_scope(L);
    return 1;
}

static int l_close(lua_State *L)
{
    close_scope(luaL_checkudata(L, 1, SCOPE_TYPE));
    return 0;
}

/* scope:cancel() -> false if it had fired already */
static int l_cancel(lua_State *L)
{
    lua_pushboolean(L, fire(luaL_checkudata(L, 1, SCOPE_TYPE), false));
    return 1;
}

/* scope:cancelled() -> boolean */
static int l_cancelled(lua_State *L)
{
    lua_pushboolean(L, ((tw_scope *)luaL_checkudata(L, 1, SCOPE_TYPE))->fired != 0);
    return 1;
}

/* core.check_cancelled(name, [scope]): raises as a wait would; with `scope`, only for its sake */
static int l_check_cancelled(lua_State *L)
{
    const char *name = luaL_checkstring(L, 1);
    const tw_scope *scope = lua_isnoneornil(L, 2) ? NULL : luaL_checkudata(L, 2, SCOPE_TYPE);
    tw_fiber *fiber = tw_current;
    if (!fiber || !fiber->interrupted || (scope && (!scope->fired || scope->raised)))
        return 0;
    fiber->wait_name = name;
    return tw_raise_interruption(L, fiber);
}

/* core.interrupted() -> true if the running fiber's next wait would raise */
static int l_interrupted(lua_State *L)
{
    lua_pushboolean(L, tw_current && tw_current->interrupted);
    return 1;
}

void tw_open_scopes(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"cancel", l_cancel}, {"cancelled", l_cancelled}, {NULL, NULL}};
    static const luaL_Reg functions[] = {{"scope", l_scope},
                                         {"check_cancelled", l_check_cancelled},
                                         {"interrupted", l_interrupted},
                                         {NULL, NULL}};
    luaL_newmetatable(L, SCOPE_TYPE);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    lua_pushcfunction(L, l_close);
    lua_setfield(L, -2, "__close");
    lua_pop(L, 1);
    luaL_setfuncs(L, functions, 0);
}
