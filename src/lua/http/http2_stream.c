/* A stream's methods are named after a connection's, so that one piece of Lua writes to either. */
#include "lua/http/http2.h"

#include "lua/fiber/wait.h"
#include "platform/libc.h"
#include "stream/output.h"

#include <errno.h>
#include <unistd.h>

#define STREAM_TYPE "tw.Http2Stream"

enum {
    COPIED = 4 * 1024, /* smaller pieces are gathered, and larger ones sent from where they are */
    MIN_REPLIES = 4,   /* however large, this many may be under way */
    MAX_SPARE = 128,
};

/* They are large for garbage, so those that no app has seen are used again. */
static tw_exchange *spare[MAX_SPARE];
static size_t spare_count;

tw_exchange *tw_exchange_push(lua_State *L, tw_session *session)
{
    tw_exchange *x;
    int ref;
    if (spare_count > 0) {
        x = spare[--spare_count];
        lua_rawgeti(L, LUA_REGISTRYINDEX, ref = x->ref);
    } else {
        x = lua_newuserdatauv(L, sizeof *x, 1);
        *x = (tw_exchange){0};
        luaL_setmetatable(L, STREAM_TYPE);
        lua_pushvalue(L, -1);
        ref = luaL_ref(L, LUA_REGISTRYINDEX);
    }
    *x = (tw_exchange){.ref = ref, .session = session};
    tw_output_queue_init(&x->body, &session->usage);
    return x;
}

void tw_exchange_give_back(tw_exchange *x)
{
    if (x->has_reader || spare_count == MAX_SPARE)
        tw_unref(x->ref);
    else
        spare[spare_count++] = x;
}

static tw_exchange *l_check_exchange(lua_State *L)
{
    tw_exchange *own = tw_current ? tw_exchange_run_by(tw_current) : NULL;
    return own && own == lua_touserdata(L, 1) ? own : luaL_checkudata(L, 1, STREAM_TYPE);
}

static bool is_open(const tw_exchange *x)
{
    return x->fiber && !x->wire.closed && !x->wire.abandoned && tw_session_is_usable(x->session);
}

static bool takes_body(const tw_exchange *x)
{
    return is_open(x) && x->replied && !x->wire.out_ended;
}

static int l_push_closed(lua_State *L, const char *name)
{
    return tw_push_failure(L, name, "the stream is closed", "closed");
}

static int l_push_true(lua_State *L)
{
    lua_pushboolean(L, 1);
    return 1;
}

/* Returns how much it has copied, or a negative errno. A file may have shrunk. */
static ssize_t copy_front(const tw_output_queue *body, char *out, size_t most)
{
    const tw_chunk *first = tw_output_queue_first(body);
    if (first && (first->kind == TW_FILE || first->kind == TW_SPOOL)) {
        size_t left = (size_t)(first->end - first->offset);
        ssize_t got = pread(first->fd, out, left < most ? left : most, first->offset);
        return got > 0 ? got : got < 0 ? -errno : -ENODATA;
    }
    bool more;
    tw_slice front = tw_output_queue_front(body, &more);
    size_t len = front.len < most ? front.len : most;
    memcpy(out, front.data, len);
    return (ssize_t)len;
}

bool tw_exchange_fill(tw_h2_stream *stream, char *out, size_t len)
{
    tw_exchange *x = tw_exchange_of(stream);
    for (size_t done = 0; done < len;) {
        ssize_t got = copy_front(&x->body, out + done, len - done);
        if (got < 0) {
            x->session->file_error = (int)got;
            return false;
        }
        tw_output_queue_consume(&x->body, (size_t)got);
        done += (size_t)got;
    }
    x->last_data = x->session->last_data = tw_recently();
    if (stream->unsent == 0 && x->waiters.first)
        tw_wake_all(&x->waiters);
    return true;
}

/* `rc` is what came of queueing `len` bytes. */
static void offer(tw_exchange *x, int rc, int64_t len, bool last)
{
    if (x->wire.unsent == 0)
        x->last_data = tw_recently();
    if (rc < 0)
        tw_h2_abandon(&x->session->wire, &x->wire, NGHTTP2_INTERNAL_ERROR);
    else
        tw_h2_offer(&x->session->wire, &x->wire, len, last);
    tw_session_schedule(x->session);
}

