/* tidewheel.core.counters: a function that reads the totals that C keeps. */
#include "stream/counters.h"

#include "lua/runtime/module.h"

struct tw_counters tw_counters;

/* counters() -> { accepted } */
static int l_counters(lua_State *L)
{
    lua_newtable(L);
    lua_pushinteger(L, tw_counters.accepted);
    lua_setfield(L, -2, "accepted");
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_counters(lua_State *L)
{
    lua_pushcfunction(L, l_counters);
    return 1;
}
