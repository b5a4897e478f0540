/*
 * Beginning and ending a read transaction takes three system calls, more than a look-up costs.
 * So the reads of one pass of the loop share a transaction, unless someone commits meanwhile.
 */
#ifndef TW_LUA_DB_SQLITE_SNAPSHOT_H
#define TW_LUA_DB_SQLITE_SNAPSHOT_H

#include "reactor/reactor.h"

#include <sqlite3.h>

/* Zeroed, it shares nothing. */
typedef struct tw_snapshot {
    tw_task ender;
    sqlite3_stmt *begin, *end; /* finalized with the database's other statements */
    const volatile uint32_t *commits;
    uint32_t commits_seen;
} tw_snapshot;

/* For a connection that only reads, and has read once. It does nothing without a WAL. */
void tw_snapshot_enable(tw_snapshot *snapshot, sqlite3 *handle);

/* Once enabled, call it before each statement. Only with `share` may a transaction outlast that
 * statement. */
void tw_snapshot_refresh(tw_snapshot *snapshot, bool share);

void tw_snapshot_end(tw_snapshot *snapshot);

#endif
