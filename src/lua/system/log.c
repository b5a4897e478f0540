/* tidewheel.core.log: writers for log lines, and the access log's lines. Nothing here yields. */
#include "lua/http/http.h"
#include "lua/net/conn.h"
#include "reactor/log_writer.h"
#include "wire/http/http1.h"
#include "wire/log/access_line.h"
#include "wire/log/printable.h"

#include <errno.h>

#define LOG_TYPE "tw.LogFile"

static const tw_time COMPLAINT_INTERVAL = 10000 * TW_MS;

typedef struct log_file {
    tw_log_writer *writer;
    bool json;
    uint64_t reported; /* of the dropped lines */
    tw_time next_complaint;
} log_file;

static tw_slice l_opt_slice(lua_State *L, int arg)
{
    tw_slice text;
    text.data = luaL_optlstring(L, arg, "", &text.len);
    return text;
}

/* The methods have their metatable as an upvalue, which spares each line a look-up by name. */
static log_file *l_check_log(lua_State *L)
{
    log_file *file = lua_touserdata(L, 1);
    bool ours = file && lua_getmetatable(L, 1) && lua_rawequal(L, -1, lua_upvalueindex(1));
    luaL_argexpected(L, ours, 1, LOG_TYPE);
    lua_pop(L, 1);
    return file;
}

static const char *cause_of(int error)
{
    return error == -EAGAIN ? "its reader is too slow" : tw_error_text(error);
}

static void l_complain(lua_State *L, log_file *file)
{
    int error;
    file->reported = tw_log_writer_dropped(file->writer, &error);
    file->next_complaint = tw_recently() + COMPLAINT_INTERVAL;
    lua_getiuservalue(L, 1, 1);
    tw_log(L, "warn", "the access log %s has dropped %llu lines so far: %s", lua_tostring(L, -1),
           (unsigned long long)file->reported, cause_of(error));
}

/* Both kinds of entry begin with: log, conn, request, status, bytes, started. */
enum { CONN = 2, REQUEST, STATUS, BYTES, STARTED, USER, SENT };

enum { CLIENT_LEFT = 499 }; /* as in nginx */

/* Empty unless it is a string or a number. */
static tw_slice l_to_slice(lua_State *L, int index)
{
    tw_slice text;
    text.data = lua_tolstring(L, index, &text.len);
    return text.data ? text : TW_SLICE("");
}

static int64_t l_to_count(lua_State *L, int arg)
{
    int given;
    lua_Integer count = lua_tointegerx(L, arg, &given);
    luaL_argexpected(L, given || !lua_toboolean(L, arg), arg, "integer");
    return given ? count : -1;
}

static tw_access l_check_entry(lua_State *L)
{
    int timed;
    double taken = (double)tw_now() / 1e3 - lua_tonumberx(L, STARTED, &timed) * 1e3;
    return (tw_access){
        .peer = &tw_conn_check(L, CONN)->stream.peer,
        .request = l_to_slice(L, REQUEST),
        .microseconds = timed && taken >= 0 && taken < 1e18 ? (int64_t)taken : -1,
    };
}

static int l_add_entry(lua_State *L, log_file *file, const tw_access *entry)
{
    tw_slice line = tw_access_line(entry, file->json);
    if (tw_log_writer_add(file->writer, line.data, line.len) > file->reported &&
        tw_recently() >= file->next_complaint)
        l_complain(L, file);
    return 0;
}

/* file:write(conn, request, [status], [bytes], [started], [user]) */
static int l_write(lua_State *L)
{
    log_file *file = l_check_log(L);
    tw_access entry = l_check_entry(L);
    entry.status = l_to_count(L, STATUS);
    entry.bytes = l_to_count(L, BYTES);
    entry.user = l_to_slice(L, USER);
    return l_add_entry(L, file, &entry);
}

static tw_slice masked(char out[TW_ACCESS_FIELD], tw_slice text)
{
    if (text.len > TW_ACCESS_FIELD)
        text.len = TW_ACCESS_FIELD;
    return (tw_slice){out, text.len > 0 ? tw_mask_secrets(out, text) : 0};
}

/* Takes a line off `head`, and gives it without its CRLF. */
static tw_slice next_line(tw_slice *head)
{
    const char *end = memchr(head->data, '\r', head->len);
    tw_slice line = {head->data, end ? (size_t)(end - head->data) : head->len};
    *head = tw_slice_from(*head, line.len + 2 < head->len ? line.len + 2 : head->len);
    return line;
}

/* For a lower-case prefix of 8 to 16 bytes. Setting the case bit turns only control characters
 * into "-" or ":", and a valid head has none. */
static inline bool begins_with(tw_slice line, tw_slice prefix)
{
    const uint64_t LOWER = 0x2020202020202020;
    uint64_t first, last, want_first, want_last;
    if (line.len < prefix.len)
        return false;
    memcpy(&first, line.data, sizeof first);
    memcpy(&want_first, prefix.data, sizeof first);
    memcpy(&last, line.data + prefix.len - sizeof last, sizeof last);
    memcpy(&want_last, prefix.data + prefix.len - sizeof last, sizeof last);
    return (first | LOWER) == want_first && (last | LOWER) == want_last;
}

