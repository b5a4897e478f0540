#include "lua/net/conn.h"

#include "lua/fiber/wait.h"
#include "stream/output.h"
#include "stream/spool.h"
#include "support/decimal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LARGE_WRITE = 16 * 1024,
    MAX_JOINED = 512,
    SMALL_FILE = 16 * 1024, /* cheaper to copy, and to send with its header, than to sendfile */
};

static const tw_time COMPLAINT_INTERVAL = 10000 * TW_MS;

/* A queued call may write even after close, since its place in the output precedes the close. */
static bool writable(const tw_conn *conn)
{
    return !conn->stream.over && (!conn->stream.shutting || tw_conn_in_call(conn));
}

static int l_push_unwritable(lua_State *L, const tw_conn *conn, const char *name)
{
    return conn->stream.closing ? tw_push_errno(L, name, -ECONNABORTED)
                                : tw_conn_push_failure(L, conn, name);
}

static bool has_room(tw_conn *conn, size_t len)
{
    return writable(conn) && tw_output_has_room(&conn->stream, len, tw_conn_in_call(conn)) &&
           writable(conn);
}

/* Small writes never give up the turn, so a broadcast is not interleaved with other fibers. */
static bool can_write(tw_conn *conn, size_t len)
{
    const tw_stream *s = &conn->stream;
    bool overflows =
        s->out && s->out->usage.memory + (int64_t)len > s->policy->limits.memory_buffer;
    if ((overflows || len >= LARGE_WRITE) && tw_fiber_over_budget(TW_LARGE_COST))
        return false;
    return has_room(conn, len);
}

bool tw_conn_begin_write(lua_State *L, tw_conn *conn, const char *name, size_t len)
{
    tw_check_can_wait(L, name);
    if (!can_write(conn, len ? len : 1)) /* to the queue, 0 stands for a file or a call */
        return false;
    tw_conn_note_reply(conn);
    return true;
}

static int l_await_progress(lua_State *L, tw_conn *conn, lua_CFunction retry)
{
    conn->stream.wants_drain = true;
    return tw_wait(L, &conn->object.waiters, TW_NEVER, tw_start_over, (lua_KContext)retry);
}

int tw_conn_await_room(lua_State *L, tw_conn *conn, lua_CFunction writer)
{
    const char *name = tw_current->wait_name;
    if (!writable(conn))
        return l_push_unwritable(L, conn, name);
    if (tw_fiber_over_budget(0))
        return tw_pace(L, name, writer);
    if (tw_output_behind_own_call(&conn->stream, tw_conn_in_call(conn)))
        return luaL_error(L,
                          "%s: the output quota is full behind a call that cannot start until this "
                          "one returns (queue the next call last)",
                          name);
    return l_await_progress(L, conn, writer);
}

/* A failed spool loses nothing: writers wait for their peers instead. So it is only a warning. */
static void l_report_spool_failure(lua_State *L)
{
    static tw_time next_complaint;
    int error = tw_spool_take_error();
    if (!error || tw_recently() < next_complaint)
        return;
    next_complaint = tw_recently() + COMPLAINT_INTERVAL;
    tw_log(L, "warn", "cannot write to the spool: %s (writers wait for slow clients meanwhile)",
           tw_error_text(error));
}

/* Queues the end of the string on top of the stack by reference, and pops it. */
static void l_pin(lua_State *L, tw_conn *conn, tw_slice rest)
{
    tw_chunk chunk = {.kind = TW_PINNED, .pinned = rest.data, .end = (int64_t)rest.len};
    chunk.token = luaL_ref(L, LUA_REGISTRYINDEX);
    tw_output_add(&conn->stream, chunk, tw_conn_in_call(conn));
    l_report_spool_failure(L);
}

void tw_conn_write_string(lua_State *L, tw_conn *conn, int index)
{
    tw_slice bytes;
    bytes.data = lua_tolstring(L, index, &bytes.len);
    if (bytes.len > 0)
        tw_output_write(&conn->stream, &bytes, tw_conn_in_call(conn));
    if (bytes.len > 0) {
        lua_pushvalue(L, index);
        l_pin(L, conn, bytes);
    }
}

void tw_conn_write_bytes(lua_State *L, tw_conn *conn, tw_slice bytes)
{
    if (bytes.len > 0)
        tw_output_write(&conn->stream, &bytes, tw_conn_in_call(conn));
    if (bytes.len > 0)
        l_pin(L, conn, (tw_slice){lua_pushlstring(L, bytes.data, bytes.len), bytes.len});
}

