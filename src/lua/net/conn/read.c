#include "lua/net/conn.h"

#include "lua/fiber/scope.h"
#include "lua/fiber/wait.h"
#include "stream/input.h"

#include <errno.h>
#include <string.h>

enum { LARGE_READ = 16 * 1024, MAX_FUTILE_READS = 1000 };

_Static_assert((int)TW_MAX_INPUT == (int)TW_BUF_MAX, "the public header states this limit");

typedef struct read_state {
    const tw_scanner *scanner;
    size_t seen;
    tw_time since; /* when it first waited in the middle of a request, or TW_NEVER */
} read_state;

static int l_read_continued(lua_State *L, int status, lua_KContext ctx);
static int l_scan_exactly(lua_State *L, tw_scan *scan);

static const tw_scanner exactly = {"read", l_scan_exactly, true};

tw_conn *tw_conn_check(lua_State *L, int arg)
{
    return tw_object_check(L, arg, TW_CONNECTION);
}

/* The state crosses a wait on the Lua stack, above whatever the scanner has left there. */
static void l_save(lua_State *L, const read_state *state)
{
    lua_pushlightuserdata(L, (void *)state->scanner);
    lua_pushinteger(L, (lua_Integer)state->seen);
    lua_pushinteger(L, state->since);
}

static read_state l_restore(lua_State *L)
{
    read_state state = {lua_touserdata(L, -3), (size_t)lua_tointeger(L, -2), lua_tointeger(L, -1)};
    lua_pop(L, 3);
    return state;
}

/* A read past the end never waits, so a loop that ignores its failure would spin for ever. */
static void l_count_futile_read(lua_State *L, const char *name)
{
    if (tw_current->futile_reads == MAX_FUTILE_READS)
        luaL_error(L, "%s: the input has ended, but the loop goes on (leave it on nil)", name);
    tw_current->futile_reads++;
}

static int l_push_end(lua_State *L, tw_conn *conn, const char *name)
{
    tw_stream *s = &conn->stream;
    if (!s->eof)
        return tw_conn_push_failure(L, conn, name);
    if (!conn->object.saw_eof)
        tw_current->futile_reads = 0;
    l_count_futile_read(L, name);
    conn->object.saw_eof = true;
    s->fresh = false;
    if (!s->over)
        tw_stream_requeue(s);
    if (s->truncated)
        return tw_push_failure(L, name, "the peer left without closing TLS", "truncated");
    return tw_push_failure(L, name, "end of input", "eof");
}

/* A binary request is often taken in several read(n), and a client can stall between two. */
static bool continues_request(const tw_conn *conn, const read_state *state)
{
    return state->scanner == &exactly && conn->object.mid_request &&
           tw_conn_policy_of(conn)->mode == TW_STEPPED && tw_conn_stepper(conn) == tw_current;
}

static bool is_in_timed_scope(void)
{
    const tw_scope *scope = tw_current->scope;
    while (scope && scope->deadline == TW_NEVER)
        scope = scope->outer;
    return scope;
}

/* A caller that times its read(n), as HTTP does a body's, knows better how long that may take. */
static tw_time deadline_of(tw_conn *conn, read_state *state)
{
    tw_stream *s = &conn->stream;
    if (!state->scanner->has_deadline || s->over ||
        (state->scanner == &exactly && is_in_timed_scope()))
        return TW_NEVER;
    tw_time deadline = tw_input_read_deadline(s);
    if (!continues_request(conn, state))
        return deadline;
    if (state->since == TW_NEVER)
        state->since = tw_now();
    tw_time timeout = tw_stream_timeout(s, TW_READ_TIMEOUT);
    if (!s->in.block && timeout != TW_NEVER)
        deadline = state->since + timeout;
    tw_time first = conn->object.first_is_over ? TW_NEVER : tw_stream_first_deadline(s);
    return first < deadline ? first : deadline;
}

static int l_await_input(lua_State *L, tw_conn *conn, read_state *state)
{
    tw_stream *s = &conn->stream;
    tw_time deadline = deadline_of(conn, state);
    if (tw_recently() >= deadline) {
        tw_stream_fail(s, -ETIMEDOUT);
        return tw_conn_push_failure(L, conn, state->scanner->name);
    }
    l_save(L, state);
    tw_current->reading = true;
    return tw_wait(L, &conn->object.waiters, deadline, l_read_continued, 0);
}

