/* json.encode(value) -> text. A value that JSON cannot hold raises, with the path to it. */
#include "lua/json.h"
#include "wire/decimal.h"
#include "wire/utf8.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>
#include <yajl/yajl_gen.h>

#define FIRST_CAPACITY 4096
#define SLOTS_PER_LEVEL 16 /* a copy, a key and a value, with room for the arena or an error */
#define PATH_LEVELS_SHOWN 12

/* A table that is being written, and the member that it has come to. */
typedef struct level {
    const void *table;
    const char *key; /* NULL in an array */
    lua_Integer index;
} level;

typedef struct encoder {
    lua_State *L;
    yajl_gen gen;
    char *text;
    size_t len, capacity;
    int depth;
    level levels[TW_JSON_MAX_DEPTH];
    tw_json_arena arena;
} encoder;

static void l_encode_value(encoder *enc, int slot);

/* Raises an error about the value that is reached through the first `depth` levels. */
static void l_refuse(encoder *enc, int depth, const char *what)
{
    lua_State *L = enc->L;
    lua_pushstring(L, depth > 0 ? " (at value" : "");
    for (int i = 0; i < depth && i < PATH_LEVELS_SHOWN; i++) {
        const level *step = &enc->levels[i];
        if (step->key)
            lua_pushfstring(L, ".%s", step->key);
        else
            lua_pushfstring(L, "[%I]", step->index);
        lua_concat(L, 2);
    }
    luaL_error(L, "cannot encode %s as JSON%s%s%s", what, lua_tostring(L, -1),
               depth > PATH_LEVELS_SHOWN ? "..." : "", depth > 0 ? ")" : "");
}

static void append(void *context, const char *bytes, size_t len)
{
    encoder *enc = context;
    if (len > enc->capacity - enc->len) {
        enc->capacity = enc->capacity * 2 + len;
        enc->text = tw_json_arena_resize(&enc->arena, enc->text, enc->capacity);
    }
    char *end = enc->text + enc->len;
    enc->len += len;
    if (len == 1) /* most pieces are punctuation */
        *end = *bytes;
    else
        memcpy(end, bytes, len);
}

/* Returns the string, or NULL if it is not UTF-8; yajl's own check is too lenient. */
static const char *l_encode_string(encoder *enc, int slot)
{
    size_t len;
    const char *text = lua_tolstring(enc->L, slot, &len);
    if (tw_utf8_span(text, len) < len)
        return NULL;
    yajl_gen_string(enc->gen, (const unsigned char *)text, len);
    return text;
}

/* yajl's own spelling of a float has 20 digits and the locale's decimal point. */
static void l_encode_number(encoder *enc, int slot)
{
    char text[TW_DECIMAL_SIZE];
    if (lua_isinteger(enc->L, slot)) {
        yajl_gen_number(enc->gen, text, tw_decimal_from_integer(text, lua_tointeger(enc->L, slot)));
        return;
    }
    double value = lua_tonumber(enc->L, slot);
    if (isfinite(value))
        yajl_gen_number(enc->gen, text, tw_decimal_from_float(text, value));
    else
        l_refuse(enc, enc->depth, isnan(value) ? "NaN" : "an infinite number");
}

/* Raises for the key at `slot`, which does not belong in the table that is being written. */
static void l_refuse_key(encoder *enc, int slot)
{
    const char *what = "a table with a key that is neither a string nor an integer";
    if (lua_type(enc->L, slot) == LUA_TSTRING)
        what = "a table that mixes array items and string keys";
    else if (lua_isinteger(enc->L, slot))
        what = "a sparse array, or a table with stray integer keys,";
    l_refuse(enc, enc->depth - 1, what);
}

static void l_encode_array(encoder *enc, int slot, lua_Integer len)
{
    lua_State *L = enc->L;
    int top = lua_gettop(L);
    for (lua_pushnil(L); lua_next(L, slot); lua_settop(L, top + 1)) {
        lua_Integer index = lua_isinteger(L, top + 1) ? lua_tointeger(L, top + 1) : 0;
        if (index < 1 || index > len)
            l_refuse_key(enc, top + 1);
    }

    level *here = &enc->levels[enc->depth - 1];
    yajl_gen_array_open(enc->gen);
    for (here->index = 1; here->index <= len; here->index++) {
        if (lua_rawgeti(L, slot, here->index) == LUA_TNIL)
            l_refuse(enc, enc->depth, "a hole in a sparse array");
        l_encode_value(enc, top + 1);
        lua_settop(L, top);
    }
    yajl_gen_array_close(enc->gen);
}

