/* tidewheel.core.postgres: libpq's non-blocking calls, in pipeline mode. Lua does the waiting. */
#include "lua/db/postgres.h"

#include "lua/db/number_text.h"
#include "lua/runtime/module.h"
#include "support/utf8.h"

#include <libpq-fe.h>
#include <limits.h>
#include <math.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define PGCONN_TYPE "tidewheel.postgres"

enum { MAX_OPTIONS = 128, USUAL_PARAMETERS = 16 };

static void drop_result(pgconn *l)
{
    PQclear(l->result);
    PQfreemem(l->bytes);
    l->result = NULL;
    l->bytes = NULL;
}

static int l_release(lua_State *L)
{
    pgconn *l = luaL_checkudata(L, 1, PGCONN_TYPE);
    drop_result(l);
    PQconninfoFree(l->options);
    PQfinish(l->conn);
    *l = (pgconn){0};
    return 0;
}

static pgconn *l_new_pgconn(lua_State *L)
{
    pgconn *l = lua_newuserdatauv(L, sizeof *l, 0);
    *l = (pgconn){0};
    luaL_setmetatable(L, PGCONN_TYPE);
    return l;
}

static pgconn *l_check_pgconn(lua_State *L)
{
    pgconn *l = luaL_checkudata(L, 1, PGCONN_TYPE);
    luaL_argcheck(L, l->conn, 1, "the connection is closed");
    return l;
}

static int l_push_outcome(lua_State *L, pgconn *l, bool succeeded)
{
    if (succeeded) {
        lua_pushboolean(L, 1);
        return 1;
    }
    luaL_pushfail(L);
    lua_pushstring(L, PQerrorMessage(l->conn));
    return 2;
}

static void l_add_options(lua_State *L, pgconn *l)
{
    for (const PQconninfoOption *option = l->options; option && option->keyword; option++) {
        if (!option->val)
            continue;
        lua_pushstring(L, option->val);
        lua_setfield(L, -2, option->keyword);
    }
    PQconninfoFree(l->options);
    l->options = NULL;
}

/* pq.parse(url) -> options, the environment's options | nil. libpq's complaint is left out, since
 * it quotes the URL. */
static int l_parse(lua_State *L)
{
    const char *url = luaL_checkstring(L, 1);
    pgconn *l = l_new_pgconn(L);
    lua_newtable(L);
    l->options = PQconninfoParse(url, NULL);
    if (!l->options)
        return 0;
    l_add_options(L, l);
    lua_newtable(L);
    l->options = PQconndefaults();
    l_add_options(L, l);
    return 2;
}

static void ignore_notice(void *context, const PGresult *notice)
{
    (void)context;
    (void)notice;
}

/* pq.start(options) -> pgconn. It blocks only to look up a `host` that has no `hostaddr`. */
static int l_start(lua_State *L)
{
    const char *names[MAX_OPTIONS + 1] = {0}, *values[MAX_OPTIONS + 1] = {0};
    luaL_checktype(L, 1, LUA_TTABLE);
    pgconn *l = l_new_pgconn(L);
    lua_pushnil(L);
    for (int i = 0; lua_next(L, 1); i++) {
        bool is_text = lua_type(L, -2) == LUA_TSTRING && lua_type(L, -1) == LUA_TSTRING;
        luaL_argcheck(L, is_text && i < MAX_OPTIONS, 1, "options are strings, by name");
        names[i] = lua_tostring(L, -2);
        values[i] = lua_tostring(L, -1);
        lua_pop(L, 1);
    }
    l->conn = PQconnectStartParams(names, values, 0);
    if (!l->conn)
        return luaL_error(L, "not enough memory");
    PQsetNoticeReceiver(l->conn, ignore_notice, NULL);
    return 1;
}

