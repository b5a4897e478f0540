/* When a connection's event_step and queued calls run, and how the connection ends. */
#include "lua/net/conn.h"

#include "lua/fiber/scope.h"
#include "lua/fiber/wait.h"
#include "lua/runtime/heap.h"
#include "platform/libc.h"
#include "stream/output.h"

#include <errno.h>
#include <stdio.h>

enum {
    HEAP_PER_CONNECTION = sizeof(tw_conn) + 88, /* with Lua's header and its slot among the open */
    HEAP_PER_FIELD_TABLE = 80,                  /* the least that one takes */
    DISCOUNT_EVERY = 128,
};

static size_t open_count, accepted_count;

/* The heap is told how much of it is connections, so that the collector's pace leaves them out. */
static void count(int change)
{
    open_count += (size_t)change;
    if (open_count % DISCOUNT_EVERY == 0)
        tw_heap_discount(tw_host, open_count * HEAP_PER_CONNECTION +
                                      tw_object_field_tables() * HEAP_PER_FIELD_TABLE);
}

size_t tw_conn_count(void)
{
    return open_count;
}

void tw_conn_note_accepted(tw_conn *conn)
{
    conn->object.accepted = true;
    accepted_count++;
}

size_t tw_conn_accepted_count(void)
{
    return accepted_count;
}

static tw_conn *conn_of(const tw_fiber *fiber)
{
    return TW_CONTAINER(fiber->owner, tw_conn, object);
}

static bool usable(const tw_stream *s)
{
    return !s->over && !s->closing;
}

/*
 * A passive connection keeps its unread input after a failure, and this frees it. Inside a
 * finalizer (where lua_gc gives -1) a read of those bytes may be under way, so they are left for
 * its __gc.
 */
static void free_kept_input(tw_conn *conn)
{
    if (lua_gc(tw_host, LUA_GCISRUNNING) >= 0)
        tw_buf_clear(&conn->stream.in);
}

static bool is_closed(const tw_object *object)
{
    return !usable(&((const tw_conn *)object)->stream);
}

/* tw.run goes on until what is queued has been sent. */
static void shut(tw_object *object)
{
    tw_conn *conn = (tw_conn *)object;
    tw_stream_close(&conn->stream);
    if (object->ref == 0)
        free_kept_input(conn);
    else
        tw_object_hold_loop(object);
}

/* Resets the connection, after sending what the socket will take now. */
static void cut_off(tw_conn *conn)
{
    tw_output_send(&conn->stream);
    tw_stream_abort(&conn->stream, -ECONNABORTED);
    tw_life_close(&conn->object);
}

static void close_after_error(tw_object *object)
{
    tw_conn *conn = (tw_conn *)object;
    if (conn->stream.mid_reply && !conn->stream.shutting)
        cut_off(conn);
    else
        tw_life_close(object);
}

static bool has_news(const tw_conn *conn)
{
    return conn->object.requeued || (conn->stream.fresh && conn->stream.in.block);
}

static bool step_due(tw_conn *conn)
{
    tw_stream *s = &conn->stream;
    int mode = tw_conn_policy_of(conn)->mode;
    if (mode == TW_PASSIVE || !usable(s) || s->connecting || s->handshaking)
        return false;
    if (!conn->object.started)
        return true;
    if (mode == TW_ONCE || !(has_news(conn) || (s->eof && !conn->object.saw_eof)) ||
        tw_object_has_reader(&conn->object))
        return false;
    s->wants_drain |= tw_output_stuck(s);
    return !tw_output_stuck(s);
}

/* True if no step will ever be due again. */
static bool steps_over(const tw_conn *conn)
{
    int mode = tw_conn_policy_of(conn)->mode;
    return mode == TW_ONCE ? conn->object.started
                           : mode == TW_STEPPED && conn->object.saw_eof && !has_news(conn);
}

/*
 * One fiber takes step after step while input lasts. If Lua has a handle to it, it ends instead, so
 * that cancelling or awaiting that handle concerns only the one step.
 */
static int l_next_step(lua_State *L, tw_fiber *fiber)
{
    tw_conn *conn = conn_of(fiber);
    tw_conn_end_reply(conn);
    conn->object.first_is_over |= conn->object.mid_request;
    conn->object.mid_request = false;
    if (fiber->calls > 0 && (conn->object.requeued || !step_due(conn) ||
                             fiber->handle_ref != LUA_NOREF || tw_fiber_over_budget(1)))
        return -1;

    bool first = !conn->object.started && tw_conn_policy_of(conn)->mode == TW_STEPPED;
    conn->object.started = true;
    if (first) {
        if (tw_object_push_call(L, &conn->object, "init") != LUA_TNIL)
            return 1;
        lua_pop(L, 2);
        if (!step_due(conn))
            return -1;
    }
    conn->object.saw_eof |= conn->stream.eof && !has_news(conn);
    conn->object.requeued = conn->stream.fresh = false;
    tw_object_push_call(L, &conn->object, "event_step");
    return 1;
}

