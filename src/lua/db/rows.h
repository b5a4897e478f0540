/* The list that a query returns, which is the same for every database. */
#ifndef TW_LUA_DB_ROWS_H
#define TW_LUA_DB_ROWS_H

#include "lua/runtime/module.h"

/* Pushes it with room for `count` rows. `width` is negative unless the rows are lists. */
static inline void tw_push_rows(lua_State *L, int count, lua_Integer affected, int width)
{
    lua_createtable(L, count, width < 0 ? 1 : 2);
    lua_pushinteger(L, affected);
    lua_setfield(L, -2, "affected");
    if (width >= 0) {
        lua_pushinteger(L, width);
        lua_setfield(L, -2, "width");
    }
    luaL_newmetatable(L, "tidewheel.json.array");
    lua_setmetatable(L, -2);
}

#endif
