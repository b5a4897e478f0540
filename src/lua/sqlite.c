/* tidewheel.core.sqlite: each call runs one statement to its end, so none is ever left open.
 * Statements are compiled once and kept under their text. */
#include "lua/fiber.h"
#include "lua/sqlite_snapshot.h"
#include "wire/decimal.h"

#include <pthread.h>
#include <sqlite3.h>
#include <stdbool.h>
#include <string.h>

#define DATABASE_TYPE "tidewheel.sqlite"
#define FAILURE_TYPE "tidewheel.sqlite.failure"

enum { USUAL_PAGE = 56 * 1024, MAX_RUNS = 16 };

typedef struct database {
    sqlite3 *handle;
    sqlite3_stmt *running; /* set while rows are read, when a finalizer could call back in */
    tw_snapshot snapshot;
} database;

static const char *failure_code(int result)
{
    switch (result & 0xFF) {
    case SQLITE_BUSY:
    case SQLITE_LOCKED:
        return "busy";
    case SQLITE_FULL:
        return "full";
    case SQLITE_READONLY:
        return "read_only";
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        return "corrupt";
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
        return "io";
    default:
        return "sql";
    }
}

/* Raises { message, code }. */
static int l_fail(lua_State *L, sqlite3 *handle)
{
    lua_createtable(L, 0, 2);
    lua_pushstring(L, sqlite3_errmsg(handle));
    lua_setfield(L, -2, "message");
    lua_pushstring(L, failure_code(sqlite3_errcode(handle)));
    lua_setfield(L, -2, "code");
    luaL_setmetatable(L, FAILURE_TYPE);
    return lua_error(L);
}

static int l_failure_tostring(lua_State *L)
{
    lua_getfield(L, 1, "message");
    return 1;
}

static database *l_check_database(lua_State *L)
{
    database *db = luaL_checkudata(L, 1, DATABASE_TYPE);
    luaL_argcheck(L, db->handle, 1, "the database is closed");
    luaL_argcheck(L, !db->running, 1, "the database is in use");
    return db;
}

static sqlite3_stmt *l_prepare(lua_State *L, database *db, int index)
{
    lua_getiuservalue(L, 1, 1);
    lua_pushvalue(L, index);
    lua_rawget(L, -2);
    sqlite3_stmt *statement = lua_touserdata(L, -1);
    if (!statement) {
        if (sqlite3_prepare_v3(db->handle, lua_tostring(L, index), -1, SQLITE_PREPARE_PERSISTENT,
                               &statement, NULL) != SQLITE_OK)
            l_fail(L, db->handle);
        luaL_argcheck(L, statement, index, "no statement");
        lua_pushvalue(L, index);
        lua_pushlightuserdata(L, statement);
        lua_rawset(L, -4);
    }
    lua_pop(L, 2);
    return statement;
}

/* Strings are not copied: they stay on the stack for the call, and the next call binds anew. */
static int l_bind(lua_State *L, sqlite3_stmt *statement, int parameter, int index)
{
    if (lua_isinteger(L, index))
        return sqlite3_bind_int64(statement, parameter, lua_tointeger(L, index));
    if (lua_isnil(L, index))
        return sqlite3_bind_null(statement, parameter);
    luaL_argexpected(L, lua_type(L, index) == LUA_TSTRING, index, "integer, string or nil");
    size_t len;
    const char *text = lua_tolstring(L, index, &len);
    return sqlite3_bind_text64(statement, parameter, text, len, SQLITE_STATIC, SQLITE_UTF8);
}

/* Binds the statement at `index` to the values after it, then calls `collect` with the database
 * and the arguments before the statement. Resets the statement however that ends. */
static int l_query(lua_State *L, int index, lua_CFunction collect)
{
    luaL_checktype(L, index, LUA_TSTRING);
    database *db = l_check_database(L);
    sqlite3_stmt *statement = l_prepare(L, db, index);
    int top = lua_gettop(L), wanted = sqlite3_bind_parameter_count(statement);
    if (top - index != wanted)
        return luaL_error(L, "the statement takes %d values, not %d", wanted, top - index);
    for (int i = 1; i <= wanted; i++) {
        if (l_bind(L, statement, i, index + i) != SQLITE_OK)
            return l_fail(L, db->handle);
    }

    lua_pushcfunction(L, collect);
    for (int i = 1; i < index; i++)
        lua_pushvalue(L, i);
    if (db->snapshot.commits)
        tw_snapshot_refresh(&db->snapshot, tw_current != NULL);
    db->running = statement;
    int status = lua_pcall(L, index - 1, LUA_MULTRET, 0);
    int result = sqlite3_reset(statement);
    db->running = NULL;
    if (status != LUA_OK)
        return lua_error(L);
    return result == SQLITE_OK ? lua_gettop(L) - top : l_fail(L, db->handle);
}