static void l_offer_string(lua_State *L, tw_exchange *x, int index, bool whole)
{
    tw_slice bytes = tw_check_slice(L, index);
    int rc = 0;
    if (whole && bytes.len < COPIED) {
        lua_pushvalue(L, index);
        lua_setiuservalue(L, 1, 1);
        x->body.lent = bytes;
    } else if (bytes.len >= COPIED) {
        tw_chunk chunk = {.kind = TW_PINNED, .pinned = bytes.data, .end = (int64_t)bytes.len};
        lua_pushvalue(L, index);
        chunk.token = luaL_ref(L, LUA_REGISTRYINDEX);
        rc = tw_output_queue_add(&x->body, chunk);
    } else if (bytes.len > 0) {
        rc = tw_output_queue_append(&x->body, bytes);
    }
    offer(x, rc, (int64_t)bytes.len, whole);
}

static void hold(tw_exchange *x, int64_t len)
{
    int64_t most = x->session->conn->stream.policy->limits.max_spool / MIN_REPLIES;
    x->held = len < most ? len : most;
    x->session->held += x->held;
}

/* stream:request(conn) -> as http.read_request, but the length is -1 if it was not announced */
static int l_request(lua_State *L)
{
    tw_exchange *x = l_check_exchange(L);
    luaL_argcheck(L, x->session && !x->replied, 1, "the request is over");
    lua_settop(L, 2);
    lua_getiuservalue(L, 1, 1);
    tw_http_request request;
    int status = x->refusal ? x->refusal
                            : tw_http_parse_request(tw_check_slice(L, -1),
                                                    &x->session->wire.settings.head, &request);
    if (status)
        return tw_push_refusal(L, status);
    x->body_is_due = request.length > 0 && !request.expects_continue;
    if (request.length <= 0 && (!x->wire.in_ended || x->wire.in.block))
        request.length = TW_HTTP_CHUNKED;
    x->has_reader = request.length > 0 || request.length == TW_HTTP_CHUNKED;
    return tw_push_request(L, &request, tw_check_slice(L, -1), lua_gettop(L), 2);
}

/* stream["tw.respond"](stream, flags, status, headers, body): as http.write_response */
static int l_write_response(lua_State *L)
{
    tw_exchange *x = l_check_exchange(L);
    lua_settop(L, TW_REPLY_BODY);
    tw_check_can_wait(L, "write_response");
    tw_reply reply = tw_make_reply(L);
    if (!is_open(x) || x->replied)
        return l_push_closed(L, "write_response");

    bool has_body = !(reply.flags & TW_HTTP_HEAD_ONLY) && !(reply.has_body && reply.length == 0);
    x->replied = true;
    /* After a success a client sends on, and curl 8 fails if its last byte closes the stream. */
    x->wire.holds_end = reply.status < 300 && x->body_is_due && !x->wire.in_ended;
    tw_h2_reply(&x->session->wire, &x->wire, reply.head, has_body);
    x->last_data = tw_recently();
    if (has_body && reply.has_body) {
        l_offer_string(L, x, TW_REPLY_BODY, true);
        hold(x, reply.length);
    }
    tw_session_schedule(x->session);
    reply.flags &= ~TW_HTTP_CHUNKS;
    return tw_push_reply_outcome(L, &reply);
}

/* stream:write(piece) -> true | nil, message, code */
static int l_write(lua_State *L)
{
    tw_exchange *x = l_check_exchange(L);
    luaL_checkstring(L, 2);
    tw_check_can_wait(L, "write");
    if (!takes_body(x))
        return l_push_closed(L, "write");
    l_offer_string(L, x, 2, false);
    return l_push_true(L);
}

/* stream:write_file(file, offset, length) -> true | nil, message, code */
static int l_write_file(lua_State *L)
{
    tw_exchange *x = l_check_exchange(L);
    lua_Integer offset = luaL_checkinteger(L, 3), length = luaL_checkinteger(L, 4);
    luaL_argcheck(L, offset >= 0 && offset < INT64_MAX / 4, 3, "out of range");
    luaL_argcheck(L, length >= 0 && length < INT64_MAX / 4 - x->wire.unsent, 4, "out of range");
    if (!takes_body(x))
        return l_push_closed(L, "write_file");
    if (length == 0)
        return l_push_true(L);
    int fd = tw_open_file(L, 2);
    if (fd < 0)
        return tw_push_errno(L, "write_file", fd);
    tw_chunk chunk = {.kind = TW_FILE, .fd = fd, .offset = offset, .end = offset + length};
    offer(x, tw_output_queue_add(&x->body, chunk), length, false);
    return l_push_true(L);
}

