/* What the two halves of tidewheel.core.sqlite share: connections, and queries on them. */
#ifndef TW_LUA_DB_SQLITE_H
#define TW_LUA_DB_SQLITE_H

#include "lua/db/sqlite_snapshot.h"
#include "lua/runtime/module.h"

/* A database's user values. */
enum { TW_STATEMENTS = 1, TW_WHEN_COLD, TW_CHECK };

typedef struct tw_database {
    sqlite3 *handle;
    sqlite3_stmt *running; /* set while rows are read, when a finalizer could call back in */
    tw_snapshot snapshot;
    int64_t checked_at; /* the millisecond in which TW_CHECK last passed */
    int64_t deadline;   /* the millisecond after which queries fail; 0 for none */
    bool serves;        /* the loop's fibers */
} tw_database;

/* The first argument, which must be open and idle. */
tw_database *tw_check_database(lua_State *L);

/* Raises the connection's last failure as { message, code }. */
int tw_sqlite_fail(lua_State *L, sqlite3 *handle);

/* sqlite.connect(path, writes) -> a connection for tidewheel.sqlite, which its first call opens */
int tw_sqlite_connect(lua_State *L);

/* row, rows, page and limit_time */
extern const luaL_Reg tw_sqlite_queries[];

#endif