/* pgconn:connect() -> "r" | "w" to wait for | true once it is open | nil, message */
static int l_connect(lua_State *L)
{
    pgconn *l = l_check_pgconn(L);
    PostgresPollingStatusType state = PQconnectPoll(l->conn);
    if (state == PGRES_POLLING_READING || state == PGRES_POLLING_WRITING) {
        lua_pushstring(L, state == PGRES_POLLING_READING ? "r" : "w");
        return 1;
    }
    return l_push_outcome(L, l, state == PGRES_POLLING_OK && PQsetnonblocking(l->conn, 1) == 0);
}

/* pgconn:fileno() -> descriptor | nil. It may change while connecting. */
static int l_fileno(lua_State *L)
{
    int fd = PQsocket(l_check_pgconn(L)->conn);
    if (fd < 0)
        return 0;
    lua_pushinteger(L, fd);
    return 1;
}

/* pgconn:poll("r" | "w" | "rw", ms) -> whether it is ready. Blocks for that long. */
static int l_poll(lua_State *L)
{
    static const char *const names[] = {"r", "w", "rw", NULL};
    static const short events[] = {POLLIN, POLLOUT, POLLIN | POLLOUT};
    struct pollfd entry = {.fd = PQsocket(l_check_pgconn(L)->conn),
                           .events = events[luaL_checkoption(L, 2, NULL, names)]};
    int ms = (int)fmin(fmax(ceil(luaL_checknumber(L, 3)), 0), INT_MAX);
    lua_pushboolean(L, entry.fd < 0 || poll(&entry, 1, ms) > 0);
    return 1;
}

/* pgconn:pid() -> the process id that came with the login. A pooler makes one up. */
static int l_pid(lua_State *L)
{
    lua_pushinteger(L, PQbackendPID(l_check_pgconn(L)->conn));
    return 1;
}

/* pgconn:setting(name) -> value | nil, for the few settings that the server reports unasked */
static int l_setting(lua_State *L)
{
    const char *name = luaL_checkstring(L, 2);
    lua_pushstring(L, PQparameterStatus(l_check_pgconn(L)->conn, name));
    return 1;
}

/* pgconn:prepare(name, sql) -> true | nil, message. Queues it. */
static int l_prepare(lua_State *L)
{
    const char *name = luaL_checkstring(L, 2), *sql = luaL_checkstring(L, 3);
    pgconn *l = l_check_pgconn(L);
    return l_push_outcome(
        L, l, PQenterPipelineMode(l->conn) && PQsendPrepare(l->conn, name, sql, 0, NULL));
}

/* pgconn:describe(name) -> true | nil, message. Queues a request for a statement's types. */
static int l_describe(lua_State *L)
{
    const char *name = luaL_checkstring(L, 2);
    pgconn *l = l_check_pgconn(L);
    return l_push_outcome(L, l,
                          PQenterPipelineMode(l->conn) && PQsendDescribePrepared(l->conn, name));
}

/* pgconn:script(sql) -> true | nil, message. Several statements cannot go in a pipeline. */
static int l_script(lua_State *L)
{
    const char *sql = luaL_checkstring(L, 2);
    pgconn *l = l_check_pgconn(L);
    return l_push_outcome(L, l, PQexitPipelineMode(l->conn) && PQsendQuery(l->conn, sql));
}

static bool speaks_utf8(const PGconn *conn, const char *side)
{
    const char *encoding = PQparameterStatus(conn, side);
    return encoding && strcmp(encoding, "UTF8") == 0;
}

/* Whether a bytea parameter would get just these bytes if they were sent as text. */
static bool is_same_as_bytes(const PGconn *conn, const char *text, size_t len)
{
    unsigned char all = 0;
    for (size_t i = 0; i < len; i++)
        all |= (unsigned char)text[i];
    if (memchr(text, '\\', len))
        return false;
    return all < 0x80 || (tw_utf8_span(text, len) == len && speaks_utf8(conn, "server_encoding") &&
                          speaks_utf8(conn, "client_encoding"));
}

/* Queues a statement with the values from `first` on. With `kinds`, `what` is the name of one that
 * has been prepared; without, it is SQL, or NULL for the SQL that was queued last. */
