/*
 * Lets a step mark part of its work as useless once the peer has left, so that it can be cancelled.
 */
#include "lua/net/conn.h"

static int l_unmark(lua_State *L)
{
    (void)L;
    if (tw_current && tw_current->dispensable > 0)
        tw_current->dispensable--;
    return 0;
}

/* core.dispensable() -> a value for a <close> variable. All share one, so it makes no garbage. */
static int l_mark(lua_State *L)
{
    if (tw_current)
        tw_current->dispensable++;
    lua_pushvalue(L, lua_upvalueindex(1));
    return 1;
}

/* core.is_dispensable(conn) -> whether its step has such a variable open */
static int l_is_dispensable(lua_State *L)
{
    const tw_fiber *stepper = tw_conn_stepper(tw_conn_check(L, 1));
    lua_pushboolean(L, stepper && stepper->dispensable > 0);
    return 1;
}

void tw_open_dispensable(lua_State *L)
{
    lua_newuserdatauv(L, 0, 0);
    luaL_newmetatable(L, "tw.Dispensable");
    lua_pushcfunction(L, l_unmark);
    lua_setfield(L, -2, "__close");
    lua_setmetatable(L, -2);
    lua_pushcclosure(L, l_mark, 1);
    lua_setfield(L, -2, "dispensable");
    lua_pushcfunction(L, l_is_dispensable);
    lua_setfield(L, -2, "is_dispensable");
}
