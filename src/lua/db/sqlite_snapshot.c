#include "lua/db/sqlite_snapshot.h"

#include "lua/db/sqlite_shelf.h"

#include <string.h>

/* The WAL index (sqlite.org/walformat.html): every commit changes the third word, iChange. */
enum { INDEX_PAGE = 32768, CHANGE_COUNTER = 2 };

static void run(sqlite3_stmt *statement)
{
    sqlite3_step(statement);
    sqlite3_reset(statement);
}

void tw_snapshot_end(tw_snapshot *snapshot)
{
    if (!tw_linked(&snapshot->ender.link))
        return;
    tw_unlink(&snapshot->ender.link);
    run(snapshot->end);
}

static void end_after_pass(tw_task *task)
{
    run(TW_CONTAINER(task, tw_snapshot, ender)->end);
}

static bool has_wal(sqlite3 *handle)
{
    sqlite3_stmt *mode;
    sqlite3_prepare_v2(handle, "PRAGMA journal_mode", -1, &mode, NULL);
    const unsigned char *name = sqlite3_step(mode) == SQLITE_ROW ? sqlite3_column_text(mode, 0) : 0;
    bool is_wal = name && strcmp((const char *)name, "wal") == 0;
    sqlite3_finalize(mode);
    return is_wal;
}

void tw_snapshot_enable(tw_snapshot *snapshot, sqlite3 *handle)
{
    sqlite3_file *file;
    volatile void *index = NULL;
    if (snapshot->commits || !has_wal(handle) ||
        sqlite3_file_control(handle, "main", SQLITE_FCNTL_FILE_POINTER, &file) != SQLITE_OK ||
        file->pMethods->xShmMap(file, 0, INDEX_PAGE, 0, &index) != SQLITE_OK || !index ||
        sqlite3_prepare_v2(handle, TW_OWN_SQL "BEGIN", -1, &snapshot->begin, NULL) != SQLITE_OK ||
        sqlite3_prepare_v2(handle, TW_OWN_SQL "ROLLBACK", -1, &snapshot->end, NULL) != SQLITE_OK)
        return;
    snapshot->ender.event_step = end_after_pass;
    snapshot->commits = (const volatile uint32_t *)index + CHANGE_COUNTER;
}

void tw_snapshot_refresh(tw_snapshot *snapshot, bool share)
{
    uint32_t commits = *snapshot->commits;
    if (commits != snapshot->commits_seen)
        tw_snapshot_end(snapshot);
    if (!share || tw_linked(&snapshot->ender.link))
        return;
    snapshot->commits_seen = commits;
    run(snapshot->begin);
    tw_after_pass(&snapshot->ender);
}