static void steps_ended(tw_fiber *fiber, bool failed)
{
    tw_conn *conn = conn_of(fiber);
    conn->object.stepping = false;
    if (failed)
        close_after_error(&conn->object);
    else if (steps_over(conn))
        tw_life_close(&conn->object);
    else if (!usable(&conn->stream) || step_due(conn))
        tw_stream_requeue(&conn->stream);
    tw_buf_trim(&conn->stream.in);
}

static int l_next_call(lua_State *L, tw_fiber *fiber)
{
    if (fiber->calls > 0)
        return -1;
    tw_conn *conn = conn_of(fiber);
    lua_rawgeti(L, LUA_REGISTRYINDEX, *tw_output_due_call(&conn->stream));
    tw_output_begin_call(&conn->stream);
    tw_object_push(L, &conn->object);
    return 1;
}

static void call_ended(tw_fiber *fiber, bool failed)
{
    tw_conn *conn = conn_of(fiber);
    if (failed)
        cut_off(conn);
    tw_output_end_call(&conn->stream);
    tw_stream_requeue(&conn->stream);
}

static const tw_job step_job = {l_next_step, steps_ended}, call_job = {l_next_call, call_ended};

bool tw_conn_in_call(const tw_conn *conn)
{
    return tw_current && tw_current->job == &call_job && tw_current->owner == &conn->object;
}

void tw_conn_note_reply(tw_conn *conn)
{
    if (!tw_current || tw_current->job != &step_job || tw_current->owner != &conn->object)
        return;
    conn->stream.mid_reply = true;
    conn->object.first_is_over |= conn->object.mid_request;
    conn->object.mid_request = false;
}

const tw_fiber *tw_conn_stepper(const tw_conn *conn)
{
    const tw_thin_list *fibers = &conn->object.fibers;
    for (tw_link *link = fibers->first; link; link = tw_thin_list_next(fibers, link)) {
        const tw_fiber *fiber = TW_CONTAINER(link, tw_fiber, owned);
        if (fiber->job == &step_job)
            return fiber;
    }
    return NULL;
}

/* The text lasts until the next call. */
static const char *explain(const tw_stream *s, int error)
{
    static char text[256];
    const char *problem = tw_stream_problem(s);
    if (!problem)
        return tw_error_text(error);
    if (error == -EPROTO)
        return problem;
    snprintf(text, sizeof text, "%s: %s", problem, tw_error_text(error));
    return text;
}

int tw_conn_push_failure(lua_State *L, const tw_conn *conn, const char *what)
{
    int error = conn->stream.error ? conn->stream.error : -ECONNABORTED;
    return tw_push_failure(L, what, explain(&conn->stream, error), tw_error_code(error));
}

/* Peers vanish all the time, so only a failure that an operator can mend is logged as a warning. */
static void announce_failure(tw_conn *conn)
{
    const tw_stream *s = &conn->stream;
    int error = -s->error;
    bool ours = error == -TW_EVICTED || error == ENOBUFS || error == ENODATA || error == ENOSPC ||
                error == EIO || error == EMFILE || error == ENFILE || error == ENOMEM ||
                error == EFBIG || error == EDQUOT || error == ENOENT || error == EACCES ||
                error == EROFS;
    conn->object.failure_known = true;
    tw_life_cancel(&conn->object, "connection lost");

    char peer[TW_PEER_TEXT];
    tw_peer_format(&s->peer, peer);
    tw_log(tw_host, ours && !s->connecting ? "warn" : "debug", "%s dropped: %s", peer,
           explain(s, s->error));
}

/* It has ended once it is closed and none of its code is left to run. Its socket may linger on. */
static void end_if_over(tw_conn *conn)
{
    tw_stream *s = &conn->stream;
    if ((s->out && s->out->usage.calls > 0) || !tw_life_end(&conn->object) || !tw_stream_gone(s))
        return;
    if (!s->policy->keeps_input || s->closing || s->resets)
        tw_buf_clear(&s->in);
    tw_conn_count_peer(tw_host, conn, -1);
    accepted_count -= conn->object.accepted;
    count(-1);
    tw_life_release(&conn->object);
}

