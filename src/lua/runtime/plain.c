/*
 * tidewheel.core.plain: plain data as bytes, for other threads and processes.
 *
 * A value is a tag and what the tag calls for. Numbers and lengths are base-128 with the low bits
 * first; a float is its 8 bytes, little-endian. A table is a count, that many items, then keys and
 * values up to a NIL. A table that was met before is its number, so sharing and cycles survive.
 */
#include "lua/runtime/module.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define ARRAY_MARK "tidewheel.json.array"

enum { NIL, FALSE, TRUE, INTEGER, FLOAT, STRING, TABLE, ARRAY, SEEN, JSON_NULL };
enum { MAX_DEPTH = 200, MAX_VALUES = 100000, MAX_NUMBER_LEN = 10, LONG_STRING = 4096 };

/* A luaL_Buffer must stay on top of the stack, which walking a table does not allow. */
typedef struct writer {
    lua_State *L;
    char *data;
    size_t len, capacity;
    int storage, seen;       /* stack slots, nil until needed */
    const void *first_table; /* most values have no other, and so need no `seen` */
    lua_Integer tables;
} writer;

static void l_put(writer *w, const void *bytes, size_t len)
{
    if (len > w->capacity - w->len) {
        w->capacity = 2 * w->capacity + len;
        w->data = memcpy(lua_newuserdatauv(w->L, w->capacity, 0), w->data, w->len);
        lua_replace(w->L, w->storage);
    }
    memcpy(w->data + w->len, bytes, len);
    w->len += len;
}

static void l_put_tag(writer *w, uint8_t tag)
{
    l_put(w, &tag, 1);
}

static void l_put_number(writer *w, uint8_t tag, uint64_t number)
{
    uint8_t bytes[1 + MAX_NUMBER_LEN] = {tag};
    size_t len = 1;
    for (; number >= 0x80; number >>= 7)
        bytes[len++] = (uint8_t)(number | 0x80);
    bytes[len++] = (uint8_t)number;
    l_put(w, bytes, len);
}

static void l_put_float(writer *w, double number)
{
    uint8_t bytes[1 + sizeof number] = {FLOAT};
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    for (size_t i = 0; i < sizeof bits; i++)
        bytes[1 + i] = (uint8_t)(bits >> 8 * i);
    l_put(w, bytes, sizeof bytes);
}

/* If the table was written before, writes its number and returns true. Otherwise numbers it. */
static bool l_put_if_seen(writer *w, int table)
{
    lua_State *L = w->L;
    if (w->tables == 0) {
        w->first_table = lua_topointer(L, table);
        w->tables = 1;
        return false;
    }
    if (lua_topointer(L, table) == w->first_table) {
        l_put_number(w, SEEN, 1);
        return true;
    }
    if (w->tables == 1) {
        lua_newtable(L);
        lua_replace(L, w->seen);
    }
    lua_pushvalue(L, table);
    lua_rawget(L, w->seen);
    lua_Integer number = lua_tointeger(L, -1);
    lua_pop(L, 1);
    if (number > 0) {
        l_put_number(w, SEEN, (uint64_t)number);
        return true;
    }
    lua_pushvalue(L, table);
    lua_pushinteger(L, ++w->tables);
    lua_rawset(L, w->seen);
    return false;
}

/*
 * A table with an unknown metatable is refused, since a copy without it could mean something else.
 */
static uint8_t l_table_tag(lua_State *L, int table)
{
    if (!lua_getmetatable(L, table))
        return TABLE;
    luaL_getmetatable(L, ARRAY_MARK);
    luaL_getmetatable(L, "tw.Headers"); /* whose copy answers to lower-case names only */
    bool is_array = lua_rawequal(L, -3, -2);
    if (!is_array && !lua_rawequal(L, -3, -1))
        luaL_error(L, "a table with a metatable is not plain data");
    lua_pop(L, 3);
    return is_array ? ARRAY : TABLE;
}

static void l_put_value(writer *w, int index, int depth);

