/* json.encode(value) -> text. A value that JSON cannot hold raises, with the path to it. */
#include "lua/codec/json.h"
#include "support/decimal.h"
#include "support/slice.h"
#include "support/utf8.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#define FIRST_CAPACITY 4096
#define ITEMS_PER_POP 8
#define SLOTS_PER_LEVEL (ITEMS_PER_POP + 16) /* and a copy, with room for the text or an error */
#define PATH_LEVELS_SHOWN 12
#define MAX_WIDTH 32767 /* more columns than a database gives */

/* A table that is being written, and the member that it has come to. */
typedef struct level {
    const void *table;
    const char *key; /* NULL in an array */
    lua_Integer index;
    lua_Integer width; /* of each member, in a list of rows */
    bool is_row;       /* such a member, in which nil is null */
} level;

enum { VALUE = 1, TEXT }; /* stack slots */

/* The text starts in `first` and moves to userdata at TEXT, so Lua may raise at any point. */
typedef struct encoder {
    lua_State *L;
    bool lossy;
    char *text;
    size_t len, capacity;
    int depth;
    level levels[TW_JSON_MAX_DEPTH];
    char first[FIRST_CAPACITY];
} encoder;

static void l_encode_value(encoder *enc, int slot, int type);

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

static void l_grow(encoder *enc, size_t more)
{
    enc->capacity = enc->capacity * 2 + more;
    enc->text = memcpy(lua_newuserdatauv(enc->L, enc->capacity, 0), enc->text, enc->len);
    lua_replace(enc->L, TEXT);
}

/* Returns the end of the text, where there is then room for `more`. */
static inline char *l_reserve(encoder *enc, size_t more)
{
    if (more > enc->capacity - enc->len)
        l_grow(enc, more);
    return enc->text + enc->len;
}

static inline void l_add(encoder *enc, tw_slice bytes)
{
    memcpy(l_reserve(enc, bytes.len), bytes.data, bytes.len);
    enc->len += bytes.len;
}

/* How many of the first bytes are ASCII that needs no escape (section 7), eight at a time. */
static size_t plain_span(tw_slice text)
{
    const uint64_t ones = 0x0101010101010101;
    size_t len = 0;
    for (uint64_t word; len + sizeof word <= text.len; len += sizeof word) {
        memcpy(&word, text.data + len, sizeof word);
        uint64_t quote = word ^ (ones * '"'), backslash = word ^ (ones * '\\');
        if ((word | (word - ones * ' ') | (quote - ones) | (backslash - ones)) & (ones * 0x80))
            break;
    }
    while (len < text.len && (signed char)text.data[len] >= ' ' && text.data[len] != '"' &&
           text.data[len] != '\\')
        len++;
    return len;
}

