#include "lua/db/sqlite_shelf.h"

#include <pthread.h>
#include <string.h>

enum { MAX_KEPT_CACHE = 2 << 20 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static tw_link shelves = TW_LIST(shelves);
static int64_t last_number;

const char *tw_sqlite_own_text(sqlite3_stmt *statement)
{
    const char *sql = sqlite3_sql(statement);
    size_t len = strlen(TW_OWN_SQL);
    return sql && strncmp(sql, TW_OWN_SQL, len) == 0 ? sql + len : NULL;
}

void tw_sqlite_close(sqlite3 *handle)
{
    sqlite3_stmt *statement = NULL;
    while (handle && (statement = sqlite3_next_stmt(handle, statement))) {
        if (tw_sqlite_own_text(statement)) {
            sqlite3_finalize(statement); /* which may take a virtual table's with it */
            statement = NULL;
        }
    }
    sqlite3_close_v2(handle);
}

/* Returns what was there; or `handle` itself, if the shelf has gone. */
static sqlite3 *exchange(int64_t number, sqlite3 *handle)
{
    pthread_mutex_lock(&mutex);
    tw_list_each (link, &shelves) {
        tw_shelf *shelf = TW_CONTAINER(link, tw_shelf, link);
        if (shelf->number == number) {
            sqlite3 *kept = shelf->handle;
            shelf->handle = handle;
            handle = kept;
            break;
        }
    }
    pthread_mutex_unlock(&mutex);
    return handle;
}

void tw_shelf_add(tw_shelf *shelf)
{
    pthread_mutex_lock(&mutex);
    *shelf = (tw_shelf){.number = ++last_number};
    tw_list_append(&shelves, &shelf->link);
    pthread_mutex_unlock(&mutex);
}

void tw_shelf_remove(tw_shelf *shelf)
{
    pthread_mutex_lock(&mutex);
    tw_unlink(&shelf->link);
    pthread_mutex_unlock(&mutex);
    tw_sqlite_close(shelf->handle);
    shelf->handle = NULL;
}

sqlite3 *tw_shelf_take(int64_t number)
{
    sqlite3 *handle = exchange(number, NULL);
    int has_moved = 0;
    if (handle)
        sqlite3_file_control(handle, "main", SQLITE_FCNTL_HAS_MOVED, &has_moved);
    if (!has_moved)
        return handle;
    tw_sqlite_close(handle);
    return NULL;
}

void tw_shelf_put(int64_t number, sqlite3 *handle)
{
    int cached, peak;
    sqlite3_db_status(handle, SQLITE_DBSTATUS_CACHE_USED, &cached, &peak, 0);
    if (cached > MAX_KEPT_CACHE)
        sqlite3_db_release_memory(handle);
    tw_sqlite_close(sqlite3_get_autocommit(handle) ? exchange(number, handle) : handle);
}