static inline void take_field(tw_slice line, tw_slice prefix, tw_slice *value)
{
    if (!begins_with(line, prefix))
        return;
    *value = tw_slice_from(line, prefix.len);
    while (value->len > 0 && (value->data[0] == ' ' || value->data[0] == '\t'))
        *value = tw_slice_from(*value, 1);
}

/* The request's own `forwarded_for`, if it has one. */
static bool l_get_forwarded(lua_State *L, tw_peer *peer)
{
    tw_address address;
    lua_pushvalue(L, lua_upvalueindex(3));
    bool has =
        lua_rawget(L, USER) == LUA_TSTRING && tw_address_parse(&address, lua_tostring(L, -1)) == 0;
    if (has)
        *peer = tw_peer_of(&address);
    lua_pop(L, 1);
    return has;
}

/* file:write_http(conn, head, status, bytes, started, req, [sent]). The user is req's `user`. */
static int l_write_http(lua_State *L)
{
    static char request[TW_ACCESS_FIELD], referer[TW_ACCESS_FIELD];
    log_file *file = l_check_log(L);
    luaL_checktype(L, USER, LUA_TTABLE);
    tw_access entry = l_check_entry(L);
    int64_t sent = l_to_count(L, SENT);
    entry.status = sent < 0 ? CLIENT_LEFT : l_to_count(L, STATUS);
    bool has_body = sent >= 0 && !(sent & (TW_HTTP_HEAD_ONLY | TW_HTTP_SWITCHED));
    entry.bytes = has_body ? lua_tointeger(L, BYTES) : 0;
    lua_pushvalue(L, lua_upvalueindex(2));
    entry.user = lua_rawget(L, USER) == LUA_TNIL ? TW_SLICE("") : l_to_slice(L, -1);
    tw_peer client;
    if (l_get_forwarded(L, &client))
        entry.peer = &client;
    tw_slice head = entry.request;
    entry.request = masked(request, next_line(&head));
    while (head.len > 0) {
        tw_slice line = next_line(&head);
        take_field(line, TW_SLICE("referer:"), &entry.referer);
        take_field(line, TW_SLICE("user-agent:"), &entry.agent);
    }
    entry.referer = masked(referer, entry.referer);
    return l_add_entry(L, file, &entry);
}

/* file:send(line) -> whether it has been written */
static int l_send(lua_State *L)
{
    log_file *file = l_check_log(L);
    tw_slice line = l_opt_slice(L, 2);
    lua_pushboolean(L, tw_log_writer_send(file->writer, line.data, line.len));
    return 1;
}

/* file:dropped() -> count, the last one's cause */
static int l_dropped(lua_State *L)
{
    int error;
    lua_pushinteger(L, (lua_Integer)tw_log_writer_dropped(l_check_log(L)->writer, &error));
    lua_pushstring(L, error ? cause_of(error) : NULL);
    return 2;
}

/* log.file(descriptor, name, json) -> file. The descriptor must stay open. */
static int l_file(lua_State *L)
{
    int fd = (int)luaL_checkinteger(L, 1);
    luaL_checkstring(L, 2);
    bool json = lua_toboolean(L, 3);
    log_file *file = lua_newuserdatauv(L, sizeof *file, 1);
    *file = (log_file){.writer = tw_log_writer_of(fd), .json = json};
    if (!file->writer)
        return luaL_error(L, "not enough memory");
    lua_pushvalue(L, 2);
    lua_setiuservalue(L, -2, 1);
    luaL_setmetatable(L, LOG_TYPE);
    return 1;
}

/* log.printable(text, json) -> text for a message, or for the inside of a JSON string */
static int l_printable(lua_State *L)
{
    tw_slice text = l_opt_slice(L, 1);
    tw_setting setting = lua_toboolean(L, 2) ? TW_IN_JSON : TW_IN_MESSAGE;
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, text.len * TW_PRINTABLE_GROWTH + 1);
    luaL_pushresultsize(&buffer, (size_t)(tw_printable(out, text, setting) - out));
    return 1;
}

/* log.mask(url) -> the URL without its secrets */
static int l_mask(lua_State *L)
{
    tw_slice text = l_opt_slice(L, 1);
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, text.len);
    luaL_pushresultsize(&buffer, tw_mask_secrets(out, text));
    return 1;
}

/* log.flush() */
static int l_flush(lua_State *L)
{
    (void)L;
    tw_log_writer_flush_all();
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core_log(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"write", l_write}, {"write_http", l_write_http}, {"send", l_send}, {"dropped", l_dropped},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {
        {"file", l_file}, {"printable", l_printable}, {"mask", l_mask}, {"flush", l_flush},
        {NULL, NULL},
    };
    luaL_newmetatable(L, LOG_TYPE);
    luaL_newlibtable(L, methods);
    lua_pushvalue(L, -2);
    lua_pushliteral(L, "user");
    lua_pushliteral(L, "tw.forwarded_for");
    luaL_setfuncs(L, methods, 3);
    lua_setfield(L, -2, "__index");
    luaL_newlib(L, functions);
    return 1;
}
