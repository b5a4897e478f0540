/*
 * tidewheel.core.http2. http2_session.c joins a session to its connection and runs a fiber for each
 * stream; http2_stream.c has what that fiber does with its stream.
 */
#ifndef TW_LUA_HTTP_HTTP2_H
#define TW_LUA_HTTP_HTTP2_H

#include "lua/http/http.h"
#include "lua/net/conn.h"
#include "stream/output_queue.h"
#include "wire/http2/session.h"

/* A userdata that lives until it is closed, and keeps its connection. */
typedef struct tw_session {
    tw_h2 wire;
    tw_conn *conn; /* NULL once it is closed */
    int ref, serve_ref;
    tw_task task; /* receives, starts fibers, sends, and sees to the deadlines */
    tw_timer timer;
    tw_link waiting, started; /* its exchanges */
    uint32_t running;         /* a fiber counts even when its stream has been reset */
    int64_t held;             /* bytes of replies */
    tw_usage usage;           /* of all its streams, which share the connection's spool quota */

    tw_time idle_timeout, head_timeout, send_timeout;
    tw_time idle_deadline, head_deadline, warning_deadline, stall_check, end_check;
    tw_time last_data; /* when any stream last sent some */
    bool in_task, input_ended;
    bool was_asked;   /* a request has come since it was last idle */
    bool input_due;   /* the connection has been stepped */
    bool awaits_room; /* nothing is sent until the connection has been stepped */
    int file_error;   /* yet to be logged */
} tw_session;

/*
 * A stream and its fiber: a userdata that is kept until both are over. Its user value is the
 * request's head, and later a short reply's body.
 */
typedef struct tw_exchange {
    tw_h2_stream wire;
    tw_session *session; /* NULL once it is over */
    tw_link link;
    int ref, refusal;
    tw_job job; /* one each, so that the fiber can find its way back here */
    tw_fiber *fiber;
    tw_thin_list waiters;
    tw_output_queue body;
    int64_t held;
    tw_time last_data;
    bool replied;
    bool body_is_due; /* the request has a length, and did not ask to be invited */
    bool has_reader;  /* the request's body source refers to it, and the app may keep that */
} tw_exchange;

static inline tw_exchange *tw_exchange_of(tw_h2_stream *stream)
{
    return TW_CONTAINER(stream, tw_exchange, wire);
}

/* The exchange whose own fiber this is, or NULL. */
tw_exchange *tw_exchange_run_by(const tw_fiber *fiber);

/* Has the session's task run when this pass is over. */
void tw_session_schedule(tw_session *session);

/* False once nothing more can be sent. */
bool tw_session_is_usable(const tw_session *session);

/* Pushes a blank exchange, which lives until it is given back. */
tw_exchange *tw_exchange_push(lua_State *L, tw_session *session);
void tw_exchange_give_back(tw_exchange *x);

/* The session's `fill`. */
bool tw_exchange_fill(tw_h2_stream *stream, char *out, size_t len);

void tw_open_exchanges(lua_State *L);

#endif