static void l_put_table(writer *w, int table, int depth)
{
    lua_State *L = w->L;
    if (depth >= MAX_DEPTH)
        luaL_error(L, "plain data cannot be nested more than %d deep", MAX_DEPTH);
    luaL_checkstack(L, 6, NULL);
    if (l_put_if_seen(w, table))
        return;

    int top = lua_gettop(L);
    lua_Integer count = 0; /* not the length, which a sparse table can make enormous */
    for (; lua_rawgeti(L, table, count + 1) != LUA_TNIL; lua_pop(L, 1))
        count++;
    lua_pop(L, 1);
    l_put_number(w, l_table_tag(L, table), (uint64_t)count);
    for (lua_Integer i = 1; i <= count; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, table, i);
        l_put_value(w, top + 1, depth + 1);
    }
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        if (lua_isinteger(L, -2) && lua_tointeger(L, -2) >= 1 && lua_tointeger(L, -2) <= count)
            continue;
        l_put_value(w, top + 1, depth + 1);
        l_put_value(w, top + 2, depth + 1);
    }
    l_put_tag(w, NIL);
}

static void l_put_value(writer *w, int index, int depth)
{
    lua_State *L = w->L;
    int type = lua_type(L, index);
    if (type == LUA_TSTRING) {
        size_t len;
        const char *text = lua_tolstring(L, index, &len);
        l_put_number(w, STRING, len);
        l_put(w, text, len);
    } else if (lua_isinteger(L, index)) {
        uint64_t bits = (uint64_t)lua_tointeger(L, index);
        l_put_number(w, INTEGER, bits << 1 ^ -(bits >> 63)); /* the sign is the lowest bit */
    } else if (type == LUA_TNUMBER) {
        l_put_float(w, lua_tonumber(L, index));
    } else if (type == LUA_TTABLE) {
        l_put_table(w, index, depth);
    } else if (type == LUA_TNIL || type == LUA_TBOOLEAN) {
        l_put_tag(w, type == LUA_TNIL ? NIL : lua_toboolean(L, index) ? TRUE : FALSE);
    } else if (type == LUA_TLIGHTUSERDATA && !lua_touserdata(L, index)) {
        l_put_tag(w, JSON_NULL);
    } else {
        luaL_error(L, "a %s is not plain data", lua_typename(L, type));
    }
}

/* plain.encode(...) -> bytes. Raises on what is not plain data. */
static int l_encode(lua_State *L)
{
    char first[1024];
    int count = lua_gettop(L);
    luaL_argcheck(L, count <= MAX_VALUES, MAX_VALUES, "too many values");
    writer w = {L, first, 0, sizeof first, count + 1, count + 2, NULL, 0};
    lua_settop(L, count + 2);
    for (int i = 1; i <= count; i++)
        l_put_value(&w, i, 0);
    lua_pushlstring(L, w.data, w.len);
    return 1;
}

/*
 * plain.encode_short(...) -> bytes, long. The first long string is left out for a nil, and the
 * values are led by its place. Without one the place is nil, and `long` is empty.
 */
static int l_encode_short(lua_State *L)
{
    int count = lua_gettop(L);
    lua_pushliteral(L, "");
    lua_pushcfunction(L, l_encode);
    lua_pushnil(L);
    for (int i = 1; i <= count; i++) {
        if (lua_type(L, i) == LUA_TSTRING && lua_rawlen(L, i) >= LONG_STRING) {
            lua_copy(L, i, count + 1);
            lua_replace(L, i);
            lua_pushinteger(L, i);
            break;
        }
    }
    lua_rotate(L, 1, 3);
    lua_call(L, count + 1, 1);
    lua_insert(L, 1);
    return 2;
}

enum { FIRST_TABLE = 2, TABLES }; /* stack slots: the first that was read, and a list of the rest */
enum { USUAL_FIELDS = 4 };

typedef struct reader {
    lua_State *L;
    const uint8_t *next, *end;
    uint64_t items_left; /* an item takes a byte or more, so the counts cannot claim more */
    lua_Integer tables;
} reader;

static bool get_number(reader *r, uint64_t *number)
{
    *number = 0;
    for (int shift = 0; shift < 64 && r->next < r->end; shift += 7) {
        *number |= (uint64_t)(*r->next & 0x7f) << shift;
        if (*r->next++ < 0x80)
            return true;
    }
    return false;
}