static int l_queue(lua_State *L, const char *what, const char *kinds, bool binary_rows, int first)
{
    enum { EACH = sizeof(char *) + 2 * sizeof(int) + sizeof(tw_digits) };
    int count = lua_gettop(L) - first + 1;
    luaL_argcheck(L, count >= 0 && (!kinds || (size_t)count == strlen(kinds)), 3,
                  "one for each value");
    const char *usual[(size_t)USUAL_PARAMETERS * EACH / sizeof(char *) + 1];
    const char **values =
        count <= USUAL_PARAMETERS ? usual : lua_newuserdatauv(L, (size_t)count * EACH, 0);
    int *lengths = (int *)(values + count), *formats = lengths + count;
    tw_digits *rooms = (tw_digits *)(formats + count);
    pgconn *l = l_check_pgconn(L);
    for (int i = 0; i < count; i++) {
        size_t len = 0;
        int type = lua_type(L, first + i);
        if (type == LUA_TSTRING)
            values[i] = lua_tolstring(L, first + i, &len);
        else if (type == LUA_TNUMBER)
            values[i] = tw_number_text(L, first + i, rooms[i]);
        else if (type == LUA_TBOOLEAN)
            values[i] = lua_toboolean(L, first + i) ? "true" : "false";
        else
            values[i] = NULL;
        formats[i] = type == LUA_TSTRING && kinds && kinds[i] == 'b';
        lengths[i] = (int)len;
        bool is_null =
            type == LUA_TNIL || (type == LUA_TLIGHTUSERDATA && !lua_touserdata(L, first + i));
        bool is_altered =
            type == LUA_TSTRING && !formats[i] &&
            (memchr(values[i], 0, len) || (!kinds && !is_same_as_bytes(l->conn, values[i], len)));
        if (is_altered || len > INT_MAX || (!values[i] && !is_null)) {
            lua_pushboolean(L, 0);
            lua_pushinteger(L, i + 1);
            return 2;
        }
    }
    bool sent = PQenterPipelineMode(l->conn) &&
                (kinds || !what ? PQsendQueryPrepared(l->conn, what ? what : "", count, values,
                                                      lengths, formats, binary_rows)
                                : PQsendQueryParams(l->conn, what, count, NULL, values, NULL, NULL,
                                                    binary_rows));
    return l_push_outcome(L, l, sent);
}

/* pgconn:send(name, formats, binary_rows, ...) -> true | nil, message | false, a value's position.
 * `formats` has a "b" for each parameter that takes bytes, and a "t" for each other one. */
static int l_send(lua_State *L)
{
    return l_queue(L, luaL_checkstring(L, 2), luaL_checkstring(L, 3), lua_toboolean(L, 4), 5);
}

/* pgconn:query(sql, ...) -> as `send`. It refuses a value whose form depends on its parameter's
 * type, since that is not known. With false for `sql`, the last one is run again unparsed. */
static int l_query(lua_State *L)
{
    return l_queue(L, lua_toboolean(L, 2) ? luaL_checkstring(L, 2) : NULL, NULL, false, 3);
}

/* pgconn:flush() -> true | nil, message. Asks for the results so far, and ends no transaction. */
static int l_flush(lua_State *L)
{
    pgconn *l = l_check_pgconn(L);
    return l_push_outcome(L, l, PQsendFlushRequest(l->conn));
}

/* pgconn:sync() -> true, whether all is sent | nil, message. Ends what has been queued, and starts
 * to send it. */
static int l_sync(lua_State *L)
{
    pgconn *l = l_check_pgconn(L);
    if (!PQpipelineSync(l->conn))
        return l_push_outcome(L, l, false);
    lua_pushboolean(L, true);
    lua_pushboolean(L, PQflush(l->conn) == 0);
    return 2;
}

