/* json.decode(text) -> value | nil, message, "bad_json". yajl does the parsing. */
#include "lua/codec/json.h"
#include "support/decimal.h"
#include "support/utf8.h"

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#define BOM "\xEF\xBB\xBF"
#define ESCAPE_LEN 6 /* of \uXXXX */

/* Members wait on the Lua stack, up to this many slots, so that most tables are made at their
 * final size and never rehashed. Even, so that a key is not parted from its value. */
#define BATCH 128

/* The memory of one call: first on the C stack, then in userdata that a Lua stack slot holds. As
 * none of it needs freeing, Lua may raise at any point, even through yajl's frames. */
typedef struct scratch {
    lua_State *L;
    yajl_alloc_funcs for_yajl;
    int slot;
    size_t used;
    _Alignas(max_align_t) char first[8192];
} scratch;

/* Comes before each block, and aligns it: yajl stores nothing wider than a pointer. */
typedef struct block_header {
    size_t size;
} block_header;

/* As realloc, but raises when out of memory. Needs two free stack slots. */
static void *arena_resize(void *context, void *block, size_t size)
{
    scratch *arena = context;
    size_t need = (size / sizeof(block_header) + 2) * sizeof(block_header);
    block_header *header;
    if (need <= sizeof arena->first - arena->used) {
        header = (block_header *)(arena->first + arena->used);
        arena->used += need;
    } else {
        header = lua_newuserdatauv(arena->L, need, 1);
        lua_pushvalue(arena->L, arena->slot);
        lua_setiuservalue(arena->L, -2, 1);
        lua_replace(arena->L, arena->slot);
    }
    header->size = size;
    if (block) {
        size_t old_size = ((block_header *)block)[-1].size;
        memcpy(header + 1, block, old_size < size ? old_size : size);
    }
    return header + 1;
}

static void *arena_allocate(void *arena, size_t size)
{
    return arena_resize(arena, NULL, size);
}

static void arena_release(void *arena, void *block)
{
    (void)arena;
    (void)block;
}

/* Pushes the arena's slot. */
static void l_open_arena(lua_State *L, scratch *arena)
{
    lua_pushnil(L);
    arena->L = L;
    arena->for_yajl = (yajl_alloc_funcs){arena_allocate, arena_resize, arena_release, arena};
    arena->slot = lua_gettop(L);
    arena->used = 0;
}

/* An open array or object. Its slot holds nil until the table is made. */
typedef struct level {
    int slot, waiting;
    bool is_array;
    lua_Integer stored;
} level;

typedef struct decoder {
    lua_State *L;
    const char *problem;
    size_t offset; /* of the problem */
    int depth;
    level levels[TW_JSON_MAX_DEPTH];
    scratch arena;
} decoder;

/* Moves the waiting members into their table, in order: of two equal keys the last one wins. */
static void l_store_members(lua_State *L, level *open)
{
    if (open->stored == 0) {
        if (open->is_array) {
            lua_createtable(L, open->waiting, 0);
            lua_pushvalue(L, TW_JSON_ARRAY_MARK);
            lua_setmetatable(L, -2);
        } else {
            lua_createtable(L, 0, open->waiting / 2);
        }
        lua_copy(L, -1, open->slot);
    }
    for (int i = 1; i <= open->waiting; i++) {
        lua_pushvalue(L, open->slot + i);
        if (open->is_array)
            lua_rawseti(L, open->slot, open->stored + i);
        else if (i % 2 == 0)
            lua_rawset(L, open->slot);
    }
    lua_settop(L, open->slot);
    open->stored += open->waiting;
    open->waiting = 0;
}

/* Ends each of yajl's callbacks that has pushed a key or a value. */
static int l_pushed(decoder *dec)
{
    if (dec->depth > 0 && ++dec->levels[dec->depth - 1].waiting == BATCH)
        l_store_members(dec->L, &dec->levels[dec->depth - 1]);
    return true;
}

static int l_on_null(void *context)
{
    decoder *dec = context;
    lua_pushlightuserdata(dec->L, NULL);
    return l_pushed(dec);
}

static int l_on_boolean(void *context, int value)
{
    decoder *dec = context;
    lua_pushboolean(dec->L, value);
    return l_pushed(dec);
}

static int l_on_string(void *context, const unsigned char *text, size_t len)
{
    decoder *dec = context;
    lua_pushlstring(dec->L, (const char *)text, len);
    return l_pushed(dec);
}

/* As in Lua source, an integer too large for 64 bits becomes a float. */
static int l_on_number(void *context, const char *text, size_t len)
{
    decoder *dec = context;
    int64_t integer;
    if (tw_decimal_to_integer(text, len, &integer)) {
        lua_pushinteger(dec->L, integer);
        return l_pushed(dec);
    }
    /* strtod stops where yajl did: both the input and yajl's buffer end in a NUL. */
    double value = tw_decimal_to_float(text);
    if (!isfinite(value)) {
        dec->problem = "number out of range";
        return false;
    }
    lua_pushnumber(dec->L, value);
    return l_pushed(dec);
}