/* stream:finish(): what has been written is the whole reply. Without this, it ends in a reset. */
static int l_finish(lua_State *L)
{
    tw_exchange *x = l_check_exchange(L);
    if (takes_body(x))
        offer(x, 0, 0, true);
    return 0;
}

static int l_flush_step(lua_State *L, int status, lua_KContext ctx)
{
    (void)status, (void)ctx;
    tw_exchange *x = lua_touserdata(L, 1);
    if (!is_open(x))
        return l_push_closed(L, "flush");
    return x->wire.unsent > 0 ? tw_wait(L, &x->waiters, TW_NEVER, l_flush_step, 0) : l_push_true(L);
}

/* stream:flush() -> true | nil, message, code. Waits for the client's window. */
static int l_flush(lua_State *L)
{
    l_check_exchange(L);
    tw_check_can_wait(L, "flush");
    return l_flush_step(L, LUA_OK, 0);
}

/* stream:unsent() -> bytes */
static int l_unsent(lua_State *L)
{
    lua_pushinteger(L, l_check_exchange(L)->wire.unsent);
    return 1;
}

/* stream:is_closed() -> boolean */
static int l_is_closed(lua_State *L)
{
    lua_pushboolean(L, !is_open(l_check_exchange(L)));
    return 1;
}

/* stream:abort(), stream:close() */
static int l_abort(lua_State *L)
{
    tw_exchange *x = l_check_exchange(L);
    if (is_open(x))
        offer(x, -ECONNABORTED, 0, false);
    return 0;
}

/* stream:invite(): sends 100 Continue */
static int l_invite(lua_State *L)
{
    tw_exchange *x = l_check_exchange(L);
    if (is_open(x) && !x->replied) {
        tw_h2_invite(&x->session->wire, &x->wire);
        tw_session_schedule(x->session);
    }
    return 0;
}

/* stream:unread() -> bytes */
static int l_unread(lua_State *L)
{
    lua_pushinteger(L, (lua_Integer)tw_buf_len(&l_check_exchange(L)->wire.in));
    return 1;
}

static int l_await_input_step(lua_State *L, int status, lua_KContext ctx)
{
    (void)status, (void)ctx;
    tw_exchange *x = lua_touserdata(L, 1);
    if (!is_open(x))
        return l_push_closed(L, "read");
    if (x->wire.in.block || x->wire.in_ended)
        return l_unread(L);
    if (x->session->input_ended)
        return tw_push_failure(L, "read", "end of input", "eof");
    return tw_wait(L, &x->waiters, TW_NEVER, l_await_input_step, 0);
}

/* stream:await_input() -> unread bytes, 0 only at the end | nil, message, code. May wait. */
static int l_await_input(lua_State *L)
{
    l_check_exchange(L);
    tw_check_can_wait(L, "read");
    return l_await_input_step(L, LUA_OK, 0);
}

/* stream:read(n) -> `n` of the unread bytes | nil, message, code */
static int l_read(lua_State *L)
{
    tw_exchange *x = l_check_exchange(L);
    size_t len = (size_t)luaL_checkinteger(L, 2);
    if (!is_open(x) || len == 0 || len > tw_buf_len(&x->wire.in))
        return l_push_closed(L, "read");
    lua_pushlstring(L, tw_buf_bytes(&x->wire.in).data, len);
    tw_h2_take(&x->session->wire, &x->wire, len);
    tw_session_schedule(x->session);
    return 1;
}

void tw_open_exchanges(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"invite", l_invite},
        {"await_input", l_await_input},
        {"unread", l_unread},
        {"read", l_read},
        {"tw.respond", l_write_response},
        {"write", l_write},
        {"write_file", l_write_file},
        {"flush", l_flush},
        {"unsent", l_unsent},
        {"finish", l_finish},
        {"is_closed", l_is_closed},
        {"close", l_abort},
        {"abort", l_abort},
        {NULL, NULL},
    };
    luaL_newmetatable(L, STREAM_TYPE);
    luaL_newlib(L, methods);
    lua_pushnil(L);
    tw_push_request_maker(L, l_request);
    lua_setfield(L, -2, "request");
    lua_setfield(L, -2, "__index");
    lua_pop(L, 1);
}
