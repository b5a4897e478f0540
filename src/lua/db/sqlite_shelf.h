/*
 * Opening a connection and compiling its statements costs more than a small transaction does.
 * A shelf keeps one between transactions, for any thread that knows the shelf's number.
 */
#ifndef TW_LUA_DB_SQLITE_SHELF_H
#define TW_LUA_DB_SQLITE_SHELF_H

#include "support/list.h"

#include <sqlite3.h>
#include <stdint.h>

typedef struct tw_shelf {
    tw_link link;
    int64_t number;
    sqlite3 *handle;
} tw_shelf;

/* The shelf must stay where it is until it is removed. */
void tw_shelf_add(tw_shelf *shelf);

/* Closes what is on it. Harmless the second time. */
void tw_shelf_remove(tw_shelf *shelf);

/* NULL if there is nothing, or its file has been deleted or replaced since. */
sqlite3 *tw_shelf_take(int64_t number);

/* Takes the connection over, and closes it unless it can be kept. */
void tw_shelf_put(int64_t number, sqlite3 *handle);

/* A connection also lists the statements of its virtual tables, which are theirs to finalize. So
 * the text of each that we keep begins with this. */
#define TW_OWN_SQL "/**/"

/* A kept statement's text, without TW_OWN_SQL; NULL for any other statement. */
const char *tw_sqlite_own_text(sqlite3_stmt *statement);

/* Closes a connection with all of its statements. Harmless on NULL. */
void tw_sqlite_close(sqlite3 *handle);

#endif
