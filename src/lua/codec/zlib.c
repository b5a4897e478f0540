/* tidewheel.core.zlib: compressing and inflating gzip data, and single messages. */
#include "support/compress.h"
#include "tidewheel.h"

#include <errno.h>
#include <limits.h>

#define DEFLATER "tidewheel.deflater"
#define INFLATER "tidewheel.inflater"

enum { STEP = 64 * 1024, MAX_LEVEL = 9 };

static int l_out_of_memory(lua_State *L)
{
    return luaL_error(L, "not enough memory");
}

static tw_slice l_check_input(lua_State *L, int arg)
{
    tw_slice in = tw_check_slice(L, arg);
    luaL_argcheck(L, in.len <= INT_MAX, arg, "too long");
    return in;
}

/* The first argument of a call that uses a coder of the loop's, and counts against the turn. */
static tw_slice l_check_whole(lua_State *L)
{
    static _Thread_local bool has_loop;
    if (!has_loop)
        tw_require_loop(L);
    has_loop = true;
    tw_turn_is_over(); /* a short read can bring long work */
    return l_check_input(L, 1);
}

static tw_coder **l_new_coder(lua_State *L, const char *type)
{
    tw_coder **coder = (tw_coder **)lua_newuserdatauv(L, sizeof(tw_coder *), 0);
    *coder = NULL;
    luaL_setmetatable(L, type);
    return coder;
}

/* Takes one step, and readies the coder for more data if its data ends. The room is found first,
 * since that may run a finalizer that closes the coder. */
static int l_step(tw_coder **coder, tw_flush flush, tw_slice *in, luaL_Buffer *out)
{
    size_t size = STEP;
    char *room = luaL_prepbuffsize(out, size);
    if (!*coder)
        return luaL_error(out->L, "the gzip stream is closed");
    int result = tw_coder_step(*coder, flush, in, room, &size);
    if (result == -ENOMEM)
        return l_out_of_memory(out->L);
    if (result == TW_DATA_ENDED)
        tw_coder_reset(*coder); /* another member may follow (RFC 1952 section 2.2) */
    luaL_addsize(out, size);
    return result;
}

/* coder:close(). The upvalue is the name of its type. */
static int l_close(lua_State *L)
{
    tw_coder **coder = (tw_coder **)luaL_checkudata(L, 1, lua_tostring(L, lua_upvalueindex(1)));
    tw_coder_free(*coder);
    *coder = NULL;
    return 0;
}

/* zlib.deflater(level) -> deflater */
static int l_deflater(lua_State *L)
{
    lua_Integer level = luaL_checkinteger(L, 1);
    luaL_argcheck(L, level >= 1 && level <= MAX_LEVEL, 1, "out of range");
    tw_coder **coder = l_new_coder(L, DEFLATER);
    *coder = tw_gzip_compressor_new((int)level);
    return *coder ? 1 : l_out_of_memory(L);
}

/* deflater:feed(text, ["more" | "flush" | "finish"]) -> bytes */
static int l_deflate(lua_State *L)
{
    static const char *const names[] = {
        [TW_HOLD_BACK] = "more", [TW_FLUSH] = "flush", [TW_FINISH] = "finish", NULL};
    tw_coder **coder = (tw_coder **)luaL_checkudata(L, 1, DEFLATER);
    tw_slice in = l_check_input(L, 2);
    tw_flush flush = luaL_checkoption(L, 3, "more", names);
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    int result = TW_WANTS_ROOM;
    while (result == TW_WANTS_ROOM)
        result = l_step(coder, flush, &in, &out);
    if (result < 0)
        return luaL_error(L, "the gzip stream has ended");
    luaL_pushresult(&out);
    return 1;
}

/* zlib.inflater() -> inflater */
static int l_inflater(lua_State *L)
{
    tw_coder **coder = l_new_coder(L, INFLATER);
    *coder = tw_gzip_inflater_new();
    return *coder ? 1 : l_out_of_memory(L);
}

/* inflater:feed(bytes, offset) -> up to 64 KiB of text, new offset, at a member's end | nil */
static int l_inflate(lua_State *L)
{
    tw_coder **coder = (tw_coder **)luaL_checkudata(L, 1, INFLATER);
    tw_slice all = l_check_input(L, 2);
    size_t offset = (size_t)luaL_checkinteger(L, 3);
    luaL_argcheck(L, offset <= all.len, 3, "out of range");
    tw_slice in = tw_slice_from(all, offset);
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    if (l_step(coder, TW_FLUSH, &in, &out) < 0)
        return 0;
    bool at_end = tw_coder_is_fresh(*coder);
    luaL_pushresult(&out);
    lua_pushinteger(L, (lua_Integer)(all.len - in.len));
    lua_pushboolean(L, at_end);
    return 3;
}

