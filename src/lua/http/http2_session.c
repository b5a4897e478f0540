#include "lua/http/http2.h"

#include "lua/fiber/scope.h"
#include "lua/fiber/wait.h"
#include "platform/net.h"
#include "stream/input.h"
#include "stream/output.h"

#include <errno.h>

#define SESSION_TYPE "tw.Http2Session"

enum {
    SEND_PIECE = 64 * 1024,
    PIECES_PER_TURN = 16,
    LARGE_INPUT = 16 * 1024,
    KERNEL_BACKLOG = 256 * 1024,
};

static const tw_time WARNING_TIME = 1000 * TW_MS, STALL_CHECK = 500 * TW_MS;

/*
 * If Lua has no memory to close the session when its connection ends, the session's own task does
 * that. Many clients leave just after their last reply, so the task runs once this long after it.
 */
static const tw_time END_CHECK = 1000 * TW_MS;

static tw_exchange *exchange_at(tw_link *link)
{
    return TW_CONTAINER(link, tw_exchange, link);
}

static tw_time earlier(tw_time a, tw_time b)
{
    return a < b ? a : b;
}

static tw_time from_now(tw_time length)
{
    return length == TW_NEVER ? TW_NEVER : tw_recently() + length;
}

bool tw_session_is_usable(const tw_session *s)
{
    return s->wire.state != TW_H2_BROKEN && !s->conn->stream.over && !s->conn->stream.shutting;
}

void tw_session_schedule(tw_session *s)
{
    if (!s->in_task)
        tw_after_pass(&s->task);
}

static void drop_reply(tw_exchange *x)
{
    x->session->held -= x->held;
    x->held = 0;
    tw_output_queue_clear(&x->body);
}

static void release(tw_exchange *x)
{
    drop_reply(x);
    tw_buf_clear(&x->wire.in);
    tw_unlink(&x->link);
    tw_wake_all(&x->waiters);
    x->session = NULL;
    tw_exchange_give_back(x);
}

static void on_input(tw_h2_stream *stream)
{
    tw_wake_all(&tw_exchange_of(stream)->waiters);
}

static void on_close(tw_h2_stream *stream)
{
    tw_exchange *x = tw_exchange_of(stream);
    if (!x->fiber) {
        release(x);
        return;
    }
    drop_reply(x);
    if (!stream->delivered)
        tw_fiber_cancel(x->fiber, "stream reset");
    tw_wake_all(&x->waiters);
}

static int l_next_call(lua_State *L, tw_fiber *fiber)
{
    if (fiber->calls > 0)
        return -1;
    const tw_exchange *x = TW_CONTAINER(fiber->job, tw_exchange, job);
    lua_rawgeti(L, LUA_REGISTRYINDEX, x->session->serve_ref);
    tw_object_push(L, &x->session->conn->object);
    lua_rawgeti(L, LUA_REGISTRYINDEX, x->ref);
    return 2;
}

tw_exchange *tw_exchange_run_by(const tw_fiber *fiber)
{
    return fiber->job->next_call == l_next_call ? TW_CONTAINER(fiber->job, tw_exchange, job) : NULL;
}

static void fiber_ended(tw_fiber *fiber, bool failed)
{
    (void)failed;
    tw_exchange *x = TW_CONTAINER(fiber->job, tw_exchange, job);
    tw_session *s = x->session;
    x->fiber = NULL;
    s->running--;
    if (x->wire.closed) {
        release(x);
    } else {
        if (!x->wire.out_ended)
            tw_h2_abandon(&s->wire, &x->wire, NGHTTP2_INTERNAL_ERROR);
        tw_h2_ignore_input(&s->wire, &x->wire);
        tw_wake_all(&x->waiters);
    }
    if (tw_session_is_usable(s))
        tw_session_schedule(s);
    else
        tw_stream_requeue(&s->conn->stream);
}

/* As with HTTP/1.1, a client that does not take its replies is given no more. */
static bool can_start(const tw_session *s)
{
    return !tw_list_empty(&s->waiting) && s->running < s->wire.settings.max_streams &&
           s->held <= s->conn->stream.policy->limits.max_spool && s->wire.state < TW_H2_FAILING &&
           tw_session_is_usable(s);
}

static void start_fibers(tw_session *s)
{
    while (can_start(s)) {
        tw_exchange *x = exchange_at(tw_list_shift(&s->waiting));
        tw_list_append(&s->started, &x->link);
        x->job = (tw_job){l_next_call, fiber_ended};
        x->fiber = tw_fiber_new(&x->job);
        if (!x->fiber) {
            tw_h2_abandon(&s->wire, &x->wire, NGHTTP2_REFUSED_STREAM);
            continue;
        }
        s->running++;
        x->fiber->dependent = true;
        tw_life_adopt(&s->conn->object, x->fiber);
        tw_fiber_resume(x->fiber);
    }
}

