/* Each query runs one statement to its end, so none is ever left open. Statements are compiled
 * once and kept under their text. */
#include "lua/db/sqlite.h"
#include "lua/db/sqlite_nowait.h"
#include "lua/db/sqlite_shelf.h"
#include "lua/fiber/wait.h"
#include "support/decimal.h"

#include <string.h>
#include <time.h>

enum { USUAL_PAGE = 56 * 1024, MAX_RUNS = 16, STEPS_BETWEEN_CHECKS = 32 };

static sqlite3_stmt *l_prepare(lua_State *L, tw_database *db, int index)
{
    lua_getiuservalue(L, 1, TW_STATEMENTS);
    lua_pushvalue(L, index);
    lua_rawget(L, -2);
    sqlite3_stmt *statement = lua_touserdata(L, -1);
    if (!statement) {
        lua_pop(L, 1);
        lua_pushliteral(L, TW_OWN_SQL);
        lua_pushvalue(L, index);
        lua_concat(L, 2);
        size_t len;
        const char *sql = lua_tolstring(L, -1, &len), *rest;
        if (sqlite3_prepare_v3(db->handle, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, &rest))
            tw_sqlite_fail(L, db->handle);
        luaL_argcheck(L, statement, index, "no statement");
        if (rest != sql + len) {
            sqlite3_finalize(statement);
            luaL_argerror(L, index, "text follows the statement");
        }
        lua_pushvalue(L, index);
        lua_pushlightuserdata(L, statement);
        lua_rawset(L, -4);
    }
    lua_pop(L, 2);
    return statement;
}

/* Strings are not copied: they stay on the stack until the statement lets go of them. */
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

static int l_return_all(lua_State *L, int status, lua_KContext ctx)
{
    (void)status;
    (void)ctx;
    return lua_gettop(L);
}

/* Has the database's function for cold reads answer the call instead. May wait. */
static int l_divert(lua_State *L, const char *method)
{
    lua_getiuservalue(L, 1, TW_WHEN_COLD);
    lua_replace(L, 1);
    lua_pushstring(L, method);
    lua_insert(L, 2);
    lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, l_return_all);
    return lua_gettop(L);
}

static int64_t milliseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static int is_late(void *db)
{
    return milliseconds() >= ((tw_database *)db)->deadline;
}

/* Runs the database's check, at most once in a millisecond. The loop's clock would not do, since it
 * stands still for a program that does not wait. */
static void l_run_check(lua_State *L, tw_database *db)
{
    int64_t now = milliseconds();
    if (now == db->checked_at)
        return;
    lua_getiuservalue(L, 1, TW_CHECK);
    lua_call(L, 0, 0);
    tw_check_database(L)->checked_at = now;
}

/* Binds the statement at `index` to the values after it, then calls `collect` with the database
 * and the arguments before the statement. Resets the statement however that ends. */
static int l_query(lua_State *L, const char *method, int index, lua_CFunction collect)
{
    luaL_checktype(L, index, LUA_TSTRING);
    tw_database *db = tw_check_database(L);
    if (db->serves)
        l_run_check(L, db);
    sqlite3_stmt *statement = l_prepare(L, db, index);
    int top = lua_gettop(L), wanted = sqlite3_bind_parameter_count(statement);
    if (top - index != wanted)
        return luaL_error(L, "the statement takes %d values, not %d", wanted, top - index);
    for (int i = 1; i <= wanted; i++) {
        if (l_bind(L, statement, i, index + i) != SQLITE_OK)
            return tw_sqlite_fail(L, db->handle);
    }

    lua_pushcfunction(L, collect);
    for (int i = 1; i < index; i++)
        lua_pushvalue(L, i);
    bool in_fiber = db->serves && tw_current;
    if (db->snapshot.commits)
        tw_snapshot_refresh(&db->snapshot, in_fiber);
    db->running = statement;
    unsigned refusals = tw_nowait_set(in_fiber && tw_can_wait(L));
    if (db->deadline)
        sqlite3_progress_handler(db->handle, STEPS_BETWEEN_CHECKS, is_late, db);
    int status = lua_pcall(L, index - 1, LUA_MULTRET, 0);
    if (db->deadline)
        sqlite3_progress_handler(db->handle, 0, NULL, NULL);
    bool is_cold = tw_nowait_set(false) != refusals;
    int result = sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    db->running = NULL;
    if (status != LUA_OK)
        return lua_error(L);
    if (result == SQLITE_OK)
        return lua_gettop(L) - top;
    lua_settop(L, top);
    return is_cold ? l_divert(L, method) : tw_sqlite_fail(L, db->handle);
}

