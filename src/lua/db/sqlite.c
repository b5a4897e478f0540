/* tidewheel.core.sqlite: connections. The queries are in sqlite_query.c. */
#include "lua/db/sqlite.h"
#include "lua/db/sqlite_nowait.h"
#include "lua/db/sqlite_shelf.h"
#include "lua/fiber/fiber.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DATABASE_TYPE "tidewheel.sqlite"
#define FAILURE_TYPE "tidewheel.sqlite.failure"
#define SHELF_TYPE "tidewheel.sqlite.shelf"

static const char *failure_code(int result)
{
    switch (result & 0xFF) {
    case SQLITE_BUSY:
    case SQLITE_LOCKED:
    case SQLITE_PROTOCOL:
        return "busy";
    case SQLITE_INTERRUPT:
        return "timeout";
    case SQLITE_FULL:
        return "full";
    case SQLITE_READONLY:
    case SQLITE_PERM:
        return "read_only";
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        return "corrupt";
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
    case SQLITE_NOMEM:
        return "io";
    default:
        return "sql";
    }
}

static void l_push_failure(lua_State *L, const char *message, int result)
{
    lua_createtable(L, 0, 2);
    lua_pushstring(L, message);
    lua_setfield(L, -2, "message");
    lua_pushstring(L, failure_code(result));
    lua_setfield(L, -2, "code");
    luaL_setmetatable(L, FAILURE_TYPE);
}

static void l_push_last_failure(lua_State *L, sqlite3 *handle)
{
    /* Both are read before anything is allocated, since a finalizer could close the connection. */
    int result = sqlite3_errcode(handle);
    bool has_cause = result == SQLITE_IOERR || result == SQLITE_CANTOPEN;
    int cause = has_cause ? sqlite3_system_errno(handle) : 0;
    const char *format = cause ? "%s (%s)" : "%s";
    l_push_failure(L, lua_pushfstring(L, format, sqlite3_errmsg(handle), strerror(cause)), result);
}

int tw_sqlite_fail(lua_State *L, sqlite3 *handle)
{
    l_push_last_failure(L, handle);
    return lua_error(L);
}

static int l_failure_tostring(lua_State *L)
{
    lua_getfield(L, 1, "message");
    return 1;
}

tw_database *tw_check_database(lua_State *L)
{
    tw_database *db = luaL_checkudata(L, 1, DATABASE_TYPE);
    luaL_argcheck(L, db->handle, 1, "the database is closed");
    luaL_argcheck(L, !db->running, 1, "the database is in use");
    return db;
}

/* db:script(sql) runs statements that are not worth keeping. */
static int l_script(lua_State *L)
{
    const char *sql = luaL_checkstring(L, 2);
    tw_database *db = tw_check_database(L);
    return sqlite3_exec(db->handle, sql, NULL, NULL, NULL) == SQLITE_OK
               ? 0
               : tw_sqlite_fail(L, db->handle);
}

/* db:serve(when_cold, check), on the loop's thread */
static int l_serve(lua_State *L)
{
    luaL_checktype(L, 2, LUA_TFUNCTION);
    luaL_checktype(L, 3, LUA_TFUNCTION);
    tw_host_claim(L);
    tw_database *db = tw_check_database(L);
    lua_settop(L, 3);
    lua_setiuservalue(L, 1, TW_CHECK);
    lua_setiuservalue(L, 1, TW_WHEN_COLD);
    db->serves = true;
    tw_snapshot_enable(&db->snapshot, db->handle);
    return 0;
}

/* db:end_snapshot() */
static int l_end_snapshot(lua_State *L)
{
    tw_snapshot_end(&tw_check_database(L)->snapshot);
    return 0;
}

/* db:is_read_only() -> boolean */
static int l_is_read_only(lua_State *L)
{
    lua_pushboolean(L, sqlite3_db_readonly(tw_check_database(L)->handle, "main") == 1);
    return 1;
}

/* db:keep_log(keep): whether closing leaves the write-ahead log as it is, even if no other
 * connection has the file open. */
static int l_keep_log(lua_State *L)
{
    sqlite3_db_config(tw_check_database(L)->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
                      lua_toboolean(L, 2), NULL);
    return 0;
}

/* db:read_file(offset, size) -> the bytes of the main file, whatever its log says; zeros past its
 * end. Opening the file again would not do: closing it drops this process's locks. */
static int l_read_file(lua_State *L)
{
    enum { LARGEST_PAGE = 65536 };
    lua_Integer offset = luaL_checkinteger(L, 2), size = luaL_checkinteger(L, 3);
    luaL_argcheck(L, offset >= 0, 2, "must not be negative");
    luaL_argcheck(L, size > 0 && size <= LARGEST_PAGE, 3, "must be a page at most");
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, (size_t)size);
    sqlite3_file *file = NULL;
    sqlite3_file_control(tw_check_database(L)->handle, "main", SQLITE_FCNTL_FILE_POINTER, &file);
    luaL_argcheck(L, file && file->pMethods, 1, "the database has no file");
    int result = file->pMethods->xRead(file, out, (int)size, offset);
    if (result != SQLITE_OK && result != SQLITE_IOERR_SHORT_READ) {
        l_push_failure(L, sqlite3_errstr(result), result);
        return lua_error(L);
    }
    luaL_pushresultsize(&buffer, (size_t)size);
    return 1;
}

static int l_close(lua_State *L)
{
    tw_database *db = luaL_checkudata(L, 1, DATABASE_TYPE);
    if (!db->handle)
        return 0;
    l_end_snapshot(L);
    tw_sqlite_close(db->handle);
    db->handle = NULL;
    return 0;
}

