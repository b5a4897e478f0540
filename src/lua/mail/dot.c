/* tidewheel.core.dot: dot-stuffing and its reverse. */
#include "wire/mail/dot.h"
#include "tidewheel.h"

#define ENCODER_TYPE "tidewheel.dot.encoder"
#define DECODER_TYPE "tidewheel.dot.decoder"

static void l_push_encoded(lua_State *L, tw_dot_encoder *encoder, int index, bool last)
{
    size_t len;
    const char *text = luaL_checklstring(L, index, &len);
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, 2 * len + 2);
    size_t size = tw_dot_encode(encoder, text, len, out);
    if (last)
        size += tw_dot_end_line(encoder, out + size);
    luaL_pushresultsize(&buffer, size);
}

/* dot.stuff(text) -> stuffed, size, lines */
static int l_stuff(lua_State *L)
{
    tw_dot_encoder encoder = {0};
    l_push_encoded(L, &encoder, 1, true);
    lua_pushinteger(L, (lua_Integer)encoder.size);
    lua_pushinteger(L, (lua_Integer)encoder.lines);
    return 3;
}

/* encoder:feed(chunk) -> stuffed */
static int l_encoder_feed(lua_State *L)
{
    l_push_encoded(L, luaL_checkudata(L, 1, ENCODER_TYPE), 2, false);
    return 1;
}

/* encoder:finish() -> the end of the block */
static int l_encoder_finish(lua_State *L)
{
    char line_end[3] = {0};
    tw_dot_end_line(luaL_checkudata(L, 1, ENCODER_TYPE), line_end);
    lua_pushfstring(L, "%s.\r\n", line_end);
    return 1;
}

static int l_encoder(lua_State *L)
{
    tw_dot_encoder *encoder = lua_newuserdatauv(L, sizeof *encoder, 0);
    *encoder = (tw_dot_encoder){0};
    luaL_setmetatable(L, ENCODER_TYPE);
    return 1;
}

/* Returns how much of the chunk it took. */
static size_t l_decode(lua_State *L, tw_dot_state *state, tw_slice chunk)
{
    size_t used;
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, chunk.len + 1);
    luaL_pushresultsize(&buffer, tw_dot_decode(state, chunk.data, chunk.len, out, &used));
    return used;
}

static int l_push_decoded(lua_State *L, tw_dot_state *state, int index)
{
    tw_slice chunk;
    chunk.data = luaL_checklstring(L, index, &chunk.len);
    size_t used = l_decode(L, state, chunk);
    if (*state != TW_DOT_DONE)
        return 1;
    lua_pushinteger(L, (lua_Integer)used);
    return 2;
}

/* dot.unstuff(stuffed) -> text, [used] */
static int l_unstuff(lua_State *L)
{
    tw_dot_state state = TW_DOT_LINE_START;
    return l_push_decoded(L, &state, 1);
}

/* decoder:feed(chunk) -> text, [used] */
static int l_decoder_feed(lua_State *L)
{
    return l_push_decoded(L, luaL_checkudata(L, 1, DECODER_TYPE), 2);
}

enum { MAX = 2, STATE, SIZE }; /* on the stack of read_whole */

/* The block is only measured until its end has come, so that a cancelled read leaves it unread. */
static int l_scan_whole(lua_State *L, tw_scan *scan)
{
    tw_dot_state state = (tw_dot_state)lua_tointeger(L, STATE);
    size_t size = (size_t)lua_tointeger(L, SIZE), used;
    while (scan->seen < scan->in.len && state != TW_DOT_DONE) {
        char scratch[4096];
        tw_slice rest = tw_slice_from(scan->in, scan->seen);
        size_t len = rest.len < sizeof scratch ? rest.len : sizeof scratch - 1;
        size += tw_dot_decode(&state, rest.data, len, scratch, &used);
        scan->seen += used;
    }
    if ((lua_Number)size > lua_tonumber(L, MAX) || scan->seen >= TW_MAX_INPUT) {
        lua_pushboolean(L, 0);
        return 1;
    }
    if (state == TW_DOT_DONE) {
        state = TW_DOT_LINE_START;
        scan->used = l_decode(L, &state, (tw_slice){scan->in.data, scan->seen});
        return 1;
    }
    lua_pushinteger(L, state);
    lua_replace(L, STATE);
    lua_pushinteger(L, (lua_Integer)size);
    lua_replace(L, SIZE);
    return TW_NEED_MORE;
}

/* dot.read_whole(conn, max) -> text | false if it is longer | nil, message, code. May wait. */
static int l_read_whole(lua_State *L)
{
    static const tw_scanner scanner = {"read_block", l_scan_whole, false};
    luaL_checknumber(L, MAX);
    lua_settop(L, MAX);
    lua_pushinteger(L, TW_DOT_LINE_START);
    lua_pushinteger(L, 0);
    return tw_conn_scan(L, &scanner);
}

static int l_scan_block(lua_State *L, tw_scan *scan)
{
    if (scan->in.len == 0)
        return TW_NEED_MORE;
    tw_dot_state *state = lua_touserdata(L, 2);
    scan->used = l_decode(L, state, scan->in);
    lua_pushboolean(L, *state == TW_DOT_DONE);
    return 2;
}

/* dot.read(conn, decoder) -> the next piece, is it the last | nil, message, code. May wait. */
static int l_read(lua_State *L)
{
    static const tw_scanner scanner = {"read_block", l_scan_block, false};
    luaL_checkudata(L, 2, DECODER_TYPE);
    return tw_conn_scan(L, &scanner);
}

static int l_decoder(lua_State *L)
{
    tw_dot_state *state = lua_newuserdatauv(L, sizeof *state, 0);
    *state = TW_DOT_LINE_START;
    luaL_setmetatable(L, DECODER_TYPE);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_dot(lua_State *L)
{
    static const luaL_Reg encoder[] = {{"feed", l_encoder_feed}, {"finish", l_encoder_finish}, {0}};
    static const luaL_Reg decoder[] = {{"feed", l_decoder_feed}, {0}};
    static const luaL_Reg functions[] = {{"stuff", l_stuff},
                                         {"unstuff", l_unstuff},
                                         {"encoder", l_encoder},
                                         {"decoder", l_decoder},
                                         {"read", l_read},
                                         {"read_whole", l_read_whole},
                                         {0}};
    luaL_newmetatable(L, ENCODER_TYPE);
    luaL_newlib(L, encoder);
    lua_setfield(L, -2, "__index");
    luaL_newmetatable(L, DECODER_TYPE);
    luaL_newlib(L, decoder);
    lua_setfield(L, -2, "__index");
    luaL_newlib(L, functions);
    return 1;
}
