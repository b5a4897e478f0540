/* The connections of tidewheel.sqlite. Each call runs on a pool thread, or is tried on the loop. */
#include "lua/db/rows.h"
#include "lua/db/sqlite.h"
#include "lua/db/sqlite_call.h"
#include "lua/fiber/errand.h"
#include "lua/fiber/wait.h"
#include "support/utf8.h"

#include <math.h>
#include <string.h>

#define CONNECTION_TYPE "tidewheel.sqlite.connection"

enum { MS_ON_LOOP = 2, BYTES_ON_LOOP = 1 << 20 };
enum { BY_NAME, AS_LISTS, SCRIPT }; /* what a call gives */

typedef struct owner {
    tw_sqlite_connection *connection;
    bool is_busy; /* a call has not returned, and so may be running */
    bool serves;
} owner;

typedef struct errand {
    tw_errand base;
    tw_sqlite_call call;
    void (*discard)(tw_work *work); /* that of any errand */
    owner *owner;                   /* only for the loop, while the caller waits */
    int shape;
} errand;

/* The code that PostgreSQL gives for the same failure. */
static const char *sqlstate(int result)
{
    static const struct {
        int result;
        const char *code;
    } codes[] = {
        {SQLITE_CONSTRAINT_UNIQUE, "23505"},
        {SQLITE_CONSTRAINT_PRIMARYKEY, "23505"},
        {SQLITE_CONSTRAINT_ROWID, "23505"},
        {SQLITE_CONSTRAINT_FOREIGNKEY, "23503"},
        {SQLITE_CONSTRAINT_NOTNULL, "23502"},
        {SQLITE_CONSTRAINT_CHECK, "23514"},
        {SQLITE_CONSTRAINT_DATATYPE, "22P02"},
        {SQLITE_CONSTRAINT, "23000"},
        {SQLITE_MISMATCH, "22P02"},
        {SQLITE_READONLY, "25006"},
        {SQLITE_FULL, "53100"},
        {SQLITE_NOMEM, "53200"},
        {SQLITE_TOOBIG, "54000"},
        {SQLITE_IOERR, "58030"},
        {SQLITE_CORRUPT, "XX001"},
        {SQLITE_NOTADB, "unavailable"},
        {SQLITE_CANTOPEN, "unavailable"},
        {SQLITE_BUSY, "timeout"},
        {SQLITE_INTERRUPT, "timeout"},
    };
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++) {
        if (codes[i].result == result || codes[i].result == (result & 0xFF))
            return codes[i].code;
    }
    return "42000";
}

static void l_add_value(lua_State *L, luaL_Buffer *buffer, int index, int number)
{
    tw_cell cell = {.type = SQLITE_NULL};
    const char *bytes = NULL;
    size_t len = 0;
    int type = lua_type(L, index);
    if (type == LUA_TSTRING) {
        bytes = lua_tolstring(L, index, &len);
        bool is_text = !memchr(bytes, 0, len) && tw_utf8_span(bytes, len) == len;
        cell = (tw_cell){.type = is_text ? SQLITE_TEXT : SQLITE_BLOB, .integer = (int64_t)len};
    } else if (type == LUA_TBOOLEAN) {
        cell = (tw_cell){.type = SQLITE_INTEGER, .integer = lua_toboolean(L, index)};
    } else if (lua_isinteger(L, index)) {
        cell = (tw_cell){.type = SQLITE_INTEGER, .integer = lua_tointeger(L, index)};
    } else if (type == LUA_TNUMBER) {
        cell = (tw_cell){.type = SQLITE_FLOAT, .real = lua_tonumber(L, index)};
        if (isnan(cell.real))
            luaL_error(L, "$%d is NaN, which SQLite would store as NULL", number);
    } else if (type != LUA_TNIL && (type != LUA_TLIGHTUSERDATA || lua_touserdata(L, index))) {
        luaL_error(L, "$%d cannot be a %s", number, lua_typename(L, type));
    }
    luaL_addlstring(buffer, (const char *)&cell, sizeof cell);
    luaL_addlstring(buffer, bytes, len);
}