/* The connection is not stepped while its output is stuck. */
static void ask_for_step(tw_session *s)
{
    tw_stream *stream = &s->conn->stream;
    if (stream->over || stream->closing)
        return;
    s->conn->object.requeued = true;
    if (tw_output_stuck(stream))
        stream->wants_drain = true;
    else
        tw_stream_requeue(stream);
}

/* Frames are made only as the socket takes them, and input has its turn in between. */
static int l_send_frames(lua_State *L)
{
    static char piece[SEND_PIECE];
    tw_session *s = lua_touserdata(L, 1);
    tw_stream *stream = &s->conn->stream;
    for (int i = 0; i < PIECES_PER_TURN && !tw_output_stuck(stream); i++) {
        bool full;
        size_t len = tw_h2_send(&s->wire, piece, sizeof piece, &full);
        tw_conn_write_bytes(L, s->conn, (tw_slice){piece, len});
        if (!full || stream->over)
            return 0;
        tw_output_send(stream);
    }
    s->awaits_room = true;
    ask_for_step(s);
    return 0;
}

/* To take its reply, or to end a request that has been answered. */
static bool awaits_client(const tw_exchange *x)
{
    return (x->wire.unsent > 0 || x->wire.out_ended) && !x->wire.closed;
}

/* Section 8.1. Some clients lose a reply that the reset follows at once, so it comes later. */
static void check_linger(tw_session *s, tw_exchange *x, tw_time now)
{
    if (!s->input_ended && now - x->last_data < s->conn->stream.policy->limits.linger_timeout)
        return;
    if (x->wire.holds_end)
        tw_h2_release_end(&s->wire, &x->wire);
    else
        tw_h2_abandon(&s->wire, &x->wire, NGHTTP2_NO_ERROR);
}

/* A stuck socket is the connection's to time. A window that stays shut is ours. */
static void check_stall(tw_session *s, tw_exchange *x, tw_time now)
{
    const tw_limits *limits = &s->conn->stream.policy->limits;
    if (tw_h2_window(&s->wire, &x->wire) > 0)
        x->last_data = tw_h2_window(&s->wire, NULL) > 0 ? now
                       : s->last_data > x->last_data    ? s->last_data
                                                        : x->last_data;
    else if (s->conn->stream.eof)
        tw_h2_abandon(&s->wire, &x->wire, NGHTTP2_CANCEL);
    if (now - x->last_data >= s->send_timeout)
        tw_h2_abandon(&s->wire, &x->wire, NGHTTP2_CANCEL);
    else
        tw_output_queue_spill_pinned(&x->body, limits->memory_buffer, limits->max_spool);
}

static void check_deadlines(tw_session *s)
{
    tw_time now = tw_recently();
    if (now >= s->head_deadline && !s->awaits_room)
        tw_h2_fail(&s->wire, NGHTTP2_ENHANCE_YOUR_CALM, "a request's head is too slow");
    if (now >= s->head_deadline)
        s->head_deadline = TW_NEVER;
    if (now >= s->idle_deadline || now >= s->warning_deadline) {
        s->idle_deadline = s->warning_deadline = TW_NEVER;
        tw_h2_refuse_more(&s->wire);
    }
    if (now >= s->end_check)
        s->end_check = TW_NEVER;
    if (now < s->stall_check)
        return;
    s->stall_check = TW_NEVER;
    tw_list_each (link, &s->started) {
        tw_exchange *x = exchange_at(link);
        bool is_answered = x->wire.delivered || (x->wire.holds_end && x->wire.unsent == 0);
        if (awaits_client(x))
            (is_answered ? check_linger : check_stall)(s, x, now);
    }
}

static void on_timer(tw_timer *timer)
{
    tw_requeue(&TW_CONTAINER(timer, tw_session, timer)->task);
}