static int l_push_outcome(lua_State *L, const tw_conn *conn, const char *name)
{
    if (conn->stream.error)
        return tw_conn_push_failure(L, conn, name);
    lua_pushboolean(L, 1);
    return 1;
}

int tw_conn_end_write(lua_State *L, tw_conn *conn)
{
    return l_push_outcome(L, conn, tw_current->wait_name);
}

void tw_conn_guard_end(tw_conn *conn)
{
    tw_stream_guard_end(&conn->stream);
}

/* The arguments of a write. Short ones are joined, since queueing a piece costs more than a copy.
 */
typedef struct pieces {
    size_t total;   /* a call counts as 0, and nothing at all as 1 */
    int next, last; /* the arguments that have been neither joined nor queued */
    size_t len;
    char joined[MAX_JOINED];
} pieces;

/* An argument as text. An integer goes into `digits`, since Lua would make a string of it. */
static inline tw_slice l_check_piece(lua_State *L, int arg, char digits[static TW_DECIMAL_SIZE])
{
    if (lua_isinteger(L, arg))
        return (tw_slice){digits, tw_decimal_from_integer(digits, lua_tointeger(L, arg))};
    tw_slice piece;
    piece.data = lua_tolstring(L, arg, &piece.len);
    if (!piece.data)
        luaL_typeerror(L, arg, "string");
    return piece;
}

static inline bool join(pieces *p, tw_slice piece)
{
    if (piece.len > sizeof p->joined - p->len)
        return false;
    memcpy(p->joined + p->len, piece.data, piece.len);
    p->len += piece.len;
    return true;
}

/* Checks every argument before any is queued, and joins as many of the first as fit. */
static inline void l_gather(lua_State *L, pieces *p)
{
    p->total = p->len = 0;
    p->next = 2, p->last = lua_gettop(L);
    if (p->last == 2 && lua_isfunction(L, 2))
        return;
    char digits[TW_DECIMAL_SIZE];
    for (int arg = 2; arg <= p->last; arg++) {
        tw_slice piece = l_check_piece(L, arg, digits);
        p->total += piece.len;
        p->next += p->next == arg && join(p, piece);
    }
    p->total += p->total == 0;
}

static int l_queue_pieces(lua_State *L, tw_conn *conn, pieces *p, const char *name)
{
    tw_conn_note_reply(conn);
    if (p->total == 0) {
        tw_chunk chunk = {.kind = TW_CALL, .token = luaL_ref(L, LUA_REGISTRYINDEX)};
        tw_output_add(&conn->stream, chunk, tw_conn_in_call(conn));
        return l_push_outcome(L, conn, name);
    }
    for (char digits[TW_DECIMAL_SIZE]; p->next <= p->last; p->next++) {
        if (join(p, l_check_piece(L, p->next, digits)))
            continue;
        tw_conn_write_bytes(L, conn, (tw_slice){p->joined, p->len});
        tw_conn_write_string(L, conn, p->next);
        p->len = 0;
    }
    tw_conn_write_bytes(L, conn, (tw_slice){p->joined, p->len});
    return l_push_outcome(L, conn, name);
}

/* conn:write(...) and conn:write(fn) -> true | nil, message, code. May wait. */
static int l_write(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    pieces p;
    l_gather(L, &p);
    tw_check_can_wait(L, "write");
    if (!can_write(conn, p.total))
        return tw_conn_await_room(L, conn, l_write);
    return l_queue_pieces(L, conn, &p, "write");
}

static int l_push_no_room(lua_State *L, const tw_conn *conn)
{
    if (writable(conn))
        return tw_push_failure(L, "try_write", "the output quota is full", "full");
    return l_push_unwritable(L, conn, "try_write");
}

/* conn:try_write(...) -> true | nil, message, code */
static int l_try_write(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    pieces p;
    l_gather(L, &p);
    if (!has_room(conn, p.total))
        return l_push_no_room(L, conn);
    return l_queue_pieces(L, conn, &p, "try_write");
}

int tw_conn_try_write(lua_State *L, tw_conn *conn, tw_slice bytes, int index)
{
    size_t len = bytes.len + (index ? tw_to_slice(L, index).len : 0);
    if (!has_room(conn, len ? len : 1))
        return l_push_no_room(L, conn);
    tw_conn_note_reply(conn);
    tw_conn_write_bytes(L, conn, bytes);
    if (index)
        tw_conn_write_string(L, conn, index);
    return l_push_outcome(L, conn, "try_write");
}