static int l_spawn_on_half_close(lua_State *L)
{
    tw_conn *conn = lua_touserdata(L, 1);
    if (tw_object_push_call(L, &conn->object, "on_half_close") != LUA_TNIL)
        tw_life_spawn(L, &conn->object);
    return 0;
}

/* Without the memory for that fiber, the step just goes on until it writes. */
__attribute__((cold, noinline)) static void announce_half_close(tw_conn *conn)
{
    if (conn->object.half_closed || !usable(&conn->stream))
        return;
    conn->object.half_closed = true;
    tw_try(l_spawn_on_half_close, conn);
}

static void step_or_close(tw_conn *conn)
{
    if (step_due(conn)) {
        if (!tw_life_step(&conn->object, &step_job))
            tw_stream_fail(&conn->stream, -ENOMEM);
    } else if (usable(&conn->stream) && steps_over(conn)) {
        tw_life_close(&conn->object);
    }
}

void tw_conn_on_event(tw_stream *s)
{
    tw_conn *conn = TW_CONTAINER(s, tw_conn, stream);
    if (s->error && !conn->object.failure_known)
        announce_failure(conn);
    if (conn->object.waiters.first)
        tw_life_run_waiters(&conn->object);
    if (s->out && tw_output_due_call(s) && !tw_life_run(&conn->object, &call_job))
        tw_stream_fail(s, -ENOMEM);
    if (!conn->object.stepping)
        step_or_close(conn);
    if (s->heartbeat_due)
        tw_conn_run_heartbeat(conn);
    if (conn->object.stepping && (s->eof || s->watch.ready & TW_HANGUP))
        announce_half_close(conn);
    if (usable(s))
        tw_buf_trim(&s->in);
    else
        end_if_over(conn);
}

bool tw_conn_is_working(tw_stream *s)
{
    const tw_conn *conn = TW_CONTAINER(s, tw_conn, stream);
    if (s->out && tw_linked(&s->out->stalled))
        return true; /* send_timeout governs instead */
    return tw_conn_policy_of(conn)->patient && conn->object.fibers.first &&
           !tw_object_has_reader(&conn->object);
}

tw_conn *tw_conn_new(lua_State *L, int policy)
{
    tw_conn_policy *settings = luaL_checkudata(L, policy, TW_POLICY_TYPE);
    lua_getiuservalue(L, policy, 1);
    tw_conn *conn = tw_object_new(L, sizeof *conn, TW_CONNECTION, -1);
    lua_remove(L, -2);
    conn->stream.policy = &settings->stream;
    conn->stream.watch.fd = -1;
    conn->stream.over = true;
    return conn;
}

int tw_conn_open(tw_conn *conn, int fd, int origin)
{
    conn->stream.over = fd < 0;
    int rc = fd < 0 ? fd : tw_stream_open(&conn->stream, fd, origin, conn->stream.policy);
    if (rc < 0) {
        tw_object_release(&conn->object);
        return rc;
    }
    count(+1);
    if (tw_conn_policy_of(conn)->mode != TW_PASSIVE)
        tw_object_hold_loop(&conn->object);
    return 0;
}

/* conn:hang_up(): as close, for a peer that has said it will send nothing more */
static int l_hang_up(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    conn->stream.skips_linger = !conn->stream.in.block && !(conn->stream.watch.ready & TW_READ);
    tw_life_close(&conn->object);
    return 0;
}

/* conn:abort() */
static int l_abort(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    tw_stream_abort(&conn->stream, -ECONNABORTED);
    tw_wake_all(&conn->object.waiters);
    if (conn->object.ref == 0)
        free_kept_input(conn);
    return 0;
}

/* conn:shutdown() */
static int l_shutdown(lua_State *L)
{
    tw_stream_shutdown(&tw_conn_check(L, 1)->stream);
    return 0;
}

/* conn:guard_end() */
static int l_guard_end(lua_State *L)
{
    tw_stream_guard_end(&tw_conn_check(L, 1)->stream);
    return 0;
}

/* conn:peer() -> "host:port" | "unix:" */
static int l_peer(lua_State *L)
{
    char text[TW_PEER_TEXT];
    tw_peer_format(&tw_conn_check(L, 1)->stream.peer, text);
    lua_pushstring(L, text);
    return 1;
}

void tw_open_conn_life(lua_State *L)
{
    static const tw_life life = {"connection closed", is_closed, shut, close_after_error};
    static const luaL_Reg methods[] = {
        {"hang_up", l_hang_up}, {"abort", l_abort},         {"shutdown", l_shutdown},
        {"peer", l_peer},       {"guard_end", l_guard_end}, {NULL, NULL},
    };
    tw_life_define(L, TW_CONNECTION, &life);
    luaL_setfuncs(L, methods, 0);
}
