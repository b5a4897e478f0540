/* The Lua face of a fiber. It outlives the fiber, to keep its outcome. */
#include "lua/fiber/scope.h"
#include "lua/fiber/wait.h"

#define HANDLE_TYPE "tw.Fiber"

typedef struct handle {
    tw_fiber *fiber; /* NULL once it has ended */
    lua_Integer id;
    int count; /* of the values in the user value: first the call, later the outcome */
    bool failed;
} handle;

bool tw_spawning_barred;
static int metatable_ref; /* quicker than finding it by name */

/* Keeps `count` values in the handle that is on top of them. One value needs no table. */
static void l_pack_into(lua_State *L, handle *h, int count)
{
    if (count > 1) {
        lua_createtable(L, count, 0);
        for (int i = 1; i <= count; i++) {
            lua_pushvalue(L, i - count - 3);
            lua_rawseti(L, -2, i);
        }
    } else if (count == 1) {
        lua_pushvalue(L, -2);
    } else {
        lua_pushnil(L);
    }
    lua_setiuservalue(L, -2, 1);
    h->count = count;
}

/* Pushes the values kept in the handle at `index`, and returns how many they are. */
static int l_unpack(lua_State *L, int index, const handle *h)
{
    luaL_checkstack(L, h->count + 1, "too many values");
    if (h->count > 0)
        lua_getiuservalue(L, index, 1);
    if (h->count > 1) {
        for (int i = 1; i <= h->count; i++)
            lua_rawgeti(L, -i, i);
        lua_remove(L, -h->count - 1);
    }
    return h->count;
}

static handle *l_new_handle(lua_State *L)
{
    handle *h = lua_newuserdatauv(L, sizeof *h, 1);
    *h = (handle){0};
    lua_rawgeti(L, LUA_REGISTRYINDEX, metatable_ref);
    lua_setmetatable(L, -2);
    return h;
}

static int l_anchor_top(lua_State *L)
{
    lua_pushvalue(L, -1);
    return luaL_ref(L, LUA_REGISTRYINDEX);
}

static void attach(handle *h, tw_fiber *fiber, int ref)
{
    h->fiber = fiber;
    h->id = fiber->id;
    fiber->handle_ref = ref;
}

void tw_fiber_push(lua_State *L, tw_fiber *fiber)
{
    if (fiber->handle_ref == LUA_NOREF) {
        handle *h = l_new_handle(L);
        if (fiber->handle_ref == LUA_NOREF) /* or a finalizer has just made one */
            attach(h, fiber, l_anchor_top(L));
        lua_pop(L, 1);
    }
    lua_rawgeti(L, LUA_REGISTRYINDEX, fiber->handle_ref);
}

tw_fiber *tw_fiber_check(lua_State *L, int arg)
{
    return ((handle *)luaL_checkudata(L, arg, HANDLE_TYPE))->fiber;
}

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
    int count = lua_gettop(L) - index + 1;
    handle *h = l_new_handle(L);
    l_pack_into(L, h, count);
    int ref = l_anchor_top(L);
    tw_fiber *fiber = tw_fiber_new(job);
    if (!fiber) {
        tw_unref(ref);
        luaL_error(L, "not enough memory");
        return NULL;
    }
    attach(h, fiber, ref);
    tw_requeue(&fiber->task);
    if (tw_current)
        l_inherit(L, fiber, tw_current);
    return fiber;
}

int tw_fiber_spawned_call(lua_State *L, tw_fiber *fiber)
{
    if (fiber->calls > 0)
        return -1;
    lua_rawgeti(L, LUA_REGISTRYINDEX, fiber->handle_ref);
    int index = lua_gettop(L);
    int count = l_unpack(L, index, lua_touserdata(L, index));
    lua_remove(L, index);
    return count - 1;
}

void tw_handle_push_call(lua_State *L, int index)
{
    lua_newtable(L);
    int list = lua_gettop(L);
    for (int i = l_unpack(L, index, lua_touserdata(L, index)); i > 0; i--)
        lua_rawseti(L, list, i);
}

void tw_handle_settle(lua_State *L, tw_fiber *fiber, int count, bool failed)
{
    if (fiber->handle_ref == LUA_NOREF)
        return;
    lua_rawgeti(L, LUA_REGISTRYINDEX, fiber->handle_ref);
    handle *h = lua_touserdata(L, -1);
    l_pack_into(L, h, count);
    lua_pop(L, 1);
    h->fiber = NULL;
    h->failed = failed;
    tw_unref(fiber->handle_ref);
    fiber->handle_ref = LUA_NOREF;
}

static int l_await_step(lua_State *L, int status, lua_KContext ctx)
{
    (void)status, (void)ctx;
    handle *h = lua_touserdata(L, 1);
    if (h->fiber) {
        if (tw_check_can_wait(L, "await") == h->fiber)
            return luaL_error(L, "a fiber cannot await itself");
        return tw_wait(L, &h->fiber->awaiters, TW_NEVER, l_await_step, 0);
    }
    int count = l_unpack(L, 1, h);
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
    const handle *h = luaL_checkudata(L, 1, HANDLE_TYPE);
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
    lua_pushfstring(L, "fiber %I", ((handle *)luaL_checkudata(L, 1, HANDLE_TYPE))->id);
    return 1;
}

/* core.fiber(fn, ...) -> handle */
static int l_fiber(lua_State *L)
{
    static const tw_job job = {.next_call = tw_fiber_spawned_call};
    tw_fiber_spawn(L, 1, &job);
    return 1;
}

/* core.fail_quietly(err): raises it; if that ends the fiber, the caller has seen to the report */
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

void tw_open_handles(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"await", l_await}, {"cancel", l_cancel}, {"is_done", l_is_done}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"fiber", l_fiber},   {"current", l_current},       {"fail_quietly", l_fail_quietly},
        {"locals", l_locals}, {"set_locals", l_set_locals}, {NULL, NULL}};
    luaL_newmetatable(L, HANDLE_TYPE);
    luaL_newlib(L, methods);
    lua_pushcclosure(L, l_index, 1);
    lua_setfield(L, -2, "__index");
    lua_pushcfunction(L, l_tostring);
    lua_setfield(L, -2, "__tostring");
    metatable_ref = luaL_ref(L, LUA_REGISTRYINDEX);
    luaL_setfuncs(L, functions, 0);
}
