/* tidewheel.core.log: writers for log lines, and the access log's lines. Nothing here yields. */
#include "lua/net/conn.h"
#include "reactor/log_writer.h"
#include "wire/log/access_line.h"
#include "wire/log/printable.h"

#include <errno.h>

#define LOG_TYPE "tw.LogFile"

static const tw_time COMPLAINT_INTERVAL = 10000 * TW_MS;

typedef struct log_file {
    const char *mark;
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

/* A log begins with this address, which spares each line a look-up of its metatable by name. */
static const char LOG_MARK;

static log_file *l_check_log(lua_State *L)
{
    log_file *file = lua_touserdata(L, 1);
    bool ours = file && lua_rawlen(L, 1) == sizeof *file && file->mark == &LOG_MARK;
    luaL_argexpected(L, ours, 1, LOG_TYPE);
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

void tw_log_access(lua_State *L, const tw_access_entry *entry)
{
    log_file *file = l_check_log(L);
    double taken = (double)tw_now() / 1e3 - entry->started * 1e3;
    tw_access fields = {
        .peer = &tw_conn_check(L, 2)->stream.peer,
        .user = entry->user,
        .request = entry->request,
        .referer = entry->referer,
        .agent = entry->agent,
        .id = entry->id,
        .host = entry->host,
        .backend = entry->backend,
        .status = entry->status,
        .bytes = entry->bytes,
        .microseconds = entry->started >= 0 && taken >= 0 && taken < 1e18 ? (int64_t)taken : -1,
    };
    tw_address address;
    tw_peer client;
    if (entry->client && tw_address_parse(&address, entry->client) == 0) {
        client = tw_peer_of(&address);
        fields.peer = &client;
    }
    tw_slice line = tw_access_line(&fields, file->json);
    if (tw_log_writer_add(file->writer, line.data, line.len) > file->reported &&
        tw_recently() >= file->next_complaint)
        l_complain(L, file);
}

static int64_t l_to_count(lua_State *L, int arg)
{
    int given;
    lua_Integer count = lua_tointegerx(L, arg, &given);
    luaL_argexpected(L, given || !lua_toboolean(L, arg), arg, "integer");
    return given ? count : -1;
}

/* file:write(conn, request, [status], [bytes], [started], [user]) */
static int l_write(lua_State *L)
{
    enum { REQUEST = 3, STATUS, BYTES, STARTED, USER };
    l_check_log(L);
    tw_access_entry entry = {
        .request = tw_to_slice(L, REQUEST),
        .user = tw_to_slice(L, USER),
        .status = l_to_count(L, STATUS),
        .bytes = l_to_count(L, BYTES),
        .started = lua_isnumber(L, STARTED) ? lua_tonumber(L, STARTED) : -1,
    };
    tw_log_access(L, &entry);
    return 0;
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
    *file = (log_file){.mark = &LOG_MARK, .writer = tw_log_writer_of(fd), .json = json};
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
        {"write", l_write},
        {"send", l_send},
        {"dropped", l_dropped},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {
        {"file", l_file},
        {"printable", l_printable},
        {"flush", l_flush},
        {NULL, NULL},
    };
    luaL_newmetatable(L, LOG_TYPE);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    luaL_newlib(L, functions);
    return 1;
}
