/* tidewheel.core.http: http_request.c reads requests and http_response.c writes replies. */
#ifndef TW_LUA_HTTP_H
#define TW_LUA_HTTP_H

#include "lua/conn.h"
#include "wire/http1.h"

/* What the reply must know of its request, and what came of it. One integer, to cost nothing. */
enum {
    TW_HTTP_OLD = 1, /* HTTP/1.0 */
    TW_HTTP_CLOSE = 2,
    TW_HTTP_HEAD_ONLY = 4,
    TW_HTTP_CONTINUE = 8,
    TW_HTTP_CHUNKS = 16,
    TW_HTTP_ESCAPED = 32, /* the path was percent-encoded */
    TW_HTTP_SWITCHED = 64, /* the reply was a 101 */
};

static inline tw_slice tw_check_slice(lua_State *L, int arg)
{
    tw_slice slice;
    slice.data = luaL_checklstring(L, arg, &slice.len);
    return slice;
}

static inline void tw_push_slice(lua_State *L, tw_slice slice)
{
    lua_pushlstring(L, slice.data, slice.len);
}

void tw_open_http_responses(lua_State *L);

#endif
