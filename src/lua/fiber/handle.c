#include "lua/fiber/handle.h"

static int metatable_ref; /* quicker than finding it by name */

/* Keeps `count` values in the handle that is on top of them. One value needs no table. */
static void l_pack_into(lua_State *L, tw_handle *h, int count)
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

int tw_handle_unpack(lua_State *L, int index)
{
    const tw_handle *h = lua_touserdata(L, index);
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

void tw_handle_new_metatable(lua_State *L)
{
    luaL_newmetatable(L, TW_HANDLE_TYPE);
    lua_pushvalue(L, -1);
    metatable_ref = luaL_ref(L, LUA_REGISTRYINDEX);
}

int tw_handle_new(lua_State *L, int count)
{
    tw_handle *h = lua_newuserdatauv(L, sizeof *h, 1);
    *h = (tw_handle){0};
    lua_rawgeti(L, LUA_REGISTRYINDEX, metatable_ref);
    lua_setmetatable(L, -2);
    l_pack_into(L, h, count);
    lua_pushvalue(L, -1);
    return luaL_ref(L, LUA_REGISTRYINDEX);
}

void tw_handle_attach(lua_State *L, tw_fiber *fiber, int ref)
{
    tw_handle *h = lua_touserdata(L, -1);
    h->fiber = fiber;
    h->id = fiber->id;
    fiber->handle_ref = ref;
}

void tw_fiber_push(lua_State *L, tw_fiber *fiber)
{
    if (fiber->handle_ref == LUA_NOREF) {
        int ref = tw_handle_new(L, 0);
        if (fiber->handle_ref == LUA_NOREF)
            tw_handle_attach(L, fiber, ref);
        else
            tw_unref(ref); /* the allocation ran a finalizer, which made a handle first */
        lua_pop(L, 1);
    }
    lua_rawgeti(L, LUA_REGISTRYINDEX, fiber->handle_ref);
}

tw_fiber *tw_fiber_check(lua_State *L, int arg)
{
    return ((tw_handle *)luaL_checkudata(L, arg, TW_HANDLE_TYPE))->fiber;
}

int tw_fiber_spawned_call(lua_State *L, tw_fiber *fiber)
{
    if (fiber->calls > 0)
        return -1;
    lua_rawgeti(L, LUA_REGISTRYINDEX, fiber->handle_ref);
    int index = lua_gettop(L);
    int count = tw_handle_unpack(L, index);
    lua_remove(L, index);
    return count - 1;
}

void tw_handle_push_call(lua_State *L, int index)
{
    lua_newtable(L);
    int list = lua_gettop(L);
    for (int i = tw_handle_unpack(L, index); i > 0; i--)
        lua_rawseti(L, list, i);
}

void tw_handle_settle(lua_State *L, tw_fiber *fiber, int count, bool failed)
{
    if (fiber->handle_ref == LUA_NOREF)
        return;
    lua_rawgeti(L, LUA_REGISTRYINDEX, fiber->handle_ref);
    tw_handle *h = lua_touserdata(L, -1);
    l_pack_into(L, h, count);
    lua_pop(L, 1);
    h->fiber = NULL;
    h->failed = failed;
    tw_unref(fiber->handle_ref);
    fiber->handle_ref = LUA_NOREF;
}
