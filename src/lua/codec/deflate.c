/* tidewheel.core.deflate: starting compression on a connection. */
#include "stream/filters/deflate.h"
#include "lua/net/conn.h"
#include "stream/output.h"

/* deflate.begin(conn) -> true | nil, message, code */
static int l_begin(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    tw_stream *s = &conn->stream;
    if (s->over || s->shutting)
        return tw_conn_push_failure(L, conn, "start_deflate");
    if (tw_deflate_is_on(s))
        return luaL_error(L, "start_deflate: the connection is already compressed");
    if (s->connecting || s->handshaking || !tw_output_flushed(s, tw_conn_in_call(conn)))
        return luaL_error(L, "start_deflate: the connection is in use by another fiber");
    tw_deflate_start(s);
    if (s->error)
        return tw_conn_push_failure(L, conn, "start_deflate");
    lua_pushboolean(L, 1);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_deflate(lua_State *L)
{
    static const luaL_Reg functions[] = {{"begin", l_begin}, {0}};
    luaL_newlib(L, functions);
    return 1;
}
