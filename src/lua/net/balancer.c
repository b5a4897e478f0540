/* tidewheel.core.balancer: reads the PROXY protocol's header, then hands the connection on. */
#include "lua/net/conn.h"

#include "stream/filters/tls.h"
#include "wire/proxy/header.h"

#include <errno.h>

static int l_scan_header(lua_State *L, tw_scan *scan)
{
    int len = tw_proxy_scan(scan->in, &scan->conn->stream.peer);
    if (len == 0)
        return TW_NEED_MORE;
    if (len < 0)
        return tw_push_failure(L, "PROXY protocol", "no valid header", "bad_data");
    scan->used = (size_t)len;
    lua_pushboolean(L, 1);
    return 1;
}

/* balancer.read_header(conn) -> true | nil, message, code. Sets the peer. May wait. */
static int l_read_header(lua_State *L)
{
    static const tw_scanner scanner = {"read_header", l_scan_header, false};
    luaL_argcheck(L, !tw_conn_check(L, 1)->object.counted, 1, "it has been admitted");
    lua_settop(L, 1);
    return tw_conn_scan(L, &scanner);
}

/*
 * balancer.admit(conn, policy, [tls_context], counts): it starts afresh, as if a listener with
 * that policy had just accepted it. The caller keeps the old policy.
 */
static int l_admit(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    tw_conn_policy *policy = luaL_checkudata(L, 2, TW_POLICY_TYPE);
    tw_tls_context *tls = lua_isnoneornil(L, 3) ? NULL : tw_tls_context_check(L, 3);
    tw_stream *s = &conn->stream;
    if (s->over || s->closing)
        return 0;
    luaL_argcheck(L, tw_conn_policy_of(conn)->mode != TW_PASSIVE && policy->mode != TW_PASSIVE, 1,
                  "it has no handler");
    luaL_argcheck(L, !conn->object.counted && !s->filter && !s->out, 1, "it is in use");

    lua_getiuservalue(L, 2, 1);
    tw_object_set_metatable(L, 1);
    conn->object.started = conn->object.saw_eof = false;
    conn->object.mid_request = conn->object.first_is_over = false;
    tw_stream_begin(s, &policy->stream);
    s->fresh = true;
    tw_stream_requeue(s);
    if (lua_toboolean(L, 4) && !tw_conn_count_peer(L, conn, +1))
        tw_stream_fail(s, -ECONNREFUSED);
    else if (tls)
        tw_tls_start(s, tls, NULL);
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core_balancer(lua_State *L)
{
    static const luaL_Reg functions[] = {{"read_header", l_read_header}, {"admit", l_admit}, {0}};
    tw_require_loop(L);
    luaL_newlib(L, functions);
    return 1;
}