static void l_add_escape(encoder *enc, unsigned char c)
{
    static const char letters[] = {['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f',
                                   ['\r'] = 'r', ['"'] = '"',  ['\\'] = '\\'};
    static const char hex[] = "0123456789ABCDEF";
    char escape[] = {'\\', 'u', '0', '0', hex[c >> 4], hex[c & 15]};
    if (letters[c])
        escape[1] = letters[c];
    l_add(enc, (tw_slice){escape, letters[c] ? 2 : sizeof escape});
}

/* Adds the bytes beyond ASCII that `text` starts with, and returns how many; 0 if it refuses. */
static size_t l_add_beyond_ascii(encoder *enc, tw_slice text)
{
    size_t len = 0;
    while (len < text.len && (signed char)text.data[len] < 0)
        len++;
    for (text.len = len;;) {
        size_t valid = tw_utf8_span(text.data, text.len);
        l_add(enc, (tw_slice){text.data, valid});
        if (valid == text.len)
            return len;
        if (!enc->lossy)
            return 0;
        l_add(enc, TW_SLICE("\xEF\xBF\xBD"));
        text = tw_slice_from(text, valid + 1);
    }
}

/* Returns the string, or NULL if it is refused for not being UTF-8. */
static const char *l_encode_string(encoder *enc, int slot)
{
    tw_slice rest;
    const char *text = rest.data = lua_tolstring(enc->L, slot, &rest.len);
    l_add(enc, TW_SLICE("\""));
    while (rest.len > 0) {
        size_t len = plain_span(rest);
        if (len > 0)
            l_add(enc, (tw_slice){rest.data, len});
        else if ((signed char)rest.data[0] >= 0)
            l_add_escape(enc, (unsigned char)rest.data[len++]);
        else if (!(len = l_add_beyond_ascii(enc, rest)))
            return NULL;
        rest = tw_slice_from(rest, len);
    }
    l_add(enc, TW_SLICE("\""));
    return text;
}

static void l_encode_number(encoder *enc, int slot)
{
    char *end = l_reserve(enc, TW_DECIMAL_SIZE);
    if (lua_isinteger(enc->L, slot)) {
        enc->len += tw_decimal_from_integer(end, lua_tointeger(enc->L, slot));
        return;
    }
    double value = lua_tonumber(enc->L, slot);
    if (isfinite(value))
        enc->len += tw_json_write_float(end, value);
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

/* Whether the key at `slot` is one of the two counts that a database's list of rows carries. */
static bool is_count_of_rows(lua_State *L, int slot)
{
    const char *key = lua_type(L, slot) == LUA_TSTRING ? lua_tostring(L, slot) : "";
    return lua_isinteger(L, slot + 1) && (!strcmp(key, "affected") || !strcmp(key, "width"));
}

static lua_Integer l_count_keys(lua_State *L, int slot)
{
    lua_Integer count = 0;
    for (lua_pushnil(L); lua_next(L, slot); lua_pop(L, 1))
        count++;
    return count;
}

/* Refuses any key but 1 to `len` and the counts of a list of rows, and notes the rows' width. */
static void l_check_keys(encoder *enc, int slot, lua_Integer len, bool is_marked)
{
    lua_State *L = enc->L;
    int key = lua_gettop(L) + 1;
    level *here = &enc->levels[enc->depth - 1];
    for (lua_pushnil(L); lua_next(L, slot); lua_settop(L, key)) {
        lua_Integer index = lua_isinteger(L, key) ? lua_tointeger(L, key) : 0;
        if (index >= 1 && index <= len)
            continue;
        if (!is_marked || !is_count_of_rows(L, key))
            l_refuse_key(enc, key);
        if (!strcmp(lua_tostring(L, key), "width"))
            here->width = lua_tointeger(L, key + 1);
    }
    if (here->width > MAX_WIDTH)
        l_refuse(enc, enc->depth - 1, "rows of such a width");
}

/* Items are popped several at a time, so some are left pushed. */
static void l_encode_array(encoder *enc, int slot, lua_Integer len, bool is_marked)
{
    lua_State *L = enc->L;
    int top = lua_gettop(L), item = top;
    level *here = &enc->levels[enc->depth - 1];
    /* With just `len` keys, a stray one means a hole, which is refused below. */
    if (here->is_row || l_count_keys(L, slot) != len)
        l_check_keys(enc, slot, len, is_marked);

    l_add(enc, TW_SLICE("["));
    for (here->index = 1; here->index <= len; here->index++) {
        if (item == top + ITEMS_PER_POP)
            lua_settop(L, item = top);
        int type = lua_rawgeti(L, slot, here->index);
        if (type == LUA_TNIL && !here->is_row)
            l_refuse(enc, enc->depth, "a hole in a sparse array");
        if (here->index > 1)
            l_add(enc, TW_SLICE(","));
        l_encode_value(enc, ++item, type);
    }
    l_add(enc, TW_SLICE("]"));
}

static void l_encode_object(encoder *enc, int slot)
{
    lua_State *L = enc->L;
    int key = lua_gettop(L) + 1;
    level *here = &enc->levels[enc->depth - 1];
    l_add(enc, TW_SLICE("{"));
    for (lua_pushnil(L); lua_next(L, slot); lua_settop(L, key)) {
        if (lua_type(L, key) != LUA_TSTRING)
            l_refuse_key(enc, key);
        if (here->key)
            l_add(enc, TW_SLICE(","));
        here->key = l_encode_string(enc, key);
        if (!here->key)
            l_refuse(enc, enc->depth - 1, "a key that is not valid UTF-8");
        l_add(enc, TW_SLICE(":"));
        l_encode_value(enc, key + 1, lua_type(L, key + 1));
    }
    l_add(enc, TW_SLICE("}"));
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

    lua_Integer width = enc->depth > 0 ? enc->levels[enc->depth - 1].width : 0;
    enc->levels[enc->depth++] = (level){.table = table, .is_row = width > 0};
    lua_Integer len = width > 0 ? width : (lua_Integer)lua_rawlen(L, slot);
    if (len > 0 || is_marked)
        l_encode_array(enc, slot, len, is_marked);
    else
        l_encode_object(enc, slot);
    enc->depth--;
}

static void l_encode_value(encoder *enc, int slot, int type)
{
    if (type == LUA_TSTRING) {
        if (!l_encode_string(enc, slot))
            l_refuse(enc, enc->depth, "a string that is not valid UTF-8");
    } else if (type == LUA_TNUMBER) {
        l_encode_number(enc, slot);
    } else if (type == LUA_TBOOLEAN) {
        l_add(enc, lua_toboolean(enc->L, slot) ? TW_SLICE("true") : TW_SLICE("false"));
    } else if (type == LUA_TNIL || (type == LUA_TLIGHTUSERDATA && !lua_touserdata(enc->L, slot))) {
        l_add(enc, TW_SLICE("null"));
    } else {
        int top = lua_gettop(enc->L);
        l_encode_container(enc, slot);
        lua_settop(enc->L, top);
    }
}

static int l_encode(lua_State *L, bool lossy)
{
    luaL_checkany(L, VALUE);
    lua_settop(L, TEXT);

    encoder enc; /* not zeroed: it is large, and most of it is seldom touched */
    enc.L = L;
    enc.lossy = lossy;
    enc.text = enc.first;
    enc.len = 0;
    enc.capacity = sizeof enc.first;
    enc.depth = 0;
    l_encode_value(&enc, VALUE, lua_type(L, VALUE));
    lua_pushlstring(L, enc.text, enc.len);
    return 1;
}

int tw_json_encode(lua_State *L)
{
    return l_encode(L, false);
}

int tw_json_encode_lossy(lua_State *L)
{
    return l_encode(L, true);
}
