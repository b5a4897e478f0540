/* A Lua number as a database reads it: with every digit, and without ".0" if it is whole. */
#ifndef TW_LUA_DB_NUMBER_TEXT_H
#define TW_LUA_DB_NUMBER_TEXT_H

#include "lua/runtime/module.h"
#include "support/decimal.h"

#include <math.h>

typedef char tw_digits[TW_DECIMAL_SIZE + 1];

static inline const char *tw_number_text(lua_State *L, int index, tw_digits room)
{
    int is_whole;
    lua_Integer whole = lua_tointegerx(L, index, &is_whole);
    double number = lua_tonumber(L, index);
    if (!isfinite(number))
        return isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
    room[is_whole ? tw_decimal_from_integer(room, whole) : tw_decimal_from_float(room, number)] = 0;
    return room;
}

#endif
