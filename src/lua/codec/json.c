/* tidewheel.core.json: Lua values to and from JSON (RFC 8259). */
#include "lua/codec/json.h"

/* json.array([list]) -> list */
static int l_array(lua_State *L)
{
    if (lua_isnoneornil(L, 1)) {
        lua_settop(L, 0);
        lua_newtable(L);
    }
    luaL_checktype(L, 1, LUA_TTABLE);
    if (lua_getmetatable(L, 1) && !lua_rawequal(L, -1, TW_JSON_ARRAY_MARK))
        return luaL_argerror(L, 1, "the table already has a metatable");
    lua_settop(L, 1);
    lua_pushvalue(L, TW_JSON_ARRAY_MARK);
    lua_setmetatable(L, 1);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_json(lua_State *L)
{
    static const luaL_Reg functions[] = {{"array", l_array},
                                         {"decode", tw_json_decode},
                                         {"decode_pausing", tw_json_decode_pausing},
                                         {"encode", tw_json_encode},
                                         {"encode_lossy", tw_json_encode_lossy},
                                         {NULL, NULL}};
    lua_newtable(L);
    luaL_newmetatable(L, "tidewheel.json.array");
    lua_pushnil(L);
    luaL_setfuncs(L, functions, 2);
    lua_pushlightuserdata(L, NULL);
    lua_setfield(L, -2, "null");
    return 1;
}