static void l_consume(lua_State *L, const tw_scanner *scanner, const tw_scan *scan)
{
    tw_conn *conn = scan->conn;
    if (scan->used > scan->in.len)
        luaL_error(L, "%s: its scanner has used more input than there is", scanner->name);
    tw_input_consume(&conn->stream, scan->used);
    conn->object.mid_request = true;
    conn->object.first_is_over |= scanner != &exactly;
}

static int l_read(lua_State *L, tw_conn *conn, read_state state)
{
    tw_stream *s = &conn->stream;
    const char *name = state.scanner->name;
    if (conn->object.waiters.first)
        tw_object_check_no_reader(L, &conn->object, name);

    for (;;) {
        if (s->closing) {
            l_count_futile_read(L, name);
            return tw_push_errno(L, name, -ECONNABORTED);
        }
        if (s->over && (s->resets || !s->policy->keeps_input))
            return tw_conn_push_failure(L, conn, name);
        tw_scan scan = {.conn = conn, .in = tw_buf_bytes(&s->in), .seen = state.seen};
        if (scan.seen > scan.in.len) /* another fiber has read in the meantime */
            scan.seen = 0;
        int results = state.scanner->scan(L, &scan);
        if (results != TW_NEED_MORE) {
            tw_current->futile_reads = 0;
            if (scan.used)
                l_consume(L, state.scanner, &scan);
            tw_fiber_over_budget(scan.used >= LARGE_READ ? TW_LARGE_COST : 0);
            return results;
        }
        luaL_checkstack(L, LUA_MINSTACK, name); /* the scanner may have filled the stack */
        /* The stream may be gone by now: a reset can be found while its last input is read. */
        if (s->eof || tw_stream_gone(s))
            return l_push_end(L, conn, name);

        state.seen = scan.seen;
        if (s->handshaking || !tw_input_available(s))
            break;
        if (tw_fiber_over_budget(TW_LARGE_COST)) {
            l_save(L, &state);
            return tw_yield(L, l_read_continued, 0);
        }
        tw_input_fill(s, scan.need > scan.in.len + LARGE_READ ? scan.need - scan.in.len : 0);
    }
    return l_await_input(L, conn, &state);
}

static int l_read_continued(lua_State *L, int status, lua_KContext ctx)
{
    (void)status, (void)ctx;
    tw_conn *conn = lua_touserdata(L, 1);
    return l_read(L, conn, l_restore(L));
}

int tw_conn_scan(lua_State *L, const tw_scanner *scanner)
{
    tw_conn *conn = tw_conn_check(L, 1);
    read_state state = {scanner, 0, TW_NEVER};
    tw_check_can_wait(L, scanner->name);
    tw_conn_end_reply(conn);
    if (!tw_fiber_over_budget(1))
        return l_read(L, conn, state);
    l_save(L, &state);
    return tw_yield(L, l_read_continued, 0);
}

int tw_conn_try_scan(lua_State *L, const tw_scanner *scanner)
{
    tw_conn *conn = tw_conn_check(L, 1);
    tw_stream *s = &conn->stream;
    if (s->over || s->closing)
        return 0;
    tw_conn_end_reply(conn);
    tw_scan scan = {.conn = conn, .in = tw_buf_bytes(&s->in)};
    int results = scanner->scan(L, &scan);
    if (results == TW_NEED_MORE)
        return 0;
    if (scan.used)
        l_consume(L, scanner, &scan);
    return results;
}

/* Leaves the size at index 2, for the scanner. */
static void l_check_size(lua_State *L, lua_Integer fallback, lua_Integer least)
{
    lua_Integer size = fallback < 0 ? luaL_checkinteger(L, 2) : luaL_optinteger(L, 2, fallback);
    luaL_argcheck(L, size >= least, 2, "size is too small");
    lua_settop(L, 1);
    lua_pushinteger(L, size);
}

static int64_t max_line_of(const tw_conn *conn)
{
    return conn->stream.policy->limits.max_line;
}

static int l_scan_line(lua_State *L, tw_scan *scan)
{
    size_t max = (size_t)(lua_gettop(L) > 1 ? lua_tointeger(L, 2) : max_line_of(scan->conn));
    const char *start = scan->in.data;
    const char *end = memchr(start + scan->seen, '\n', scan->in.len - scan->seen);
    size_t len = end ? (size_t)(end - start) : scan->in.len;
    len -= len > 0 && start[len - 1] == '\r';
    if (len > max) {
        tw_input_skip_line(&scan->conn->stream);
        return tw_push_failure(L, "read_line", "line too long", "too_long");
    }
    scan->seen = scan->in.len;
    if (!end)
        return TW_NEED_MORE;
    scan->used = (size_t)(end - start) + 1;
    lua_pushlstring(L, start, len);
    return 1;
}