/* db:shelve(number) closes the database, but may keep its connection. */
static int l_shelve(lua_State *L)
{
    lua_Integer number = luaL_checkinteger(L, 2);
    tw_database *db = tw_check_database(L);
    luaL_argcheck(L, !db->serves, 1, "the database belongs to the loop");
    tw_shelf_put(number, db->handle);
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

static tw_database *l_push_database(lua_State *L)
{
    tw_database *db = lua_newuserdatauv(L, sizeof *db, TW_CHECK);
    *db = (tw_database){0};
    luaL_setmetatable(L, DATABASE_TYPE);
    lua_newtable(L);
    lua_setiuservalue(L, -2, TW_STATEMENTS);
    return db;
}

/* sqlite.open(path, [create]) -> db. The path "" makes a temporary database. */
static int l_open(lua_State *L)
{
    const char *path = luaL_checkstring(L, 1);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_URI;
    if (lua_toboolean(L, 2))
        flags |= SQLITE_OPEN_CREATE;
    tw_database *db = l_push_database(L);
    if (sqlite3_open_v2(path, &db->handle, flags, NULL) == SQLITE_OK &&
        sqlite3_create_function(db->handle, "tab_field", 2, SQLITE_UTF8 | SQLITE_DETERMINISTIC,
                                NULL, tab_field, NULL, NULL) == SQLITE_OK)
        return 1;
    l_push_last_failure(L, db->handle);
    tw_sqlite_close(db->handle); /* now, since a pool thread's collector may never run again */
    db->handle = NULL;
    return lua_error(L);
}

/* sqlite.take(number) -> db | nil */
static int l_take(lua_State *L)
{
    lua_Integer number = luaL_checkinteger(L, 1);
    tw_database *db = l_push_database(L);
    db->handle = tw_shelf_take(number);
    if (!db->handle)
        return 0;
    lua_getiuservalue(L, -1, TW_STATEMENTS);
    for (sqlite3_stmt *kept = NULL; (kept = sqlite3_next_stmt(db->handle, kept));) {
        const char *sql = tw_sqlite_own_text(kept);
        if (sql) {
            lua_pushlightuserdata(L, kept);
            lua_setfield(L, -2, sql);
        }
    }
    lua_pop(L, 1);
    return 1;
}

/* sqlite.shelf() -> shelf, its number */
static int l_shelf(lua_State *L)
{
    tw_shelf *shelf = lua_newuserdatauv(L, sizeof *shelf, 0);
    luaL_setmetatable(L, SHELF_TYPE);
    tw_shelf_add(shelf);
    lua_pushinteger(L, shelf->number);
    return 2;
}

static int l_shelf_close(lua_State *L)
{
    tw_shelf_remove(luaL_checkudata(L, 1, SHELF_TYPE));
    return 0;
}

/* sqlite.make_file(path, [model]) -> true | nil, message, errno. It does not open a file that
 * exists, since closing a database drops every lock that this process has on it. */
static int l_make_file(lua_State *L)
{
    const char *path = luaL_checkstring(L, 1), *model = luaL_optstring(L, 2, NULL);
    struct stat like;
    if (stat(path, &like) == 0 || errno != ENOENT)
        return luaL_fileresult(L, 1, path);
    int fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return luaL_fileresult(L, 0, path);
    /* As with SQLite's own files, it does no harm if only root can give one away. */
    if (model && stat(model, &like) == 0 && fchmod(fd, like.st_mode & DEFFILEMODE) == 0)
        (void)!fchown(fd, geteuid() == 0 ? like.st_uid : (uid_t)-1, like.st_gid);
    close(fd);
    return luaL_fileresult(L, 1, path);
}

/* SQLite's count of memory in use takes a lock at every allocation. If another part of the process
 * has already started SQLite, turning it off is refused and does no harm. */
static void configure(void)
{
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    tw_nowait_install();
}

/* Leaves the table of methods on the stack. */
static void l_define(lua_State *L, const char *type, lua_CFunction release)
{
    const luaL_Reg metamethods[] = {{"__gc", release}, {"__close", release}, {0}};
    luaL_newmetatable(L, type);
    luaL_setfuncs(L, metamethods, 0);
    lua_newtable(L);
    lua_pushcfunction(L, release);
    lua_setfield(L, -2, "close");
    lua_pushvalue(L, -1);
    lua_setfield(L, -3, "__index");
}

TW_EXPORT int luaopen_tidewheel_core_sqlite(lua_State *L)
{
    static const luaL_Reg methods[] = {{"script", l_script},
                                       {"serve", l_serve},
                                       {"end_snapshot", l_end_snapshot},
                                       {"is_read_only", l_is_read_only},
                                       {"keep_log", l_keep_log},
                                       {"read_file", l_read_file},
                                       {"shelve", l_shelve},
                                       {0}};
    static const luaL_Reg functions[] = {{"open", l_open},
                                         {"take", l_take},
                                         {"shelf", l_shelf},
                                         {"make_file", l_make_file},
                                         {"connect", tw_sqlite_connect},
                                         {0}};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, configure);
    luaL_newmetatable(L, FAILURE_TYPE);
    lua_pushcfunction(L, l_failure_tostring);
    lua_setfield(L, -2, "__tostring");
    l_define(L, SHELF_TYPE, l_shelf_close);
    l_define(L, DATABASE_TYPE, l_close);
    luaL_setfuncs(L, methods, 0);
    luaL_setfuncs(L, tw_sqlite_queries, 0);
    luaL_newlib(L, functions);
    return 1;
}
