/* A stream as Lua sees it. conn.c decides what runs when; the methods are in conn/. */
#ifndef TW_LUA_NET_CONN_H
#define TW_LUA_NET_CONN_H

#include "lua/net/life.h"
#include "stream/filters/tls_context.h"
#include "stream/step.h"

#define TW_POLICY_TYPE "tw.Policy"

struct tw_conn {
    tw_object object;
    tw_stream stream;
};

TW_CHECK_LAYOUT(tw_conn, stream.watch);
_Static_assert(sizeof(tw_conn) <= 144, "this is most of what an idle connection costs");

/*
 * A stream's policy, and how the connections that share it are run: never stepped (passive), by one
 * call of a function (once), or stepped. The userdata's user value is those connections' metatable.
 */
typedef struct tw_conn_policy {
    tw_policy stream;
    enum { TW_PASSIVE, TW_ONCE, TW_STEPPED } mode;
    bool patient; /* time in event_step is not idle time, except while it reads */
    int64_t max_per_address, max_frame;
    const struct tw_conn_policy *origin; /* the listener's, whatever they have become */
} tw_conn_policy;

static inline const tw_conn_policy *tw_conn_policy_of(const tw_conn *conn)
{
    return TW_CONTAINER(conn->stream.policy, tw_conn_policy, stream);
}

/* Pushes a connection of the policy at `policy`. Follow at once with tw_conn_open. */
tw_conn *tw_conn_new(lua_State *L, int policy);

/* As tw_stream_open; `fd` may be a negative errno. On failure the connection is released. */
int tw_conn_open(tw_conn *conn, int fd, int origin);

/* Adds `change` to the count for the peer's address. False past max_per_address, or on failure. */
bool tw_conn_count_peer(lua_State *L, tw_conn *conn, int change);

size_t tw_conn_count(void);

/* Counts an open connection as one that a listener has accepted, until it is gone. */
void tw_conn_note_accepted(tw_conn *conn);
size_t tw_conn_accepted_count(void);

/* The fiber that is running the connection's step, or NULL. */
const tw_fiber *tw_conn_stepper(const tw_conn *conn);

/* True if the running fiber is making this connection's queued call. */
bool tw_conn_in_call(const tw_conn *conn);

/* Notes a write. If it is the step's own, a reply is under way until the step reads or returns. */
void tw_conn_note_reply(tw_conn *conn);

/* Notes that no reply is under way any more. A heartbeat that waited for that can now run. */
static inline void tw_conn_end_reply(tw_conn *conn)
{
    conn->stream.mid_reply = false;
    if (conn->stream.heartbeat_due)
        tw_stream_requeue(&conn->stream);
}

/* For the connection's step: runs the heartbeat that is due, unless it must wait. */
void tw_conn_run_heartbeat(tw_conn *conn);

/* Pushes why the connection can no longer be used: nil, message, code. */
int tw_conn_push_failure(lua_State *L, const tw_conn *conn, const char *what);

/* The stream's callbacks, for policies. */
void tw_conn_on_event(tw_stream *stream);
bool tw_conn_is_working(tw_stream *stream);

/*
 * Opens the path, or duplicates the Lua file, at `arg`. Returns a descriptor or a negative errno.
 */
int tw_open_file(lua_State *L, int arg);

/* These read a limit from a table. `false` there gives one that is never reached. */
int64_t tw_size_field(lua_State *L, int table, const char *name);
tw_time tw_duration_field(lua_State *L, int table, const char *name);

/* Each adds its functions to the table on top of the stack. */
void tw_open_policies(lua_State *L);
void tw_open_conn_life(lua_State *L);
void tw_open_conn_reads(lua_State *L);
void tw_open_conn_writes(lua_State *L);
void tw_open_conn_timeouts(lua_State *L);
void tw_open_conn_tls(lua_State *L);
void tw_open_dispensable(lua_State *L);
void tw_open_sockets(lua_State *L);
void tw_open_activity(lua_State *L);
void tw_open_tls(lua_State *L);
void tw_open_readiness(lua_State *L);

/* The context at `arg`, which its userdata holds a reference to. */
tw_tls_context *tw_tls_context_check(lua_State *L, int arg);

#endif
