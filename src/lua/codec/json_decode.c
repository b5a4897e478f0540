/* json.decode: builds Lua values from the tokens that wire/json reads. */
#include "lua/codec/json.h"

#include <string.h>

#define BOM "\xEF\xBB\xBF"
#define DECODER "tidewheel.json.decoder"

enum {
    BATCH = 512,           /* tokens that are read at once */
    MAX_KEPT = 128 * 1024, /* a decoder is used again unless its text was longer than this */
};

enum { TEXT = 1, PAUSE, SELF }; /* stack slots; the open tables and their keys follow */

/* The decoder that the next call may take, or nil. A finalizer or a pause may start another call
 * while one is under way, so a call has its decoder to itself. */
#define SPARE lua_upvalueindex(2)

typedef struct decoder {
    tw_json_reader *reader;
    size_t skipped; /* bytes of a byte order mark */
    int depth;
    lua_Integer next_index[TW_JSON_MAX_DEPTH + 1]; /* in each open array; 0 in an object */
    tw_json_token tokens[BATCH];
} decoder;

static int l_release(lua_State *L)
{
    decoder *dec = luaL_checkudata(L, 1, DECODER);
    tw_json_reader_free(dec->reader);
    dec->reader = NULL;
    return 0;
}

static decoder *l_new_decoder(lua_State *L)
{
    static const luaL_Reg metamethods[] = {{"__gc", l_release}, {"__close", l_release}, {0}};
    decoder *dec = lua_newuserdatauv(L, sizeof *dec, 0);
    dec->reader = NULL;
    if (luaL_newmetatable(L, DECODER))
        luaL_setfuncs(L, metamethods, 0);
    lua_setmetatable(L, -2);
    dec->reader = tw_json_reader_new();
    return dec;
}

/* Pushes a decoder. The collector cannot see a reader's memory, so a large one is closed with the
 * call, however that ends. */
static decoder *l_take_decoder(lua_State *L, size_t len)
{
    decoder *dec = lua_touserdata(L, SPARE);
    if (len <= MAX_KEPT && dec && dec->reader) {
        lua_pushvalue(L, SPARE);
        lua_pushnil(L);
        lua_replace(L, SPARE);
        return dec;
    }
    dec = l_new_decoder(L);
    if (len > MAX_KEPT)
        lua_toclose(L, -1);
    return dec;
}

/* Pushes what a token stands for. Returns whether that completes a value. */
static bool l_push_token(lua_State *L, decoder *dec, const tw_json_token *token)
{
    switch (token->kind) {
    case TW_JSON_NULL:
        lua_pushlightuserdata(L, NULL);
        return true;
    case TW_JSON_BOOLEAN:
        lua_pushboolean(L, token->boolean);
        return true;
    case TW_JSON_INTEGER:
        lua_pushinteger(L, token->integer);
        return true;
    case TW_JSON_FLOAT:
        lua_pushnumber(L, token->number);
        return true;
    case TW_JSON_STRING:
    case TW_JSON_KEY:
        lua_pushlstring(L, token->text, token->size);
        return token->kind == TW_JSON_STRING;
    case TW_JSON_ARRAY:
        lua_createtable(L, (int)token->size, 0);
        lua_pushvalue(L, TW_JSON_ARRAY_MARK);
        lua_setmetatable(L, -2);
        dec->next_index[++dec->depth] = 1;
        return false;
    case TW_JSON_OBJECT:
        lua_createtable(L, 0, (int)token->size);
        dec->next_index[++dec->depth] = 0;
        return false;
    default:
        dec->depth--;
        return true;
    }
}

/* Members are stored in order, so of two equal keys the last one wins. */
static void l_build(lua_State *L, decoder *dec, size_t count)
{
    enum { MOST_OPEN = 2 * TW_JSON_MAX_DEPTH }; /* a table and a key at each level */
    luaL_checkstack(L, (count < MOST_OPEN ? (int)count : MOST_OPEN) + 4, NULL);
    for (const tw_json_token *token = dec->tokens; token < dec->tokens + count; token++) {
        if (!l_push_token(L, dec, token) || dec->depth == 0)
            continue;
        if (dec->next_index[dec->depth] > 0)
            lua_rawseti(L, -2, dec->next_index[dec->depth]++);
        else
            lua_rawset(L, -3);
    }
}

static int l_finish(lua_State *L, decoder *dec)
{
    if (lua_rawlen(L, TEXT) - dec->skipped <= MAX_KEPT)
        lua_copy(L, SELF, SPARE);
    size_t byte;
    const char *problem = tw_json_problem(dec->reader, &byte);
    if (!problem)
        return 1;
    byte += dec->skipped;
    lua_settop(L, SELF);
    luaL_pushfail(L);
    lua_pushfstring(L, "invalid JSON near byte %I: %s", (lua_Integer)byte, problem);
    lua_pushliteral(L, "bad_json");
    return 3;
}

/* It is its own continuation, since `pause` may yield. */
static int l_go_on(lua_State *L, int status, lua_KContext context)
{
    (void)status, (void)context;
    decoder *dec = lua_touserdata(L, SELF);
    for (;;) {
        size_t count = tw_json_read(dec->reader, dec->tokens, BATCH);
        l_build(L, dec, count);
        if (count == 0 || dec->depth == 0)
            return l_finish(L, dec);
        if (!lua_isnil(L, PAUSE)) {
            lua_pushvalue(L, PAUSE);
            lua_callk(L, 0, 0, 0, l_go_on);
        }
    }
}

/* json.decode_pausing(text, pause): as json.decode, and calls `pause` between batches. */
int tw_json_decode_pausing(lua_State *L)
{
    luaL_checktype(L, TEXT, LUA_TSTRING);
    lua_settop(L, PAUSE);
    size_t len;
    const char *text = lua_tolstring(L, TEXT, &len);
    size_t skip = strncmp(text, BOM, strlen(BOM)) == 0 ? strlen(BOM) : 0; /* section 8.1 */

    decoder *dec = l_take_decoder(L, len - skip);
    if (!dec->reader || !tw_json_start(dec->reader, text + skip, len - skip))
        return luaL_error(L, "not enough memory");
    dec->skipped = skip;
    dec->depth = 0;
    return l_go_on(L, LUA_OK, 0);
}

/* json.decode(text) -> value | nil, message, "bad_json" */
int tw_json_decode(lua_State *L)
{
    lua_settop(L, TEXT);
    return tw_json_decode_pausing(L);
}