/* conn:probe(start): sends one more byte of what the next write starts with, which then omits it */
static int l_probe(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    size_t len, ahead = conn->stream.ahead;
    const char *start = luaL_checklstring(L, 2, &len);
    if (ahead < len && ahead < TW_MAX_AHEAD && has_room(conn, 1)) {
        conn->stream.ahead = 0;
        tw_conn_write_bytes(L, conn, (tw_slice){start + ahead, 1});
        conn->stream.ahead = ahead + 1;
    }
    return 0;
}

int tw_open_file(lua_State *L, int arg)
{
    luaL_Stream *file = luaL_testudata(L, arg, LUA_FILEHANDLE);
    luaL_argcheck(L, !file || file->closef, arg, "the file is closed");
    if (file)
        fflush(file->f);
    /* O_NONBLOCK, or opening a FIFO would stop the loop. */
    int fd = file ? fcntl(fileno(file->f), F_DUPFD_CLOEXEC, 0)
                  : open(tw_check_text(L, arg), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return fd < 0 ? -errno : fd;
}

static void l_queue_range(lua_State *L, tw_conn *conn, int fd, int64_t offset, int64_t length)
{
    static char small[SMALL_FILE];
    if (length <= SMALL_FILE &&
        tw_output_has_room(&conn->stream, SMALL_FILE, tw_conn_in_call(conn)) &&
        pread(fd, small, (size_t)length, offset) == length) {
        close(fd);
        tw_conn_write_bytes(L, conn, (tw_slice){small, (size_t)length});
    } else if (length == 0) {
        close(fd);
    } else {
        tw_chunk chunk = {.kind = TW_FILE, .fd = fd, .offset = offset, .end = offset + length};
        tw_output_add(&conn->stream, chunk, tw_conn_in_call(conn));
    }
}

/* conn:write_file(path | file, [offset, length]) -> true | nil, message, code. May wait. */
static int l_write_file(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    lua_Integer offset = luaL_optinteger(L, 3, 0), length = luaL_optinteger(L, 4, 0);
    luaL_argcheck(L, offset >= 0, 3, "cannot be negative");
    luaL_argcheck(L, length >= 0, 4, "cannot be negative");
    tw_check_can_wait(L, "write_file");
    if (tw_fiber_over_budget(TW_LARGE_COST) || !has_room(conn, 0))
        return tw_conn_await_room(L, conn, l_write_file);

    int fd = tw_open_file(L, 2);
    const char *name = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "write_file";
    if (fd < 0)
        return tw_push_errno(L, name, fd);
    struct stat file;
    bool regular = fstat(fd, &file) == 0 && S_ISREG(file.st_mode);
    if (!regular || offset > file.st_size || length > file.st_size - offset) {
        close(fd);
        return regular ? tw_push_failure(L, name, "the range is past its end", "bad_range")
                       : tw_push_failure(L, name, "not a regular file", "not_a_file");
    }
    tw_conn_note_reply(conn);
    l_queue_range(L, conn, fd, offset, lua_isnoneornil(L, 4) ? file.st_size - offset : length);
    return l_push_outcome(L, conn, "write_file");
}

static int l_flush_step(lua_State *L)
{
    tw_conn *conn = lua_touserdata(L, 1);
    tw_stream *s = &conn->stream;
    tw_output_send(s);
    bool flushed =
        tw_conn_in_call(conn) ? tw_output_call_caught_up(s) : tw_output_flushed(s, false);
    if (!s->error && !flushed)
        return l_await_progress(L, conn, l_flush_step);
    return l_push_outcome(L, conn, "flush");
}

/* conn:flush() -> true | nil, message, code. May wait. */
static int l_flush(lua_State *L)
{
    tw_conn_check(L, 1);
    tw_check_can_wait(L, "flush");
    return tw_turn_is_over() ? tw_pace(L, "flush", l_flush_step) : l_flush_step(L);
}

/* conn:unsent() -> bytes */
static int l_unsent(lua_State *L)
{
    lua_pushinteger(L, tw_output_unsent(&tw_conn_check(L, 1)->stream));
    return 1;
}

void tw_open_conn_writes(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"write", l_write}, {"try_write", l_try_write}, {"write_file", l_write_file},
        {"flush", l_flush}, {"unsent", l_unsent},       {"probe", l_probe},
        {NULL, NULL},
    };
    luaL_setfuncs(L, methods, 0);
}