static int l_open(decoder *dec, bool is_array)
{
    if (dec->depth == TW_JSON_MAX_DEPTH) {
        dec->problem = lua_pushfstring(dec->L, "nested over %d deep", dec->depth);
        return false;
    }
    luaL_checkstack(dec->L, BATCH + LUA_MINSTACK, NULL);
    lua_pushnil(dec->L);
    dec->levels[dec->depth++] = (level){.slot = lua_gettop(dec->L), .is_array = is_array};
    return true;
}

static int l_on_object(void *context)
{
    return l_open(context, false);
}

static int l_on_array(void *context)
{
    return l_open(context, true);
}

static int l_on_end(void *context)
{
    decoder *dec = context;
    l_store_members(dec->L, &dec->levels[--dec->depth]);
    return l_pushed(dec);
}

/* Whether `text`, which ends in a NUL, starts with \uD8..\uDB (high) or \uDC..\uDF (low). */
static bool is_surrogate(const char *text, const char *second_digits)
{
    return text[0] == '\\' && text[1] == 'u' && (text[2] == 'd' || text[2] == 'D') && text[3] &&
           strchr(second_digits, text[3]) && text[4] && text[5];
}

static const char *find_lone_surrogate(const char *text, const char *end)
{
    static const char high[] = "89abAB", low[] = "cdefCDEF";
    for (; text < end && (text = memchr(text, '\\', (size_t)(end - text))); text += 2) {
        if (is_surrogate(text, high) && is_surrogate(text + ESCAPE_LEN, low))
            text += ESCAPE_LEN;
        else if (is_surrogate(text, high) || is_surrogate(text, low))
            return text;
        if (end - text < 2)
            break;
    }
    return NULL;
}

/* Refuses what yajl would let by: it takes overlong UTF-8, garbles an unpaired surrogate, and
 * counts form feed and vertical tab as white space. */
static bool check_text(decoder *dec, const char *text, size_t len)
{
    const char *end = text + len, *at = text + tw_utf8_span(text, len);
    if (at < end)
        dec->problem = "invalid UTF-8";
    else if ((at = find_lone_surrogate(text, end)))
        dec->problem = "unpaired surrogate in a \\u escape";
    else if ((at = memchr(text, '\f', len)) || (at = memchr(text, '\v', len)))
        dec->problem = "unescaped control character";
    else
        return true;
    dec->offset = (size_t)(at - text) + 1;
    return false;
}

/* Leaves the value on top of the stack, or sets the problem. */
static bool l_parse(decoder *dec, const char *text, size_t len)
{
    static const yajl_callbacks callbacks = {
        .yajl_null = l_on_null,
        .yajl_boolean = l_on_boolean,
        .yajl_number = l_on_number,
        .yajl_string = l_on_string,
        .yajl_start_map = l_on_object,
        .yajl_map_key = l_on_string,
        .yajl_end_map = l_on_end,
        .yajl_start_array = l_on_array,
        .yajl_end_array = l_on_end,
    };
    yajl_handle parser = yajl_alloc(&callbacks, &dec->arena.for_yajl, dec);
    yajl_config(parser, yajl_dont_validate_strings, true);

    if (yajl_parse(parser, (const unsigned char *)text, len) != yajl_status_ok) {
        dec->offset = yajl_get_bytes_consumed(parser);
        if (!dec->problem)
            dec->problem = (const char *)yajl_get_error(parser, false, NULL, 0);
        return false;
    }
    /* yajl overlooks an unclosed string after the value, unless a newline makes it illegal. */
    if (yajl_parse(parser, (const unsigned char *)"\n", 1) == yajl_status_ok &&
        yajl_complete_parse(parser) == yajl_status_ok)
        return true;
    dec->offset = len;
    if (!dec->problem)
        dec->problem = "unexpected end of input";
    return false;
}

int tw_json_decode(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TSTRING);
    lua_settop(L, 1);
    size_t len;
    const char *text = lua_tolstring(L, 1, &len);
    size_t skip = strncmp(text, BOM, strlen(BOM)) == 0 ? strlen(BOM) : 0; /* section 8.1 */

    decoder dec; /* not zeroed: it is large, and most of it is seldom touched */
    l_open_arena(L, &dec.arena);
    dec.L = L;
    dec.problem = NULL;
    dec.depth = 0;
    if (check_text(&dec, text + skip, len - skip) && l_parse(&dec, text + skip, len - skip))
        return 1;

    dec.offset += skip;

    /* yajl's messages read "parse error: what happened.\n". */
    const char *colon = strstr(dec.problem, "error: ");
    const char *what = colon ? colon + strlen("error: ") : dec.problem;
    what = lua_pushlstring(L, what, strcspn(what, ".\n"));
    luaL_pushfail(L);
    lua_pushfstring(L, "invalid JSON near byte %I: %s", (lua_Integer)dec.offset, what);
    lua_pushliteral(L, "bad_json");
    return 3;
}