static void l_encode_object(encoder *enc, int slot)
{
    lua_State *L = enc->L;
    int key = lua_gettop(L) + 1;
    level *here = &enc->levels[enc->depth - 1];
    yajl_gen_map_open(enc->gen);
    for (lua_pushnil(L); lua_next(L, slot); lua_settop(L, key)) {
        if (lua_type(L, key) != LUA_TSTRING)
            l_refuse_key(enc, key);
        here->key = l_encode_string(enc, key);
        if (!here->key)
            l_refuse(enc, enc->depth - 1, "a key that is not valid UTF-8");
        l_encode_value(enc, key + 1);
    }
    yajl_gen_map_close(enc->gen);
}

/* Replaces the __pairs function on top with a plain table of what it gives for `slot`. */
static void l_copy_pairs(lua_State *L, int slot)
{
    int copy = lua_gettop(L), next = copy + 1, key = copy + 3;
    lua_newtable(L);
    lua_insert(L, copy);
    lua_pushvalue(L, slot);
    lua_call(L, 1, 3);
    for (;;) {
        for (int i = next; i <= key; i++)
            lua_pushvalue(L, i);
        lua_call(L, 2, 2);
        if (lua_isnil(L, -2))
            break;
        lua_copy(L, -2, key);
        lua_rawset(L, copy);
    }
    lua_settop(L, copy);
}

/* Takes a table, or anything with __pairs, such as a request's headers. May leave values pushed. */
static void l_encode_container(encoder *enc, int slot)
{
    lua_State *L = enc->L;
    const void *table = lua_topointer(L, slot);
    luaL_checkstack(L, SLOTS_PER_LEVEL, NULL);

    bool has_metatable = lua_getmetatable(L, slot);
    bool is_marked = has_metatable && lua_rawequal(L, -1, TW_JSON_ARRAY_MARK);
    if (has_metatable && !is_marked && luaL_getmetafield(L, slot, "__pairs") != LUA_TNIL) {
        l_copy_pairs(L, slot);
        slot = lua_gettop(L);
    }
    if (!lua_istable(L, slot))
        l_refuse(enc, enc->depth, lua_pushfstring(L, "a %s", luaL_typename(L, slot)));
    for (int i = 0; i < enc->depth; i++)
        if (enc->levels[i].table == table)
            l_refuse(enc, enc->depth, "a table that contains itself");
    if (enc->depth == TW_JSON_MAX_DEPTH) {
        l_refuse(enc, enc->depth, lua_pushfstring(L, "tables nested over %d deep", enc->depth));
        return;
    }

    enc->levels[enc->depth++] = (level){.table = table};
    lua_Integer len = (lua_Integer)lua_rawlen(L, slot);
    if (len > 0 || is_marked)
        l_encode_array(enc, slot, len);
    else
        l_encode_object(enc, slot);
    enc->depth--;
}

static void l_encode_value(encoder *enc, int slot)
{
    int type = lua_type(enc->L, slot);
    if (type == LUA_TSTRING) {
        if (!l_encode_string(enc, slot))
            l_refuse(enc, enc->depth, "a string that is not valid UTF-8");
    } else if (type == LUA_TNUMBER) {
        l_encode_number(enc, slot);
    } else if (type == LUA_TBOOLEAN) {
        yajl_gen_bool(enc->gen, lua_toboolean(enc->L, slot));
    } else if (type == LUA_TNIL || (type == LUA_TLIGHTUSERDATA && !lua_touserdata(enc->L, slot))) {
        yajl_gen_null(enc->gen);
    } else {
        l_encode_container(enc, slot);
    }
}

int tw_json_encode(lua_State *L)
{
    luaL_checkany(L, 1);
    lua_settop(L, 1);

    encoder enc; /* not zeroed: it is large, and most of it is seldom touched */
    tw_json_arena_init(L, &enc.arena);
    enc.L = L;
    enc.gen = yajl_gen_alloc(&enc.arena.for_yajl);
    enc.text = tw_json_arena_resize(&enc.arena, NULL, FIRST_CAPACITY);
    enc.len = 0;
    enc.capacity = FIRST_CAPACITY;
    enc.depth = 0;
    yajl_gen_config(enc.gen, yajl_gen_print_callback, append, &enc);

    l_encode_value(&enc, 1);
    lua_pushlstring(L, enc.text, enc.len);
    return 1;
}