/* The timer is never put off, so it may find that nothing is due. */
static void set_deadlines(tw_session *s)
{
    if (s->was_asked && tw_list_empty(&s->started) && tw_list_empty(&s->waiting)) {
        s->was_asked = false;
        s->idle_deadline = from_now(s->idle_timeout);
        s->end_check = from_now(END_CHECK);
    }
    if (tw_h2_in_block(&s->wire) && s->head_deadline == TW_NEVER)
        s->head_deadline = from_now(s->head_timeout);
    for (tw_link *link = s->started.next; link != &s->started && s->stall_check == TW_NEVER;
         link = link->next)
        if (awaits_client(exchange_at(link)))
            s->stall_check = from_now(earlier(STALL_CHECK, s->send_timeout / 4 + TW_MS));

    tw_time next = earlier(earlier(earlier(s->idle_deadline, s->end_check), s->head_deadline),
                           earlier(s->warning_deadline, s->stall_check));
    if (!tw_timer_running(&s->timer) || next < s->timer.at)
        tw_timer_start(&s->timer, next, on_timer);
}

static bool is_over(const tw_session *s)
{
    return !tw_session_is_usable(s) ||
           (tw_h2_is_over(&s->wire) && (s->running == 0 || s->wire.problem));
}

static void l_accept(lua_State *L, tw_session *s)
{
    tw_push_slice(L, tw_buf_bytes(&s->wire.head.text));
    tw_exchange *x = tw_exchange_push(L, s);
    lua_pushvalue(L, -2);
    lua_setiuservalue(L, -2, 1);
    lua_pop(L, 2);
    x->refusal = s->wire.head.refusal;
    tw_list_append(&s->waiting, &x->link);
    tw_h2_accept(&s->wire, &x->wire);
    s->idle_deadline = s->head_deadline = s->end_check = TW_NEVER;
    s->was_asked = true;
}

static int l_receive(lua_State *L)
{
    tw_session *s = lua_touserdata(L, 1);
    tw_stream *stream = &s->conn->stream;
    if (tw_buf_len(&stream->in) >= LARGE_INPUT && s->wire.widened && tw_input_available(stream))
        tw_input_fill(stream, s->wire.settings.upload_window / 4);
    for (;;) {
        size_t used = tw_h2_receive(&s->wire, tw_buf_bytes(&stream->in), tw_recently());
        if (used > 0)
            tw_input_consume(stream, used);
        if (!s->wire.arrived)
            break;
        l_accept(L, s);
    }
    if (tw_h2_in_block(&s->wire))
        tw_buf_trim(&s->wire.head.text);
    else
        s->head_deadline = TW_NEVER;
    tw_buf_trim(&stream->in);
    return 0;
}

/* Whole requests are still answered. If the client has left, the GOAWAY brings its reset. */
static void note_end_of_input(tw_session *s)
{
    if (tw_h2_in_block(&s->wire))
        tw_h2_fail(&s->wire, NGHTTP2_PROTOCOL_ERROR, "the input ended inside a request's head");
    tw_h2_refuse_more(&s->wire);
    if (s->input_ended)
        return;
    s->input_ended = true;
    tw_list_each (link, &s->started)
        tw_wake_all(&exchange_at(link)->waiters);
}

static void receive(tw_session *s)
{
    s->input_due = false;
    if (!tw_try(l_receive, s))
        tw_h2_fail(&s->wire, NGHTTP2_INTERNAL_ERROR, "not enough memory");
    if (s->conn->stream.eof && !s->wire.paused)
        note_end_of_input(s);
}

static void close_session(tw_session *s)
{
    if (!s->conn || s->running > 0 || s->in_task)
        return;
    tw_list_splice(&s->started, &s->waiting);
    while (!tw_list_empty(&s->started))
        release(exchange_at(tw_list_shift(&s->started)));
    tw_h2_close(&s->wire);
    tw_timer_stop(&s->timer);
    tw_unlink(&s->task.link);
    s->conn = NULL;
    tw_unref(s->serve_ref);
    tw_unref(s->ref);
}

/* All of a request's life is in one go where it can be, while its memory is in the cache. */
static void run(tw_task *task)
{
    tw_session *s = TW_CONTAINER(task, tw_session, task);
    if (tw_session_is_usable(s)) {
        s->in_task = true;
        if (s->input_due)
            receive(s);
        check_deadlines(s);
        start_fibers(s);
        if (!s->awaits_room && tw_session_is_usable(s) && !tw_try(l_send_frames, s))
            tw_stream_fail(&s->conn->stream, -ENOMEM);
        s->in_task = false;
        set_deadlines(s);
        tw_output_flush_overdue();
    }
    if (s->file_error) {
        tw_log(tw_host, "warn", "a reply was cut off: %s", tw_error_text(s->file_error));
        s->file_error = 0;
    }
    if (s->conn->object.ended)
        close_session(s); /* Lua may have had no memory for the call that does this */
    else if (is_over(s) || s->wire.paused)
        ask_for_step(s);
    else if (can_start(s))
        tw_requeue(task);
}