static bool l_get_float(reader *r)
{
    uint64_t bits = 0;
    double number;
    if (r->end - r->next < (int)sizeof bits)
        return false;
    for (size_t i = 0; i < sizeof bits; i++)
        bits |= (uint64_t)*r->next++ << 8 * i;
    memcpy(&number, &bits, sizeof number);
    lua_pushnumber(r->L, number);
    return true;
}

static bool l_get_value(reader *r, int depth);

static bool l_get_table(reader *r, uint64_t count, bool marked, int depth)
{
    lua_State *L = r->L;
    if (depth >= MAX_DEPTH || count > r->items_left || count > INT32_MAX)
        return false;
    r->items_left -= count;
    if (r->tables == 1) {
        lua_newtable(L);
        lua_replace(L, TABLES);
    }
    bool is_record = count == 0 && r->next < r->end && *r->next != NIL;
    lua_createtable(L, (int)count, is_record ? USUAL_FIELDS : 0);
    lua_pushvalue(L, -1);
    if (++r->tables == 1)
        lua_replace(L, FIRST_TABLE);
    else
        lua_rawseti(L, TABLES, r->tables);
    if (marked) {
        luaL_newmetatable(L, ARRAY_MARK);
        lua_setmetatable(L, -2);
    }
    for (lua_Integer i = 1; i <= (lua_Integer)count; i++) {
        if (!l_get_value(r, depth + 1))
            return false;
        lua_rawseti(L, -2, i);
    }
    while (l_get_value(r, depth + 1)) {
        if (lua_isnil(L, -1)) {
            lua_pop(L, 1);
            return true;
        }
        bool is_nan = lua_type(L, -1) == LUA_TNUMBER && isnan(lua_tonumber(L, -1));
        if (is_nan || !l_get_value(r, depth + 1))
            break;
        lua_rawset(L, -3);
    }
    return false;
}

static bool l_get_counted(reader *r, int tag, int depth)
{
    uint64_t number;
    if (!get_number(r, &number))
        return false;
    if (tag == TABLE || tag == ARRAY)
        return l_get_table(r, number, tag == ARRAY, depth);
    if (tag == INTEGER) {
        lua_pushinteger(r->L, (lua_Integer)(number >> 1 ^ -(number & 1)));
    } else if (tag == STRING && number <= (uint64_t)(r->end - r->next)) {
        lua_pushlstring(r->L, (const char *)r->next, number);
        r->next += number;
    } else if (tag == SEEN && number == 1 && r->tables > 0) {
        lua_pushvalue(r->L, FIRST_TABLE);
    } else if (tag == SEEN && number > 1 && number <= (uint64_t)r->tables) {
        lua_rawgeti(r->L, TABLES, (lua_Integer)number);
    } else {
        return false;
    }
    return true;
}

/* Pushes the next value. After a failure the stack may hold anything. */
static bool l_get_value(reader *r, int depth)
{
    if (r->next == r->end || !lua_checkstack(r->L, 6))
        return false;
    int tag = *r->next++;
    if (tag == NIL)
        lua_pushnil(r->L);
    else if (tag == FALSE || tag == TRUE)
        lua_pushboolean(r->L, tag == TRUE);
    else if (tag == JSON_NULL)
        lua_pushlightuserdata(r->L, NULL);
    else
        return tag == FLOAT ? l_get_float(r) : l_get_counted(r, tag, depth);
    return true;
}

/* plain.decode(bytes) -> true, ... | nil, message, "bad_data". Safe on any bytes. */
static int l_decode(lua_State *L)
{
    size_t len;
    const uint8_t *bytes = (const uint8_t *)luaL_checklstring(L, 1, &len);
    reader r = {L, bytes, bytes + len, len, 0};
    lua_settop(L, TABLES);
    lua_pushboolean(L, 1);
    for (int count = 0; r.next < r.end; count++) {
        if (count < MAX_VALUES && l_get_value(&r, 0))
            continue;
        lua_settop(L, 0);
        luaL_pushfail(L);
        lua_pushliteral(L, "the bytes are not encoded plain data");
        lua_pushliteral(L, "bad_data");
        return 3;
    }
    return lua_gettop(L) - TABLES;
}

TW_EXPORT int luaopen_tidewheel_core_plain(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"encode", l_encode}, {"encode_short", l_encode_short}, {"decode", l_decode}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