static void l_push_cell(lua_State *L, const char **at, bool is_boolean)
{
    const char *bytes;
    tw_cell cell = tw_cell_next(at, &bytes);
    if (cell.type == SQLITE_NULL)
        lua_pushnil(L);
    else if (cell.type == SQLITE_FLOAT)
        lua_pushnumber(L, cell.real);
    else if (cell.type != SQLITE_INTEGER)
        lua_pushlstring(L, bytes, (size_t)cell.integer);
    else if (is_boolean)
        lua_pushboolean(L, cell.integer != 0);
    else
        lua_pushinteger(L, cell.integer);
}

/* Pushes each column's key and whether it is boolean. The keys of JSON columns go in a table at
 * `json`, which is made when the first is found. */
static void l_push_columns(lua_State *L, const errand *e, const char **at, int json)
{
    luaL_checkstack(L, 2 * e->call.width + LUA_MINSTACK, "too many columns");
    for (int column = 1; column <= e->call.width; column++) {
        const char *name, *type;
        tw_cell_next(at, &name);
        tw_cell_next(at, &type);
        if (e->shape == BY_NAME)
            lua_pushstring(L, name);
        else
            lua_pushinteger(L, column);
        if (sqlite3_strnicmp(type, "json", 4) == 0 || strstr(type, "[]")) {
            if (lua_isnil(L, json)) {
                lua_newtable(L);
                lua_replace(L, json);
            }
            lua_pushvalue(L, -1);
            lua_pushboolean(L, true);
            lua_rawset(L, json);
        }
        lua_pushboolean(L, sqlite3_strnicmp(type, "bool", 4) == 0);
    }
}

static int l_push_rows(lua_State *L, const errand *e)
{
    const char *at = sqlite3_str_value(e->call.cells);
    int width = e->call.width;
    tw_push_rows(L, (int)e->call.rows, e->call.affected, e->shape == BY_NAME ? -1 : width);
    lua_pushnil(L);
    int json = lua_gettop(L);
    l_push_columns(L, e, &at, json);
    for (int64_t row = 1; row <= e->call.rows; row++) {
        lua_createtable(L, e->shape == BY_NAME ? 0 : width, e->shape == BY_NAME ? width : 0);
        for (int key = json + 1; key < json + 2 * width; key += 2) {
            lua_pushvalue(L, key);
            l_push_cell(L, &at, lua_toboolean(L, key + 1));
            lua_rawset(L, -3);
        }
        lua_rawseti(L, json - 1, row);
    }
    lua_settop(L, json);
    return 2;
}

static int l_push_outcome(lua_State *L, tw_errand *base)
{
    errand *e = (errand *)base;
    int result = base->error ? SQLITE_NOMEM : e->call.result;
    const char *message = e->call.message ? e->call.message : sqlite3_errstr(result);
    e->owner->is_busy = false;
    if (result == SQLITE_OK && e->shape != SCRIPT)
        return l_push_rows(L, e);
    if (result == TW_SQLITE_MISUSE) {
        lua_pushstring(L, message);
        return lua_error(L);
    }
    if (result == SQLITE_OK || result == TW_SQLITE_WRITES) {
        lua_pushboolean(L, result == SQLITE_OK);
        return 1;
    }
    luaL_pushfail(L);
    lua_pushstring(L, result == SQLITE_INTERRUPT ? "the statement did not end in time" : message);
    lua_pushstring(L, sqlstate(result));
    return 3;
}

static void run(tw_errand *base)
{
    tw_sqlite_call_run(&((errand *)base)->call);
}

static void discard(tw_work *work)
{
    errand *e = TW_CONTAINER(work, errand, base.work);
    sqlite3_free(e->call.message);
    if (e->call.cells)
        sqlite3_free(sqlite3_str_finish(e->call.cells));
    tw_sqlite_connection_release(e->call.connection);
    e->discard(work);
}

static owner *l_check_idle(lua_State *L)
{
    owner *o = luaL_checkudata(L, 1, CONNECTION_TYPE);
    luaL_argcheck(L, o->connection && !o->is_busy, 1, "the connection is closed or in use");
    return o;
}