static tw_session *l_check_session(lua_State *L)
{
    return luaL_checkudata(L, 1, SESSION_TYPE);
}

static int l_step_again(lua_State *L, int status, lua_KContext ctx)
{
    (void)status, (void)ctx;
    tw_session *s = lua_touserdata(L, 1);
    if (is_over(s)) {
        luaL_pushfail(L);
        lua_pushstring(L, s->wire.problem);
        return 2;
    }
    s->awaits_room = false;
    s->input_due = true;
    tw_session_schedule(s);
    /* A step that returned at the end of input would close the connection. */
    if (s->conn->stream.eof)
        return tw_wait(L, &s->conn->object.waiters, TW_NEVER, l_step_again, 0);
    lua_pushboolean(L, 1);
    return 1;
}

/* session:step() -> true | nil, [what went wrong], once it is over. May wait. */
static int l_step(lua_State *L)
{
    l_check_session(L);
    tw_check_can_wait(L, "step");
    return l_step_again(L, LUA_OK, 0);
}

/* session:go_away(): takes what the client has sent by now, and ends when that is answered */
static int l_go_away(lua_State *L)
{
    tw_session *s = l_check_session(L);
    if (s->wire.state != TW_H2_OPEN)
        return 0;
    tw_h2_warn(&s->wire);
    s->warning_deadline = tw_after(WARNING_TIME);
    tw_session_schedule(s);
    return 0;
}

/* session:close(), once its fibers have ended */
static int l_close(lua_State *L)
{
    close_session(l_check_session(L));
    return 0;
}

static uint32_t l_count_field(lua_State *L, int table, const char *name)
{
    int64_t count = tw_size_field(L, table, name);
    return count < INT32_MAX ? (uint32_t)count : INT32_MAX;
}

static tw_h2_settings l_check_settings(lua_State *L, int table)
{
    return (tw_h2_settings){
        .head = {l_count_field(L, table, "max_line"), l_count_field(L, table, "max_head"),
                 l_count_field(L, table, "max_fields"), .framed = true},
        .max_streams = l_count_field(L, table, "max_streams"),
        .upload_window = l_count_field(L, table, "upload_window"),
        .max_resets = l_count_field(L, table, "max_resets"),
        .max_idle_frames = l_count_field(L, table, "max_idle_frames"),
        .max_continuations = l_count_field(L, table, "max_continuations"),
        .on_input = on_input,
        .on_close = on_close,
        .fill = tw_exchange_fill,
    };
}

/* What the kernel has taken cannot be overtaken by another stream's reply, so keep that short. */
static void limit_kernel_backlog(int fd)
{
    tw_limit_unsent(fd, KERNEL_BACKLOG);
}

/* http2.session(conn, limits, serve) -> session. Each request is a call `serve(conn, stream)`. */
static int l_session(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    luaL_checktype(L, 2, LUA_TTABLE);
    tw_check_callable(L, 3);
    tw_h2_settings settings = l_check_settings(L, 2);
    tw_session *s = lua_newuserdatauv(L, sizeof *s, 1);
    *s = (tw_session){
        .task.event_step = run,
        .usage.release = tw_unref,
        .waiting = TW_LIST(s->waiting),
        .started = TW_LIST(s->started),
        .idle_timeout = tw_duration_field(L, 2, "idle_timeout"),
        .head_timeout = tw_duration_field(L, 2, "line_timeout"),
        .send_timeout = tw_duration_field(L, 2, "send_timeout"),
        .idle_deadline = tw_after(tw_duration_field(L, 2, "first_timeout")),
        .head_deadline = TW_NEVER,
        .warning_deadline = TW_NEVER,
        .stall_check = TW_NEVER,
        .end_check = TW_NEVER,
    };
    luaL_setmetatable(L, SESSION_TYPE);
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, 1);
    lua_pushvalue(L, 3);
    s->serve_ref = luaL_ref(L, LUA_REGISTRYINDEX);
    lua_pushvalue(L, -1);
    s->ref = luaL_ref(L, LUA_REGISTRYINDEX);
    s->conn = conn;
    tw_h2_open(&s->wire, &settings);
    limit_kernel_backlog(conn->stream.watch.fd);
    tw_session_schedule(s);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_http2(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"step", l_step}, {"go_away", l_go_away}, {"close", l_close}, {NULL, NULL}};
    static const luaL_Reg functions[] = {{"session", l_session}, {NULL, NULL}};
    tw_require_loop(L);
    luaL_newmetatable(L, SESSION_TYPE);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    luaL_newlib(L, functions);
    tw_open_exchanges(L);
    return 1;
}
