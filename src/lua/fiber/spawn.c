/* Starting fibers from Lua, and the methods of their handles. */
#include "lua/fiber/scheduler.h"
#include "lua/fiber/scope.h"
#include "lua/fiber/wait.h"

bool tw_spawning_barred;

static void l_inherit(lua_State *L, tw_fiber *child, const tw_fiber *parent)
{
    child->parent_id = parent->id;
    if (parent->locals_ref < 0)
        return;
    lua_rawgeti(L, LUA_REGISTRYINDEX, parent->locals_ref);
    lua_rawgeti(L, -1, 1);
    child->locals_ref = luaL_ref(L, LUA_REGISTRYINDEX);
    lua_pop(L, 1);
}

tw_fiber *tw_fiber_spawn(lua_State *L, int index, const tw_job *job)
{
    tw_check_callable(L, index);
    if (tw_spawning_barred && tw_current)
        luaL_error(L,
                   "cannot start a fiber: the loop is stopping, and cleanup keeps starting more");
    int ref = tw_handle_new(L, lua_gettop(L) - index + 1);
    tw_fiber *fiber = tw_fiber_new(job);
    if (!fiber) {
        tw_unref(ref);
        luaL_error(L, "not enough memory");
        return NULL;
    }
    tw_handle_attach(L, fiber, ref);
    tw_requeue(&fiber->task);
    if (tw_current)
        l_inherit(L, fiber, tw_current);
    return fiber;
}

static int l_await_step(lua_State *L, int status, lua_KContext ctx)
{
    (void)status, (void)ctx;
    tw_handle *h = lua_touserdata(L, 1);
    if (h->fiber) {
        if (tw_check_can_wait(L, "await") == h->fiber)
            return luaL_error(L, "a fiber cannot await itself");
        return tw_wait(L, &h->fiber->awaiters, TW_NEVER, l_await_step, 0);
    }
    int count = tw_handle_unpack(L, 1);
    return h->failed ? lua_error(L) : count;
}

/* fiber:await() -> its results, or raises its error. May wait. */
static int l_await(lua_State *L)
{
    tw_fiber_check(L, 1);
    if (lua_toboolean(L, 2))
        return luaL_error(L, "await takes no argument: for a time limit, use tw.with_timeout");
    return l_await_step(L, LUA_OK, 0);
}

/* fiber:cancel() -> false if it had ended or been cancelled already */
static int l_cancel(lua_State *L)
{
    tw_fiber *fiber = tw_fiber_check(L, 1);
    lua_pushboolean(L, fiber && tw_fiber_cancel(fiber, NULL));
    return 1;
}

/* fiber:is_done() -> boolean */
static int l_is_done(lua_State *L)
{
    lua_pushboolean(L, !tw_fiber_check(L, 1));
    return 1;
}

static int l_index(lua_State *L)
{
    const tw_handle *h = luaL_checkudata(L, 1, TW_HANDLE_TYPE);
    lua_settop(L, 2);
    lua_pushliteral(L, "id");
    if (lua_rawequal(L, 2, 3)) {
        lua_pushinteger(L, h->id);
    } else {
        lua_pop(L, 1);
        lua_rawget(L, lua_upvalueindex(1));
    }
    return 1;
}

static int l_tostring(lua_State *L)
{
    lua_pushfstring(L, "fiber %I", ((tw_handle *)luaL_checkudata(L, 1, TW_HANDLE_TYPE))->id);
    return 1;
}

/* core.fiber(fn, ...) -> tw_handle */
static int l_fiber(lua_State *L)
{
    static const tw_job job = {.next_call = tw_fiber_spawned_call};
    tw_fiber_spawn(L, 1, &job);
    return 1;
}

/* core.fail_quietly(err): raises it; if that ends the fiber, it is not logged again */
static int l_fail_quietly(lua_State *L)
{
    if (tw_current)
        tw_current->reported = true;
    lua_settop(L, 1);
    return lua_error(L);
}

/* core.current() -> handle | nil */
static int l_current(lua_State *L)
{
    if (tw_current)
        tw_fiber_push(L, tw_current);
    else
        lua_pushnil(L);
    return 1;
}

/* core.locals() -> the running fiber's table of locals | nil */
static int l_locals(lua_State *L)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, tw_current ? tw_current->locals_ref : LUA_NOREF);
    return 1;
}

/* core.set_locals(table) -> false outside a fiber */
static int l_set_locals(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_argcheck(L, lua_rawgeti(L, 1, 1) == LUA_TTABLE, 1, "nothing for children to inherit");
    lua_settop(L, 1);
    if (tw_current) {
        int ref = luaL_ref(L, LUA_REGISTRYINDEX);
        tw_unref(tw_current->locals_ref);
        tw_current->locals_ref = ref;
    }
    lua_pushboolean(L, tw_current != NULL);
    return 1;
}

void tw_open_spawn(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"await", l_await}, {"cancel", l_cancel}, {"is_done", l_is_done}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"fiber", l_fiber},   {"current", l_current},       {"fail_quietly", l_fail_quietly},
        {"locals", l_locals}, {"set_locals", l_set_locals}, {NULL, NULL}};
    tw_handle_new_metatable(L);
    luaL_newlib(L, methods);
    lua_pushcclosure(L, l_index, 1);
    lua_setfield(L, -2, "__index");
    lua_pushcfunction(L, l_tostring);
    lua_setfield(L, -2, "__tostring");
    lua_pop(L, 1);
    luaL_setfuncs(L, functions, 0);
}
