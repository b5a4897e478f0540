/*
 * tidewheel.core.message_deflate: compressing WebSocket messages (RFC 7692 section 7.2). Each
 * stands alone, so all connections share zlib's state and an idle one holds none.
 */
#include "stream/buf.h"
#include "tidewheel.h"

#include <limits.h>

#define ZLIB_CONST
#include <zlib.h>

enum { SMALLEST_WINDOW = 9, MEMORY_LEVEL = 8, STEP = 16 * 1024 };
enum { MAX_LAST_BLOCKS = 1024 }; /* in a message: each takes two bytes, and a copy of the window */

/* Every flush ends in these, so they are not sent. */
#define TAIL TW_SLICE("\0\0\xff\xff")

static tw_slice l_check_message(lua_State *L)
{
    tw_slice message = tw_check_slice(L, 1);
    luaL_argcheck(L, message.len <= INT_MAX, 1, "too long");
    tw_turn_is_over(); /* a short read can bring long work */
    return message;
}

/* message_deflate.deflate(message, window_bits) -> bytes | nil if they would be no fewer */
static int l_deflate(lua_State *L)
{
    static z_stream deflaters[MAX_WBITS + 1];
    static bool is_made[MAX_WBITS + 1];
    tw_slice message = l_check_message(L);
    lua_Integer bits = luaL_checkinteger(L, 2);
    if (bits < SMALLEST_WINDOW || bits > MAX_WBITS)
        return 0;
    luaL_Buffer out;
    char *room = luaL_buffinitsize(L, &out, message.len);

    z_stream *z = &deflaters[bits];
    if (is_made[bits] ? deflateReset(z)
                      : deflateInit2(z, Z_BEST_SPEED, Z_DEFLATED, -(int)bits, MEMORY_LEVEL,
                                     Z_DEFAULT_STRATEGY))
        return 0;
    is_made[bits] = true;
    z->next_in = (const Bytef *)message.data;
    z->next_out = (Bytef *)room;
    z->avail_in = z->avail_out = (uInt)message.len;
    if (deflate(z, Z_SYNC_FLUSH) != Z_OK || z->avail_out == 0)
        return 0;
    luaL_pushresultsize(&out, z->total_out - TAIL.len);
    return 1;
}

/* More blocks may follow one that is marked as the last (section 7.2.3.4), and refer back to it. */
static int start_again(z_stream *z, tw_slice so_far)
{
    enum { WINDOW = 1 << MAX_WBITS };
    tw_slice history = tw_slice_from(so_far, so_far.len > WINDOW ? so_far.len - WINDOW : 0);
    inflateReset(z);
    return inflateSetDictionary(z, (const Bytef *)history.data, (uInt)history.len);
}

/* Returns zlib's last result, or Z_MEM_ERROR for too much. It stops once `out` is over `max`. */
static int inflate_into(tw_buf *out, size_t max, z_stream *z, tw_slice in)
{
    int rc, last_blocks = 0;
    z->next_in = (const Bytef *)in.data;
    z->avail_in = (uInt)in.len;
    do {
        z->next_out = (Bytef *)tw_buf_reserve(out, STEP);
        if (!z->next_out)
            return Z_MEM_ERROR;
        z->avail_out = STEP;
        rc = inflate(z, Z_SYNC_FLUSH);
        tw_buf_commit(out, STEP - z->avail_out);
        if (rc == Z_STREAM_END)
            rc = ++last_blocks > MAX_LAST_BLOCKS ? Z_MEM_ERROR : start_again(z, tw_buf_bytes(out));
    } while (rc == Z_OK && (z->avail_in > 0 || z->avail_out == 0) && tw_buf_len(out) <= max);
    return rc == Z_BUF_ERROR ? Z_OK : rc;
}

static int l_push_bytes(lua_State *L)
{
    tw_push_slice(L, tw_buf_bytes(lua_touserdata(L, 1)));
    return 1;
}

/* message_deflate.inflate(bytes, max) -> message | nil, "too_long" | nil, "corrupt" */
static int l_inflate(lua_State *L)
{
    enum { BETWEEN_BLOCKS = 128 }; /* in z_stream.data_type */
    static z_stream z;
    static bool is_made;
    tw_slice bytes = l_check_message(L);
    size_t max = (size_t)luaL_checkinteger(L, 2);
    tw_buf out = {0};
    int rc = is_made ? inflateReset(&z) : inflateInit2(&z, -MAX_WBITS);
    is_made = rc == Z_OK;
    if (rc == Z_OK)
        rc = inflate_into(&out, max, &z, bytes);
    /* A message that stops at the end of a block has no use for the tail. */
    if (rc == Z_OK && z.total_in > 0 && tw_buf_len(&out) <= max) {
        rc = inflate_into(&out, max, &z, TAIL);
        if (rc == Z_OK && z.total_in > 0 && !(z.data_type & BETWEEN_BLOCKS))
            rc = Z_DATA_ERROR;
    }
    tw_turn_is_over();
    bool too_long = tw_buf_len(&out) > max || rc == Z_MEM_ERROR;
    if (too_long || rc != Z_OK) {
        tw_buf_clear(&out);
        luaL_pushfail(L);
        lua_pushstring(L, too_long ? "too_long" : "corrupt");
        return 2;
    }
    lua_pushcfunction(L, l_push_bytes); /* protected, so that `out` is freed in any case */
    lua_pushlightuserdata(L, &out);
    rc = lua_pcall(L, 1, 1, 0);
    tw_buf_clear(&out);
    return rc == LUA_OK ? 1 : lua_error(L);
}

TW_EXPORT int luaopen_tidewheel_core_message_deflate(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"deflate", l_deflate}, {"inflate", l_inflate}, {NULL, NULL}};
    tw_require_loop(L);
    luaL_newlib(L, functions);
    return 1;
}
