/* tidewheel.core.counters: a function that reads the totals that C keeps. */
#include "stream/counters.h"

#include "lua/runtime/module.h"

struct tw_counters tw_counters;

/* counters() -> { accepted, http_responses = { [status] = count } } */
static int l_counters(lua_State *L)
{
    lua_newtable(L);
    lua_pushinteger(L, tw_counters.accepted);
    lua_setfield(L, -2, "accepted");
    lua_newtable(L);
    for (int status = 0; status < TW_STATUS_END; status++) {
        if (tw_counters.http_responses[status] > 0) {
            lua_pushinteger(L, tw_counters.http_responses[status]);
            lua_rawseti(L, -2, status);
        }
    }
    lua_setfield(L, -2, "http_responses");
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_counters(lua_State *L)
{
    lua_pushcfunction(L, l_counters);
    return 1;
}
