/* tidewheel.core.zlib: making and reading gzip data in pieces. */
#include "tidewheel.h"

#include <limits.h>

#define ZLIB_CONST
#include <zlib.h>

#define DEFLATER "tidewheel.deflater"
#define INFLATER "tidewheel.inflater"

enum { GZIP_WINDOW = MAX_WBITS + 16, MEMORY_LEVEL = 8, STEP = 64 * 1024 };

static z_stream *l_new_stream(lua_State *L, const char *type)
{
    z_stream *z = lua_newuserdatauv(L, sizeof *z, 0);
    *z = (z_stream){0};
    luaL_setmetatable(L, type);
    return z;
}

/*
 * Makes one call of zlib's on what is left of `in`. The room is found first, since that may run a
 * finalizer that uses the stream.
 */
static int l_step(z_stream *z, int (*step)(z_stream *, int), int flush, tw_slice *in,
                  luaL_Buffer *out)
{
    z->next_out = (Bytef *)luaL_prepbuffsize(out, STEP);
    z->avail_out = STEP;
    z->next_in = (const Bytef *)in->data;
    z->avail_in = (uInt)in->len;
    int rc = step(z, flush);
    if (rc == Z_STREAM_ERROR || rc == Z_MEM_ERROR)
        luaL_error(out->L, rc == Z_MEM_ERROR ? "not enough memory" : "the gzip stream has ended");
    luaL_addsize(out, STEP - z->avail_out);
    *in = tw_slice_from(*in, in->len - z->avail_in);
    return rc;
}

static tw_slice l_check_input(lua_State *L)
{
    tw_slice in = tw_check_slice(L, 2);
    luaL_argcheck(L, in.len <= UINT_MAX, 2, "too long");
    return in;
}

/* zlib.deflater(level) -> deflater */
static int l_deflater(lua_State *L)
{
    lua_Integer level = luaL_checkinteger(L, 1);
    luaL_argcheck(L, level >= 1 && level <= Z_BEST_COMPRESSION, 1, "out of range");
    if (deflateInit2(l_new_stream(L, DEFLATER), (int)level, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        return luaL_error(L, "not enough memory");
    return 1;
}

/* deflater:feed(text, ["more" | "flush" | "finish"]) -> bytes. A finish readies it for new data. */
static int l_deflate(lua_State *L)
{
    static const char *const names[] = {"more", "flush", "finish", NULL};
    static const int modes[] = {Z_NO_FLUSH, Z_SYNC_FLUSH, Z_FINISH};
    z_stream *z = luaL_checkudata(L, 1, DEFLATER);
    tw_slice in = l_check_input(L);
    int flush = modes[luaL_checkoption(L, 3, "more", names)];
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    int rc;
    do
        rc = l_step(z, deflate, flush, &in, &out);
    while (rc != Z_STREAM_END && z->avail_out == 0);
    if (rc == Z_STREAM_END)
        deflateReset(z);
    luaL_pushresult(&out);
    return 1;
}

static int l_close_deflater(lua_State *L)
{
    deflateEnd(luaL_checkudata(L, 1, DEFLATER));
    return 0;
}

/* zlib.inflater() -> inflater */
static int l_inflater(lua_State *L)
{
    if (inflateInit2(l_new_stream(L, INFLATER), GZIP_WINDOW) != Z_OK)
        return luaL_error(L, "not enough memory");
    return 1;
}

/* inflater:feed(bytes, offset) -> up to 64 KiB of text, new offset, at a member's end | nil */
static int l_inflate(lua_State *L)
{
    z_stream *z = luaL_checkudata(L, 1, INFLATER);
    tw_slice all = l_check_input(L);
    size_t offset = (size_t)luaL_checkinteger(L, 3);
    luaL_argcheck(L, offset <= all.len, 3, "out of range");
    tw_slice in = tw_slice_from(all, offset);
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    int rc = l_step(z, inflate, Z_NO_FLUSH, &in, &out);
    if (rc == Z_STREAM_END)
        inflateReset(z); /* another member may follow (RFC 1952 section 2.2) */
    else if (rc != Z_OK && rc != Z_BUF_ERROR)
        return 0;
    bool at_end = z->total_in == 0;
    luaL_pushresult(&out);
    lua_pushinteger(L, (lua_Integer)(all.len - in.len));
    lua_pushboolean(L, at_end);
    return 3;
}

static int l_close_inflater(lua_State *L)
{
    inflateEnd(luaL_checkudata(L, 1, INFLATER));
    return 0;
}

static void l_define(lua_State *L, const char *type, lua_CFunction feed, lua_CFunction release)
{
    const luaL_Reg methods[] = {
        {"feed", feed}, {"close", release}, {"__close", release}, {"__gc", release}, {NULL, NULL}};
    luaL_newmetatable(L, type);
    luaL_setfuncs(L, methods, 0);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
}

TW_EXPORT int luaopen_tidewheel_core_zlib(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"deflater", l_deflater}, {"inflater", l_inflater}, {NULL, NULL}};
    l_define(L, DEFLATER, l_deflate, l_close_deflater);
    l_define(L, INFLATER, l_inflate, l_close_inflater);
    luaL_newlib(L, functions);
    return 1;
}