/* zlib.gzip(text) -> bytes */
static int l_gzip(lua_State *L)
{
    tw_slice text = l_check_whole(L);
    luaL_Buffer out;
    size_t len = tw_gzip_whole(text, luaL_buffinitsize(L, &out, tw_gzip_bound(text.len)));
    if (len == 0)
        return l_out_of_memory(L);
    luaL_pushresultsize(&out, len);
    return 1;
}

/*
 * A message is raw DEFLATE up to a flush, less the four bytes that every flush ends in (RFC 7692
 * section 7.2). Each stands alone, so all connections share the coders and an idle one holds none.
 */
#define TAIL TW_SLICE("\0\0\xff\xff")

enum { SHORT_MESSAGE = LUAL_BUFFERSIZE }; /* what a luaL_Buffer holds without allocating */

/* zlib.deflate_message(message, window_bits) -> bytes | nil if they would be no fewer */
static int l_deflate_message(lua_State *L)
{
    tw_slice message = l_check_whole(L);
    lua_Integer window = luaL_checkinteger(L, 2);
    if (window < TW_SMALLEST_WINDOW || window > TW_LARGEST_WINDOW)
        return 0;
    luaL_Buffer out;
    size_t size = message.len;
    char *room = luaL_buffinitsize(L, &out, size);
    tw_coder *coder = tw_shared_compressor((int)window);
    if (!coder || tw_coder_step(coder, TW_FLUSH, &message, room, &size) != TW_WANTS_INPUT)
        return 0;
    luaL_pushresultsize(&out, size - TAIL.len);
    return 1;
}

/* Returns 0, -EBADMSG, or -ENOMEM, which it also does once `out` is longer than `max`. */
static int l_inflate_into(luaL_Buffer *out, size_t max, tw_coder *inflater, tw_slice in)
{
    enum { MAX_LAST_BLOCKS = 1024 }; /* each takes two bytes, and a copy of the window */
    for (int last_blocks = 0;;) {
        size_t len = luaL_bufflen(out);
        size_t size = len < SHORT_MESSAGE ? SHORT_MESSAGE - len : len < STEP ? len : STEP;
        char *room = luaL_prepbuffsize(out, size);
        int result = tw_coder_step(inflater, TW_FLUSH, &in, room, &size);
        luaL_addsize(out, size);
        tw_slice so_far = {luaL_buffaddr(out), luaL_bufflen(out)};
        if (so_far.len > max)
            return -ENOMEM;
        if (result == TW_DATA_ENDED) { /* more may follow, and refer back (section 7.2.3.4) */
            tw_coder_reset(inflater);
            if (++last_blocks > MAX_LAST_BLOCKS || !tw_inflater_set_history(inflater, so_far))
                return -ENOMEM;
        } else if (result != TW_WANTS_ROOM) {
            return result < 0 ? result : 0;
        }
    }
}

static int l_inflate_with_tail(luaL_Buffer *out, size_t max, tw_slice bytes)
{
    static tw_coder *inflater;
    if (!inflater && !(inflater = tw_raw_inflater_new()))
        return -ENOMEM;
    tw_coder_reset(inflater);
    int result = l_inflate_into(out, max, inflater, bytes);
    if (result < 0 || tw_coder_is_fresh(inflater)) /* after a last block, the tail is of no use */
        return result;
    result = l_inflate_into(out, max, inflater, TAIL);
    if (result < 0 || tw_coder_is_fresh(inflater) || tw_inflater_is_at_rest(inflater))
        return result;
    return -EBADMSG;
}

/* zlib.inflate_message(bytes, max) -> message | nil, "too_long" | nil, "corrupt" */
static int l_inflate_message(lua_State *L)
{
    tw_slice bytes = l_check_whole(L);
    size_t max = (size_t)luaL_checkinteger(L, 2);
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    int result = l_inflate_with_tail(&out, max, bytes);
    tw_turn_is_over();
    if (result < 0) {
        luaL_pushfail(L);
        lua_pushstring(L, result == -ENOMEM ? "too_long" : "corrupt");
        return 2;
    }
    luaL_pushresult(&out);
    return 1;
}

static void l_define(lua_State *L, const char *type, lua_CFunction feed)
{
    const luaL_Reg methods[] = {
        {"feed", feed}, {"close", l_close}, {"__close", l_close}, {"__gc", l_close}, {NULL, NULL}};
    luaL_newmetatable(L, type);
    lua_pushstring(L, type);
    luaL_setfuncs(L, methods, 1);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
}

TW_EXPORT int luaopen_tidewheel_core_zlib(lua_State *L)
{
    static const luaL_Reg functions[] = {{"deflater", l_deflater},
                                         {"inflater", l_inflater},
                                         {"gzip", l_gzip},
                                         {"deflate_message", l_deflate_message},
                                         {"inflate_message", l_inflate_message},
                                         {NULL, NULL}};
    l_define(L, DEFLATER, l_deflate);
    l_define(L, INFLATER, l_inflate);
    luaL_newlib(L, functions);
    return 1;
}
