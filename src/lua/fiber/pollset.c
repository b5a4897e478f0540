/* tidewheel.core.pollset: many descriptors behind one, which is readable while any is ready. */
#include "platform/pollset.h"
#include "lua/fiber/object.h"
#include "reactor/reactor.h"

#include <unistd.h>

#define POLLSET "tw.PollSet"

static int *l_check_set(lua_State *L)
{
    return luaL_checkudata(L, 1, POLLSET);
}

/* set:put(fd, key, read, write) -> true | nil, message, code; "denied" for a regular file */
static int l_put(lua_State *L)
{
    int set = *l_check_set(L), fd = tw_check_descriptor(L, 2);
    unsigned directions =
        (lua_toboolean(L, 4) ? TW_READ : 0) | (lua_toboolean(L, 5) ? TW_WRITE : 0);
    int rc = tw_pollset_put(set, fd, (uintptr_t)luaL_checkinteger(L, 3), directions);
    if (rc < 0)
        return tw_push_errno(L, "cannot watch a descriptor", rc);
    lua_pushboolean(L, 1);
    return 1;
}

/* set:remove(fd) */
static int l_remove(lua_State *L)
{
    tw_pollset_remove(*l_check_set(L), tw_check_descriptor(L, 2));
    return 0;
}

/* set:collect(list) -> length. Fills the list with a key, then its directions, and so on. */
static int l_collect(lua_State *L)
{
    int set = *l_check_set(L);
    luaL_checktype(L, 2, LUA_TTABLE);
    tw_pollset_event events[TW_POLLSET_EVENTS];
    int count = tw_pollset_collect(set, events);
    lua_Integer length = 0;
    for (int i = 0; i < count; i++) {
        lua_pushinteger(L, (lua_Integer)events[i].key);
        lua_rawseti(L, 2, ++length);
        lua_pushinteger(L, events[i].directions);
        lua_rawseti(L, 2, ++length);
    }
    lua_pushinteger(L, length);
    return 1;
}

/* set:pollfd() -> descriptor */
static int l_pollfd(lua_State *L)
{
    lua_pushinteger(L, *l_check_set(L));
    return 1;
}

/* set:close() */
static int l_close(lua_State *L)
{
    int *set = l_check_set(L);
    if (*set >= 0)
        close(*set);
    *set = -1;
    return 0;
}

/* pollset() -> set | nil, message, code */
static int l_new(lua_State *L)
{
    int *set = lua_newuserdatauv(L, sizeof *set, 0);
    *set = tw_pollset_open();
    if (*set < 0)
        return tw_push_errno(L, "cannot make a poll set", *set);
    luaL_setmetatable(L, POLLSET);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_pollset(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"put", l_put},       {"remove", l_remove}, {"collect", l_collect},
        {"pollfd", l_pollfd}, {"close", l_close},   {NULL, NULL},
    };
    luaL_newmetatable(L, POLLSET);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    lua_pushcfunction(L, l_close);
    lua_setfield(L, -2, "__gc");
    lua_pushcfunction(L, l_new);
    return 1;
}