static sqlite3_stmt *l_running(lua_State *L)
{
    return ((database *)lua_touserdata(L, 1))->running;
}

/* A failure ends the rows; sqlite3_reset then reports it. */
static bool next_row(sqlite3_stmt *statement)
{
    return sqlite3_step(statement) == SQLITE_ROW;
}

static void l_push_column(lua_State *L, sqlite3_stmt *statement, int column)
{
    sqlite3_value *value = sqlite3_column_value(statement, column);
    int type = sqlite3_value_type(value);
    if (type == SQLITE_NULL) {
        lua_pushnil(L);
    } else if (type == SQLITE_INTEGER) {
        lua_pushinteger(L, sqlite3_value_int64(value));
    } else {
        const char *bytes = sqlite3_value_blob(value);
        lua_pushlstring(L, bytes, bytes ? (size_t)sqlite3_value_bytes(value) : 0);
    }
}

static int l_collect_row(lua_State *L)
{
    sqlite3_stmt *statement = l_running(L);
    if (!next_row(statement)) {
        lua_pushnil(L);
        return 1;
    }
    int columns = sqlite3_column_count(statement);
    luaL_checkstack(L, columns, "too many columns");
    for (int i = 0; i < columns; i++)
        l_push_column(L, statement, i);
    return columns;
}

static int l_collect_rows(lua_State *L)
{
    sqlite3_stmt *statement = l_running(L);
    lua_newtable(L);
    for (lua_Integer row = 1; next_row(statement); row++) {
        int columns = sqlite3_column_count(statement);
        lua_createtable(L, 0, columns);
        for (int i = 0; i < columns; i++) {
            const char *name = sqlite3_column_name(statement, i);
            if (!name)
                return luaL_error(L, "not enough memory");
            l_push_column(L, statement, i);
            lua_setfield(L, -2, name);
        }
        lua_rawseti(L, -2, row);
    }
    return 1;
}

/* A template is runs of text, each but the last followed by a column. */
typedef struct run {
    const char *text;
    size_t len;
    int column; /* or -1 */
} run;

static void l_parse_template(lua_State *L, const char *at, run runs[MAX_RUNS])
{
    for (run *next = runs; next < runs + MAX_RUNS; next++) {
        next->text = at;
        while (*at && !(at[0] == '$' && at[1] >= '1' && at[1] <= '9'))
            at++;
        next->len = (size_t)(at - next->text);
        next->column = *at ? at[1] - '1' : -1;
        if (!*at)
            return;
        at += 2;
    }
    luaL_error(L, "the template has too many columns");
}

static inline void add_bytes(luaL_Buffer *buffer, const char *bytes, size_t len)
{
    if (len > buffer->size - buffer->n)
        luaL_prepbuffsize(buffer, len);
    if (len == 1)
        buffer->b[buffer->n] = *bytes;
    else if (len > 1)
        memcpy(buffer->b + buffer->n, bytes, len);
    luaL_addsize(buffer, len);
}

static void add_column(luaL_Buffer *buffer, sqlite3_stmt *statement, int column)
{
    sqlite3_value *value = sqlite3_column_value(statement, column);
    if (sqlite3_value_type(value) == SQLITE_INTEGER) {
        char *room = luaL_prepbuffsize(buffer, TW_DECIMAL_SIZE);
        luaL_addsize(buffer, tw_decimal_from_integer(room, sqlite3_value_int64(value)));
    } else {
        const char *bytes = sqlite3_value_blob(value);
        add_bytes(buffer, bytes, bytes ? (size_t)sqlite3_value_bytes(value) : 0);
    }
}

static int l_collect_page(lua_State *L)
{
    sqlite3_stmt *statement = l_running(L);
    run runs[MAX_RUNS];
    l_parse_template(L, lua_tostring(L, 2), runs);
    size_t size = (size_t)lua_tointeger(L, 3);
    luaL_Buffer buffer;
    luaL_buffinitsize(L, &buffer, USUAL_PAGE); /* growing it row by row would copy it often */
    bool more;
    while ((more = next_row(statement)) && luaL_bufflen(&buffer) < size) {
        for (const run *at = runs;; at++) {
            add_bytes(&buffer, at->text, at->len);
            if (at->column < 0)
                break;
            add_column(&buffer, statement, at->column);
        }
    }
    luaL_pushresult(&buffer);
    if (more)
        l_push_column(L, statement, 0);
    return 1 + more;
}

/* db:row(sql, ...) -> the first row's columns | nil */
static int l_row(lua_State *L)
{
    return l_query(L, 2, l_collect_row);
}