/* No event announces what TLS has already decrypted. */
static bool receive(pgconn *l)
{
    for (;;) {
        bool received = PQconsumeInput(l->conn);
        const SSL *tls = received ? PQsslStruct(l->conn, "OpenSSL") : NULL;
        if (!tls || SSL_pending(tls) == 0)
            return received;
    }
}

/* pgconn:receive() -> true | nil, message */
static int l_receive(lua_State *L)
{
    pgconn *l = l_check_pgconn(L);
    return l_push_outcome(L, l, receive(l));
}

/* pgconn:keep_notifications() */
static int l_keep_notifications(lua_State *L)
{
    l_check_pgconn(L)->keeps_notifications = true;
    return 0;
}

/* pgconn:notification() -> payload, channel | nothing, of those that have been received */
static int l_notification(lua_State *L)
{
    pgconn *l = luaL_checkudata(L, 1, PGCONN_TYPE);
    drop_result(l);
    PGnotify *notification = l->conn ? PQnotifies(l->conn) : NULL;
    if (!notification)
        return 0;
    l->bytes = (unsigned char *)notification;
    lua_pushstring(L, notification->extra);
    luaL_argcheck(L, l->bytes, 1, "a finalizer has closed the connection");
    lua_pushstring(L, notification->relname);
    return 2;
}

/* Takes the next result, unless that has yet to come. */
static bool take_result(pgconn *l)
{
    if (PQisBusy(l->conn))
        return false;
    l->result = PQgetResult(l->conn);
    return true;
}

/* pgconn:advance() -> "wait", events | a result's kind | nil, message */
static int l_advance(lua_State *L)
{
    pgconn *l = l_check_pgconn(L);
    if (!l->is_held) {
        drop_result(l);
        int unsent = PQflush(l->conn);
        if (unsent < 0 || PQstatus(l->conn) != CONNECTION_OK)
            return l_push_outcome(L, l, false);
        if (!take_result(l)) {
            lua_pushliteral(L, "wait");
            lua_pushstring(L, unsent ? "rw" : "r");
            return 2;
        }
    }
    l->is_held = false;
    for (PGnotify *notification; !l->keeps_notifications && (notification = PQnotifies(l->conn));)
        PQfreemem(notification); /* after a LISTEN, libpq would keep every one */
    const char *kind = "copy";
    switch (PQresultStatus(l->result)) {
    case PGRES_EMPTY_QUERY:
    case PGRES_COMMAND_OK:
    case PGRES_TUPLES_OK:
        kind = "rows";
        break;
    case PGRES_PIPELINE_SYNC:
        kind = "sync";
        break;
    case PGRES_PIPELINE_ABORTED:
        kind = "skipped";
        break;
    case PGRES_BAD_RESPONSE:
    case PGRES_FATAL_ERROR:
        kind = l->result ? "error" : "end";
        break;
    default:
        break;
    }
    lua_pushstring(L, kind);
    return 1;
}

/* pgconn:rows(by_name) -> the result's rows, with `affected`, and for lists their `width` */
static int l_rows(lua_State *L)
{
    tw_push_pg_rows(L, l_check_pgconn(L), lua_toboolean(L, 2));
    return 1;
}

/* pgconn:note_types(): from now on, rows have `types` too */
static int l_want_types(lua_State *L)
{
    l_check_pgconn(L)->notes_types = true;
    return 0;
}

/*
 * pgconn:gather(results) -> "done" | "wait", whether some is unsent | nothing
 * The short way through a reply: it receives, and turns all that has come into rows. `results` has
 * an entry for each statement, true for rows by name and false for lists, which the rows replace.
 * Anything unusual is left for `advance`.
 */