/* conn:read_line([max]) -> line | nil, message, code. May wait. */
static int l_read_line(lua_State *L)
{
    static const tw_scanner scanner = {"read_line", l_scan_line, true};
    if (lua_gettop(L) > 1)
        l_check_size(L, max_line_of(tw_conn_check(L, 1)), 0);
    return tw_conn_scan(L, &scanner);
}

static int l_scan_exactly(lua_State *L, tw_scan *scan)
{
    scan->need = (size_t)lua_tointeger(L, 2);
    if (scan->in.len < scan->need)
        return TW_NEED_MORE;
    scan->used = scan->need;
    lua_pushlstring(L, scan->in.data, scan->used);
    return 1;
}

/* conn:read(n) -> bytes | nil, message, code. May wait. */
static int l_read_exactly(lua_State *L)
{
    tw_conn_check(L, 1);
    l_check_size(L, -1, 0);
    if (lua_tointeger(L, 2) > TW_BUF_MAX)
        return tw_push_failure(L, "read", "more than 1 GiB at once", "too_long");
    return tw_conn_scan(L, &exactly);
}

static int l_scan_peek(lua_State *L, tw_scan *scan)
{
    size_t max = (size_t)lua_tointeger(L, 2);
    scan->need = max < 4 * (size_t)LARGE_READ ? max : 4 * (size_t)LARGE_READ;
    if (scan->in.len == 0)
        return TW_NEED_MORE;
    lua_pushlstring(L, scan->in.data, scan->in.len < max ? scan->in.len : max);
    return 1;
}

static int l_scan_some(lua_State *L, tw_scan *scan)
{
    int results = l_scan_peek(L, scan);
    if (results != TW_NEED_MORE)
        scan->used = lua_rawlen(L, -1);
    return results;
}

/* conn:read_some([max]) -> bytes | nil, message, code. May wait. */
static int l_read_some(lua_State *L)
{
    static const tw_scanner scanner = {"read_some", l_scan_some, false};
    l_check_size(L, TW_BUF_MAX, 1);
    return tw_conn_scan(L, &scanner);
}

/* conn:peek([max]) -> bytes | nil, message, code. May wait. */
static int l_peek(lua_State *L)
{
    static const tw_scanner scanner = {"peek", l_scan_peek, false};
    l_check_size(L, TW_BUF_MAX, 1);
    return tw_conn_scan(L, &scanner);
}

/* conn:unread() -> how many bytes a read can have without waiting */
static int l_unread(lua_State *L)
{
    lua_pushinteger(L, (lua_Integer)tw_buf_len(&tw_conn_check(L, 1)->stream.in));
    return 1;
}

/* conn:is_quiet() -> whether it is open in both directions, with nothing unread or unsent */
static int l_is_quiet(lua_State *L)
{
    const tw_stream *s = &tw_conn_check(L, 1)->stream;
    lua_pushboolean(L, !s->over && !s->shutting && !s->eof && !s->in.block && !s->out);
    return 1;
}

/* conn:is_half_closed() -> whether the peer is known to have stopped sending */
static int l_is_half_closed(lua_State *L)
{
    const tw_stream *s = &tw_conn_check(L, 1)->stream;
    lua_pushboolean(L, s->eof || s->watch.ready & TW_HANGUP);
    return 1;
}

/* conn:in_own_fiber() -> whether the running fiber is its step, a queued call or one it spawned */
static int l_in_own_fiber(lua_State *L)
{
    const tw_conn *conn = tw_conn_check(L, 1);
    lua_pushboolean(L, tw_current && tw_current->owner == &conn->object);
    return 1;
}

void tw_open_conn_reads(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"read_line", l_read_line},
        {"read", l_read_exactly},
        {"read_some", l_read_some},
        {"peek", l_peek},
        {"unread", l_unread},
        {"is_quiet", l_is_quiet},
        {"is_half_closed", l_is_half_closed},
        {"in_own_fiber", l_in_own_fiber},
        {NULL, NULL},
    };
    luaL_setfuncs(L, methods, 0);
}