/* db:rows(sql, ...) -> a list of rows, keyed by column name */
static int l_rows(lua_State *L)
{
    return l_query(L, 2, l_collect_rows);
}

/* db:page(template, size, sql, ...) -> text, [first column of the first row left out] */
static int l_page(lua_State *L)
{
    luaL_checktype(L, 2, LUA_TSTRING);
    luaL_argcheck(L, luaL_checkinteger(L, 3) > 0, 3, "must be positive");
    return l_query(L, 4, l_collect_page);
}

/* db:script(sql) runs statements that are not worth keeping. */
static int l_script(lua_State *L)
{
    const char *sql = luaL_checkstring(L, 2);
    database *db = l_check_database(L);
    return sqlite3_exec(db->handle, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : l_fail(L, db->handle);
}

/* db:share_snapshots(), on the loop's thread */
static int l_share_snapshots(lua_State *L)
{
    database *db = l_check_database(L);
    tw_host_claim(L);
    tw_snapshot_enable(&db->snapshot, db->handle);
    return 0;
}

/* db:end_snapshot() */
static int l_end_snapshot(lua_State *L)
{
    tw_snapshot_end(&l_check_database(L)->snapshot);
    return 0;
}

/* db:is_read_only() -> boolean */
static int l_is_read_only(lua_State *L)
{
    lua_pushboolean(L, sqlite3_db_readonly(l_check_database(L)->handle, "main") == 1);
    return 1;
}

static int l_close(lua_State *L)
{
    database *db = luaL_checkudata(L, 1, DATABASE_TYPE);
    if (!db->handle)
        return 0;
    l_end_snapshot(L);
    for (sqlite3_stmt *statement; (statement = sqlite3_next_stmt(db->handle, NULL));)
        sqlite3_finalize(statement);
    sqlite3_close_v2(db->handle);
    db->handle = NULL;
    return 0;
}

/* tab_field(text, n): the nth of the tab-separated fields. */
static void tab_field(sqlite3_context *context, int count, sqlite3_value **arguments)
{
    (void)count;
    const char *at = sqlite3_value_blob(arguments[0]);
    if (!at)
        return;
    const char *end = at + sqlite3_value_bytes(arguments[0]);
    const char *tab = memchr(at, '\t', (size_t)(end - at));
    for (int n = sqlite3_value_int(arguments[1]); n > 1; n--) {
        if (!tab)
            return;
        at = tab + 1;
        tab = memchr(at, '\t', (size_t)(end - at));
    }
    sqlite3_result_text(context, at, (int)((tab ? tab : end) - at), SQLITE_TRANSIENT);
}

/* sqlite.open(path, [create]) -> db. The path "" makes a temporary database. */
static int l_open(lua_State *L)
{
    const char *path = luaL_checkstring(L, 1);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    if (lua_toboolean(L, 2))
        flags |= SQLITE_OPEN_CREATE;
    database *db = lua_newuserdatauv(L, sizeof *db, 1);
    *db = (database){0};
    luaL_setmetatable(L, DATABASE_TYPE);
    lua_newtable(L);
    lua_setiuservalue(L, -2, 1);
    if (sqlite3_open_v2(path, &db->handle, flags, NULL) != SQLITE_OK ||
        sqlite3_create_function(db->handle, "tab_field", 2, SQLITE_UTF8 | SQLITE_DETERMINISTIC,
                                NULL, tab_field, NULL, NULL) != SQLITE_OK)
        return l_fail(L, db->handle);
    return 1;
}

/* Its count of memory in use takes a lock at every allocation. If another part of the process has
 * already started SQLite, this is refused and does no harm. */
static void stop_counting_memory(void)
{
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
}

TW_EXPORT int luaopen_tidewheel_core_sqlite(lua_State *L)
{
    static const luaL_Reg methods[] = {{"row", l_row},
                                       {"rows", l_rows},
                                       {"page", l_page},
                                       {"script", l_script},
                                       {"share_snapshots", l_share_snapshots},
                                       {"end_snapshot", l_end_snapshot},
                                       {"is_read_only", l_is_read_only},
                                       {"close", l_close},
                                       {0}};
    static const luaL_Reg metamethods[] = {{"__gc", l_close}, {"__close", l_close}, {0}};
    static const luaL_Reg functions[] = {{"open", l_open}, {0}};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, stop_counting_memory);
    luaL_newmetatable(L, FAILURE_TYPE);
    lua_pushcfunction(L, l_failure_tostring);
    lua_setfield(L, -2, "__tostring");
    luaL_newmetatable(L, DATABASE_TYPE);
    luaL_setfuncs(L, metamethods, 0);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    luaL_newlib(L, functions);
    return 1;
}