/* connection:call(shape, ms, sql, ...) -> rows, JSON keys | true | false | nil, message, code */
static int l_call(lua_State *L)
{
    enum { SQL = 4 };
    static const char *const shapes[] = {"query", "lists", "script", NULL};
    static const tw_errand_kind write = {"query", TW_DISK, run, l_push_outcome},
                                read = {"query", TW_COMPUTE, run, l_push_outcome};
    int shape = luaL_checkoption(L, 2, NULL, shapes), count = lua_gettop(L) - SQL;
    double ms = luaL_checknumber(L, 3);
    luaL_checktype(L, SQL, LUA_TSTRING);
    luaL_Buffer buffer;
    luaL_buffinit(L, &buffer);
    for (int i = 1; i <= count; i++)
        l_add_value(L, &buffer, SQL + i, i);
    luaL_pushresult(&buffer);
    owner *o = l_check_idle(L);
    lua_pushvalue(L, SQL);
    lua_rotate(L, 1, 2); /* an errand copies its first arguments: the values, and the SQL */

    errand *e =
        tw_errand_new(L, o->connection && o->connection->writes ? &write : &read, sizeof *e, 2);
    luaL_argcheck(L, o->connection, 1, "a finalizer has closed the connection");
    bool can_wait = !tw_in_pool() && tw_can_wait(L), is_on_loop = can_wait && o->serves;
    e->call = (tw_sqlite_call){.connection = o->connection,
                               .values = e->base.texts[0],
                               .sql = e->base.texts[1],
                               .value_count = count,
                               .is_script = shape == SCRIPT,
                               .is_on_loop = is_on_loop,
                               .deadline = tw_sqlite_clock() + (is_on_loop ? MS_ON_LOOP : ms)};
    e->shape = shape;
    e->owner = o;
    e->discard = e->base.work.discard;
    e->base.work.discard = discard;
    o->connection->users++;
    o->is_busy = true;
    return can_wait && !is_on_loop ? tw_errand_await(L) : tw_errand_run(L);
}

/* connection:serve() */
static int l_serve(lua_State *L)
{
    owner *o = l_check_idle(L);
    tw_sqlite_connection *c = o->connection;
    luaL_argcheck(L, c->handle && !c->writes, 1, "a connection that has read expected");
    o->serves = true;
    sqlite3_limit(c->handle, SQLITE_LIMIT_LENGTH, BYTES_ON_LOOP);
    tw_snapshot_enable(&c->snapshot, c->handle);
    return 0;
}

/* connection:state() -> "idle" | "open" | "broken" */
static int l_state(lua_State *L)
{
    const owner *o = luaL_checkudata(L, 1, CONNECTION_TYPE);
    bool is_broken = !o->connection || o->is_busy || !o->connection->handle;
    bool is_idle = !is_broken && sqlite3_get_autocommit(o->connection->handle);
    lua_pushstring(L, is_broken ? "broken" : is_idle ? "idle" : "open");
    return 1;
}

/* connection:take_mark() -> whether a statement has left something on it since the last asking */
static int l_take_mark(lua_State *L)
{
    tw_sqlite_connection *c = l_check_idle(L)->connection;
    lua_pushboolean(L, c->is_marked);
    c->is_marked = false;
    return 1;
}

static int l_close(lua_State *L)
{
    owner *o = luaL_checkudata(L, 1, CONNECTION_TYPE);
    if (!o->connection)
        return 0;
    if (o->serves)
        tw_snapshot_end(&o->connection->snapshot);
    o->connection->is_closed = true;
    tw_sqlite_connection_release(o->connection);
    o->connection = NULL;
    return 0;
}

int tw_sqlite_connect(lua_State *L)
{
    static const luaL_Reg methods[] = {{"call", l_call},           {"serve", l_serve},
                                       {"state", l_state},         {"close", l_close},
                                       {"take_mark", l_take_mark}, {0}};
    const char *path = luaL_checkstring(L, 1);
    bool writes = lua_toboolean(L, 2);
    owner *o = lua_newuserdatauv(L, sizeof *o, 0);
    *o = (owner){0};
    if (luaL_newmetatable(L, CONNECTION_TYPE)) {
        lua_pushcfunction(L, l_close);
        lua_setfield(L, -2, "__gc");
        luaL_newlib(L, methods);
        lua_setfield(L, -2, "__index");
    }
    lua_setmetatable(L, -2);
    o->connection = tw_sqlite_connection_new(path, writes);
    return o->connection ? 1 : luaL_error(L, "not enough memory");
}