static int l_gather(lua_State *L)
{
    pgconn *l = l_check_pgconn(L);
    luaL_checktype(L, 2, LUA_TTABLE);
    int unsent = receive(l) ? PQflush(l->conn) : -1;
    if (unsent < 0)
        return 0;
    for (lua_Integer next = 1;;) {
        drop_result(l);
        if (PQstatus(l->conn) != CONNECTION_OK)
            return 0;
        if (!take_result(l)) {
            lua_pushliteral(L, "wait");
            lua_pushboolean(L, unsent);
            return 2;
        }
        if (!l->result) /* one statement's results have ended */
            continue;
        ExecStatusType status = PQresultStatus(l->result);
        if (status == PGRES_PIPELINE_SYNC) {
            lua_pushliteral(L, "done");
            return 1;
        }
        if (status != PGRES_TUPLES_OK && status != PGRES_COMMAND_OK &&
            status != PGRES_EMPTY_QUERY) {
            l->is_held = true;
            return 0;
        }
        lua_settop(L, 2);
        while (lua_rawgeti(L, 2, next) == LUA_TTABLE) {
            lua_pop(L, 1);
            next++;
        }
        tw_push_pg_rows(L, l, lua_toboolean(L, -1));
        lua_rawseti(L, 2, next++);
    }
}

static void l_push_types(lua_State *L, const pgconn *l, int count,
                         Oid (*type)(const PGresult *, int))
{
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        lua_pushinteger(L, type(l->result, i));
        lua_rawseti(L, -2, i + 1);
    }
}

/* pgconn:types() -> the type numbers of a description's parameters, and of its columns */
static int l_types(lua_State *L)
{
    const pgconn *l = l_check_pgconn(L);
    l_push_types(L, l, PQnparams(l->result), PQparamtype);
    l_push_types(L, l, PQnfields(l->result), PQftype);
    return 2;
}

/* pgconn:error() -> message, SQLSTATE, severity. The detail is left out, since it quotes values. */
static int l_error(lua_State *L)
{
    const pgconn *l = l_check_pgconn(L);
    const char *message = PQresultErrorField(l->result, PG_DIAG_MESSAGE_PRIMARY);
    lua_pushstring(L, message ? message : PQerrorMessage(l->conn));
    lua_pushstring(L, PQresultErrorField(l->result, PG_DIAG_SQLSTATE));
    lua_pushstring(L, PQresultErrorField(l->result, PG_DIAG_SEVERITY_NONLOCALIZED));
    return 3;
}

/* pgconn:state() -> "idle" | "busy" | "open" | "failed" | "broken", of its transaction */
static int l_state(lua_State *L)
{
    static const char *const names[] = {[PQTRANS_IDLE] = "idle",
                                        [PQTRANS_ACTIVE] = "busy",
                                        [PQTRANS_INTRANS] = "open",
                                        [PQTRANS_INERROR] = "failed",
                                        [PQTRANS_UNKNOWN] = "broken"};
    const pgconn *l = luaL_checkudata(L, 1, PGCONN_TYPE);
    lua_pushstring(L, names[PQtransactionStatus(l->conn)]);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_postgres(lua_State *L)
{
    static const luaL_Reg methods[] = {{"connect", l_connect},
                                       {"fileno", l_fileno},
                                       {"poll", l_poll},
                                       {"prepare", l_prepare},
                                       {"script", l_script},
                                       {"send", l_send},
                                       {"sync", l_sync},
                                       {"receive", l_receive},
                                       {"advance", l_advance},
                                       {"rows", l_rows},
                                       {"types", l_types},
                                       {"error", l_error},
                                       {"state", l_state},
                                       {"close", l_release},
                                       {"pid", l_pid},
                                       {"setting", l_setting},
                                       {"describe", l_describe},
                                       {"query", l_query},
                                       {"flush", l_flush},
                                       {"gather", l_gather},
                                       {"note_types", l_want_types},
                                       {"keep_notifications", l_keep_notifications},
                                       {"notification", l_notification},
                                       {NULL, NULL}};
    static const luaL_Reg functions[] = {{"parse", l_parse}, {"start", l_start}, {NULL, NULL}};
    luaL_newmetatable(L, PGCONN_TYPE);
    lua_pushcfunction(L, l_release);
    lua_setfield(L, -2, "__gc");
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    luaL_newlib(L, functions);
    return 1;
}
