/*
 * What a connection is doing. A draining worker asks, so that it never closes one in mid-request.
 */
#include "lua/net/conn.h"
#include "platform/net.h"

#include <sys/ioctl.h>

static bool has_input(const tw_stream *s)
{
    for (const tw_filter *filter = s->filter; filter; filter = filter->below)
        if (filter->input.block)
            return true;
    int unread = 0;
    return s->in.block || (ioctl(s->watch.fd, FIONREAD, &unread) == 0 && unread > 0);
}

static const char *activity_of(const tw_conn *conn)
{
    const tw_stream *s = &conn->stream;
    /* Bytes sent on a Unix socket have reached the peer already, so closing cannot lose them. */
    if (s->over || s->out || (s->peer.family != AF_UNIX && tw_unacknowledged(s->watch.fd) > 0))
        return "busy";
    if (s->closing)
        return s->shut && !conn->object.fibers.first ? "lingering" : "busy";
    if (s->handshaking)
        return "shaking_hands";
    if (has_input(s) || conn->object.requeued || !conn->object.started ||
        (conn->object.stepping && !tw_object_has_reader(&conn->object)))
        return "busy";
    if (s->unheard)
        return "silent";
    return conn->object.stepping ? "reading" : "idle";
}

/* core.activity(conn) -> state, [mark]. While it is "reading", any traffic changes the mark. */
static int l_activity(lua_State *L)
{
    const tw_conn *conn = tw_conn_check(L, 1);
    const tw_stream *s = &conn->stream;
    lua_pushstring(L, activity_of(conn));
    if (s->over || !conn->object.stepping)
        return 1;
    lua_pushinteger(L, tw_stream_renewed(s));
    return 2;
}

void tw_open_activity(lua_State *L)
{
    lua_pushcfunction(L, l_activity);
    lua_setfield(L, -2, "activity");
}
