/*
 * An application's call on an SQLite connection. It uses no Lua, so the same code runs on the loop
 * and on a pool thread. Values go in and rows come out as cells: a header, then any bytes.
 */
#ifndef TW_LUA_DB_SQLITE_CALL_H
#define TW_LUA_DB_SQLITE_CALL_H

#include "lua/db/sqlite_snapshot.h"
#include "support/slice.h"

#include <stdatomic.h>

typedef struct tw_cell {
    int64_t type; /* SQLite's */
    union {
        int64_t integer; /* for text or a blob, how many bytes follow */
        double real;
    };
} tw_cell;

/* Reads the cell at `*at`, and moves past it. */
tw_cell tw_cell_next(const char **at, const char **bytes);

enum { TW_KEPT_STATEMENTS = 64 };

typedef struct tw_sqlite_connection {
    atomic_int users;      /* its owner, and a call under way */
    atomic_bool is_closed; /* by its owner, which stops that call */
    bool writes;
    bool is_marked; /* a statement has left something on it, such as a temporary table */
    bool is_locked;
    int lock_fd;
    sqlite3 *handle; /* NULL until its first call */
    struct tw_sqlite_call *call;
    tw_snapshot snapshot;
    struct tw_kept_statement {
        sqlite3_stmt *statement;
        int slow_runs;          /* how many more times it is not to be tried on the loop */
    } kept[TW_KEPT_STATEMENTS]; /* the one used last comes first */
    char path[];
} tw_sqlite_connection;

typedef struct tw_sqlite_call {
    tw_sqlite_connection *connection;
    tw_slice sql, values;
    int value_count;
    bool is_script;
    bool is_on_loop; /* it gives up rather than wait or take long */
    double deadline; /* by tw_sqlite_clock */

    int result;         /* SQLite's extended code, or one of those below */
    char *message;      /* of a failure */
    sqlite3_str *cells; /* each column's name and declared type, then the rows */
    int width;
    int64_t rows, affected;
} tw_sqlite_call;

enum { TW_SQLITE_MISUSE = -1, TW_SQLITE_WRITES = -2 };

/* In milliseconds. */
double tw_sqlite_clock(void);

/* NULL if memory is short. */
tw_sqlite_connection *tw_sqlite_connection_new(const char *path, bool writes);

/* The last user closes it, which rolls back. */
void tw_sqlite_connection_release(tw_sqlite_connection *connection);

/* Blocks, unless the call is on the loop. The caller frees its `message` and `cells`. */
void tw_sqlite_call_run(tw_sqlite_call *call);

#endif