static sqlite3_stmt *l_running(lua_State *L)
{
    return ((tw_database *)lua_touserdata(L, 1))->running;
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

static void l_parse_template(lua_State *L, int index, run runs[MAX_RUNS])
{
    size_t len;
    const char *at = lua_tolstring(L, index, &len), *end = at + len;
    for (run *next = runs; next < runs + MAX_RUNS; next++) {
        next->text = at;
        while (at < end && !(at[0] == '$' && at[1] >= '1' && at[1] <= '9'))
            at++;
        next->len = (size_t)(at - next->text);
        next->column = at < end ? at[1] - '1' : -1;
        if (next->column < 0)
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
    l_parse_template(L, 2, runs);
    size_t size = (size_t)lua_tointeger(L, 3);
    luaL_Buffer buffer;
    luaL_buffinit(L, &buffer);
    bool more;
    for (int row = 0; (more = next_row(statement)) && luaL_bufflen(&buffer) < size; row++) {
        if (row == 1) /* Growing it row by row would copy it often, but many pages have only one. */
            luaL_prepbuffsize(&buffer, USUAL_PAGE);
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
    return l_query(L, "row", 2, l_collect_row);
}

/* db:rows(sql, ...) -> a list of rows, keyed by column name */
static int l_rows(lua_State *L)
{
    return l_query(L, "rows", 2, l_collect_rows);
}

/* db:page(template, size, sql, ...) -> text, [first column of the first row left out] */
static int l_page(lua_State *L)
{
    luaL_checktype(L, 2, LUA_TSTRING);
    luaL_argcheck(L, luaL_checkinteger(L, 3) > 0, 3, "must be positive");
    return l_query(L, "page", 4, l_collect_page);
}

/* db:limit_time(ms) */
static int l_limit_time(lua_State *L)
{
    tw_check_database(L)->deadline = milliseconds() + luaL_checkinteger(L, 2);
    return 0;
}

/* db:slice(table, column, rowid, offset, size) -> bytes of a value | nil if the row is gone.
 * SQL's substr would have the whole value in memory. */
static int l_slice(lua_State *L)
{
    tw_database *db = tw_check_database(L);
    const char *table = luaL_checkstring(L, 2), *column = luaL_checkstring(L, 3);
    lua_Integer rowid = luaL_checkinteger(L, 4);
    lua_Integer offset = luaL_checkinteger(L, 5), size = luaL_checkinteger(L, 6);
    luaL_argcheck(L, offset >= 0 && size >= 0, 5, "the offset and size must not be negative");
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, (size_t)size);
    sqlite3_blob *blob;
    int result = sqlite3_blob_open(db->handle, "main", table, column, rowid, 0, &blob);
    if (result != SQLITE_OK)
        return result == SQLITE_ERROR ? 0 : tw_sqlite_fail(L, db->handle);
    lua_Integer left = sqlite3_blob_bytes(blob) - offset;
    size = left < 0 ? 0 : left < size ? left : size;
    result = size > 0 ? sqlite3_blob_read(blob, out, (int)size, (int)offset) : SQLITE_OK;
    sqlite3_blob_close(blob);
    if (result != SQLITE_OK)
        return luaL_error(L, "cannot read %s.%s: %s", table, column, sqlite3_errstr(result));
    luaL_pushresultsize(&buffer, (size_t)size);
    return 1;
}

const luaL_Reg tw_sqlite_queries[] = {{"row", l_row},
                                      {"rows", l_rows},
                                      {"page", l_page},
                                      {"slice", l_slice},
                                      {"limit_time", l_limit_time},
                                      {0}};
