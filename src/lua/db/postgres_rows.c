/* A PostgreSQL result's rows, as Lua values. */
#include "lua/db/number_text.h"
#include "lua/db/postgres.h"
#include "lua/db/rows.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_COLUMNS = 1664 }; /* the server's own limit */

static int64_t from_big_endian(const char *bytes, int len)
{
    uint64_t value = len > 0 && bytes[0] & 0x80 ? UINT64_MAX : 0;
    for (int i = 0; i < len; i++)
        value = value << 8 | (unsigned char)bytes[i];
    return (int64_t)value;
}

static double float_from_big_endian(const char *bytes, int len)
{
    int64_t bits = from_big_endian(bytes, len);
    double number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static void l_push_bytea(lua_State *L, pgconn *l, const char *escaped)
{
    size_t len;
    PQfreemem(l->bytes);
    l->bytes = PQunescapeBytea((const unsigned char *)escaped, &len);
    if (!l->bytes)
        luaL_error(L, "not enough memory");
    lua_pushlstring(L, (const char *)l->bytes, len);
}

static void l_push_value(lua_State *L, pgconn *l, int row, int column, Oid type, bool binary)
{
    luaL_argcheck(L, l->result, 1, "the result has gone"); /* a finalizer may close the pgconn */
    const char *value = PQgetvalue(l->result, row, column);
    int len = PQgetlength(l->result, row, column);
    if (len == 0 && PQgetisnull(l->result, row, column))
        lua_pushnil(L);
    else if (type == BOOL)
        lua_pushboolean(L, value[0] == (binary ? 1 : 't'));
    else if (type == INT2 || type == INT4 || type == INT8)
        lua_pushinteger(L, binary ? from_big_endian(value, len) : strtoll(value, NULL, 10));
    else if (binary && type == FLOAT8)
        lua_pushnumber(L, float_from_big_endian(value, len));
    else if (!binary && (type == FLOAT4 || type == FLOAT8))
        lua_pushnumber(L, tw_decimal_to_float(value));
    else if (!binary && type == BYTEA)
        l_push_bytea(L, l, value);
    else
        lua_pushlstring(L, value, (size_t)len);
}

/* Gives the rows on top of the stack `types`: each column's, under its key. */
static void l_note_types(lua_State *L, int keys, const Oid *types, int width)
{
    lua_createtable(L, 0, width);
    for (int column = 0; column < width; column++) {
        lua_pushvalue(L, keys + column);
        lua_pushinteger(L, types[column]);
        lua_rawset(L, -3);
    }
    lua_setfield(L, -2, "types");
}

void tw_push_pg_rows(lua_State *L, pgconn *l, bool by_name)
{
    int count = PQntuples(l->result), width = PQnfields(l->result), keys = lua_gettop(L) + 1;
    bool binary = PQbinaryTuples(l->result);
    Oid types[MAX_COLUMNS];
    luaL_argcheck(L, width <= MAX_COLUMNS, 1, "the result has too many columns");
    luaL_checkstack(L, width + LUA_MINSTACK, NULL);
    for (int column = 0; column < width; column++) {
        types[column] = PQftype(l->result, column);
        if (by_name)
            lua_pushstring(L, PQfname(l->result, column));
        else
            lua_pushinteger(L, column + 1);
    }
    tw_push_rows(L, count, strtoll(PQcmdTuples(l->result), NULL, 10), by_name ? -1 : width);
    for (int row = 0; row < count; row++) {
        lua_createtable(L, by_name ? 0 : width, by_name ? width : 0);
        for (int column = 0; column < width; column++) {
            lua_pushvalue(L, keys + column);
            l_push_value(L, l, row, column, types[column], binary);
            lua_rawset(L, -3);
        }
        lua_rawseti(L, -2, row + 1);
    }
    if (l->notes_types)
        l_note_types(L, keys, types, width);
    lua_copy(L, -1, keys);
    lua_settop(L, keys);
}
