#include "lua/db/sqlite_call.h"

#include "lua/db/sqlite_nowait.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { STEPS_BETWEEN_CHECKS = 1000, SLOW_RUNS = 16 };
enum { READS_ON_LOOP = 512 }; /* count(*) reads a whole table in one step */

double tw_sqlite_clock(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

tw_cell tw_cell_next(const char **at, const char **bytes)
{
    tw_cell cell;
    memcpy(&cell, *at, sizeof cell);
    *bytes = *at + sizeof cell;
    *at = *bytes + (cell.type == SQLITE_TEXT || cell.type == SQLITE_BLOB ? cell.integer : 0);
    return cell;
}

static int fail(tw_sqlite_call *call, int result, char *message)
{
    call->message = message;
    return result;
}

static int must_stop(void *context)
{
    const tw_sqlite_connection *c = context;
    return c->call && (c->is_closed || tw_sqlite_clock() > c->call->deadline);
}

/* Sleeps before another try at a lock, and says whether there is to be one. */
static int wait_for_lock(void *context, int tries)
{
    (void)tries;
    const tw_sqlite_connection *c = context;
    if (!c->call || c->call->is_on_loop || must_stop(context))
        return false;
    poll(NULL, 0, 1);
    return true;
}

static int note_state(void *context, int action, const char *first, const char *second,
                      const char *database, const char *trigger)
{
    (void)first;
    (void)trigger;
    tw_sqlite_connection *c = context;
    if ((action == SQLITE_PRAGMA && second) || action == SQLITE_ATTACH ||
        (action == SQLITE_INSERT && database && strcmp(database, "temp") == 0))
        c->is_marked = true;
    return SQLITE_OK;
}

static void refuse_on_reader(sqlite3_context *context, int count, sqlite3_value **arguments)
{
    (void)count;
    (void)arguments;
    sqlite3_result_error(context,
                         "the last write was on another connection: use RETURNING or "
                         "rows.affected, or ask inside transaction()",
                         -1);
}

static int open_handle(tw_sqlite_connection *c)
{
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    int result = sqlite3_open_v2(c->path, &c->handle, flags, NULL);
    if (result != SQLITE_OK)
        return result;
    sqlite3_extended_result_codes(c->handle, true);
    sqlite3_db_config(c->handle, SQLITE_DBCONFIG_DQS_DML, false, NULL); /* "a" is always a name */
    sqlite3_progress_handler(c->handle, STEPS_BETWEEN_CHECKS, must_stop, c);
    sqlite3_busy_handler(c->handle, wait_for_lock, c);
    if (c->writes)
        return sqlite3_set_authorizer(c->handle, note_state, c);
    static const char *const names[] = {"last_insert_rowid", "changes", "total_changes", NULL};
    for (const char *const *name = names; *name && result == SQLITE_OK; name++)
        result = sqlite3_create_function(c->handle, *name, 0, SQLITE_UTF8, NULL, refuse_on_reader,
                                         NULL, NULL);
    return result;
}

/* Before 3.51.3, SQLite can lose a commit when two connections write or checkpoint at once. So
 * writers take a lock of ours too, which also covers the checkpoint that follows a commit. */
static int lock(tw_sqlite_connection *c)
{
    if (c->is_locked || !c->writes || sqlite3_db_readonly(c->handle, "main"))
        return SQLITE_OK;
    if (c->lock_fd < 0) {
        struct stat info;
        char *name = sqlite3_mprintf("%s-lock", sqlite3_db_filename(c->handle, "main"));
        if (name && stat(c->path, &info) == 0)
            c->lock_fd = open(name, O_RDONLY | O_CREAT | O_CLOEXEC, info.st_mode & DEFFILEMODE);
        int cause = errno;
        sqlite3_free(name);
        if (c->lock_fd < 0)
            return fail(c->call, SQLITE_CANTOPEN,
                        sqlite3_mprintf("cannot open its lock file (%s)", strerror(cause)));
    }
    while (flock(c->lock_fd, LOCK_EX | LOCK_NB) != 0) {
        if (!wait_for_lock(c, 0))
            return fail(c->call, SQLITE_BUSY, sqlite3_mprintf("another writer holds its lock"));
    }
    c->is_locked = true;
    return SQLITE_OK;
}

static void unlock(tw_sqlite_connection *c)
{
    if (c->is_locked)
        flock(c->lock_fd, LOCK_UN);
    c->is_locked = false;
}

static int compile(tw_sqlite_call *call, sqlite3_stmt **statement)
{
    sqlite3 *handle = call->connection->handle;
    const char *rest;
    int result = sqlite3_prepare_v2(handle, call->sql.data, -1, statement, &rest);
    if (result != SQLITE_OK)
        return result;
    sqlite3_stmt *second = NULL;
    if (*statement && sqlite3_prepare_v2(handle, rest, -1, &second, NULL) == SQLITE_OK && !second)
        return SQLITE_OK;
    sqlite3_finalize(second);
    sqlite3_finalize(*statement);
    return fail(call, SQLITE_ERROR, sqlite3_mprintf("a query is one statement: use script()"));
}

/* Puts the call's statement first among those that are kept, in place of the one used longest ago
 * if it is new. */
static int prepare(tw_sqlite_call *call)
{
    struct tw_kept_statement *kept = call->connection->kept, found = {0};
    size_t place = 0;
    for (; place < TW_KEPT_STATEMENTS && kept[place].statement; place++) {
        const char *sql = sqlite3_sql(kept[place].statement);
        if (sql && strcmp(sql, call->sql.data) == 0) {
            found = kept[place];
            break;
        }
    }
    int result = found.statement ? SQLITE_OK : compile(call, &found.statement);
    if (result != SQLITE_OK)
        return result;
    if (place == TW_KEPT_STATEMENTS)
        sqlite3_finalize(kept[--place].statement);
    memmove(kept + 1, kept, place * sizeof *kept);
    kept[0] = found;
    return SQLITE_OK;
}

static int bind_cell(sqlite3_stmt *statement, int parameter, const char *at)
{
    const char *bytes;
    tw_cell cell = tw_cell_next(&at, &bytes);
    switch (cell.type) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(statement, parameter, cell.integer);
    case SQLITE_FLOAT:
        return sqlite3_bind_double(statement, parameter, cell.real);
    case SQLITE_TEXT:
        return sqlite3_bind_text64(statement, parameter, bytes, (size_t)cell.integer, SQLITE_STATIC,
                                   SQLITE_UTF8);
    case SQLITE_BLOB:
        return sqlite3_bind_blob64(statement, parameter, bytes, (size_t)cell.integer,
                                   SQLITE_STATIC);
    default:
        return SQLITE_OK;
    }
}

/* To SQLite, $2 is a name, whose parameter is numbered by where it first appears. */
static int bind_cells(tw_sqlite_call *call, sqlite3_stmt *statement, const char **cells)
{
    long wanted = 0;
    for (int i = 1; i <= sqlite3_bind_parameter_count(statement); i++) {
        const char *name = sqlite3_bind_parameter_name(statement, i);
        char *end = NULL;
        long number = name ? strtol(name + 1, &end, 10) : i;
        if (number < 1 || (name && *end))
            return fail(
                call, TW_SQLITE_MISUSE,
                sqlite3_mprintf("%s is no placeholder: write $1, or CAST($1 AS type)", name));
        wanted = number > wanted ? number : wanted;
        int result = number > call->value_count ? 0 : bind_cell(statement, i, cells[number - 1]);
        if (result != SQLITE_OK)
            return result;
    }
    if (wanted == call->value_count)
        return SQLITE_OK;
    return fail(
        call, TW_SQLITE_MISUSE,
        sqlite3_mprintf("the statement takes %ld values, not %d", wanted, call->value_count));
}

static int bind_values(tw_sqlite_call *call, sqlite3_stmt *statement)
{
    const char **cells = malloc(((size_t)call->value_count + 1) * sizeof *cells);
    if (!cells)
        return SQLITE_NOMEM;
    const char *at = call->values.data, *bytes;
    for (int i = 0; i < call->value_count; i++) {
        cells[i] = at;
        tw_cell_next(&at, &bytes);
    }
    int result = bind_cells(call, statement, cells);
    free((void *)cells);
    return result;
}

static void add_bytes(sqlite3_str *cells, const char *bytes, size_t len)
{
    tw_cell cell = {.type = SQLITE_BLOB, .integer = (int64_t)len};
    sqlite3_str_append(cells, (const char *)&cell, sizeof cell);
    if (len > 0)
        sqlite3_str_append(cells, bytes, (int)len);
}

static void add_name(sqlite3_str *cells, const char *name)
{
    add_bytes(cells, name ? name : "", name ? strlen(name) + 1 : 1);
}

static void add_column(sqlite3_str *cells, sqlite3_stmt *statement, int column)
{
    sqlite3_value *value = sqlite3_column_value(statement, column);
    tw_cell cell = {.type = sqlite3_value_type(value)};
    if (cell.type == SQLITE_TEXT || cell.type == SQLITE_BLOB) {
        const void *bytes =
            cell.type == SQLITE_TEXT ? sqlite3_value_text(value) : sqlite3_value_blob(value);
        add_bytes(cells, bytes, bytes ? (size_t)sqlite3_value_bytes(value) : 0);
        return;
    }
    if (cell.type == SQLITE_FLOAT)
        cell.real = sqlite3_value_double(value);
    else
        cell.integer = sqlite3_value_int64(value);
    sqlite3_str_append(cells, (const char *)&cell, sizeof cell);
}

/* The columns are read after the first step, which compiles the statement again if a table has
 * changed. */
static int collect(tw_sqlite_call *call, sqlite3_stmt *statement)
{
    sqlite3 *handle = call->connection->handle;
    int64_t changes = sqlite3_total_changes64(handle);
    int result = sqlite3_step(statement);
    call->cells = sqlite3_str_new(handle);
    call->width = sqlite3_column_count(statement);
    for (int i = 0; i < call->width; i++) {
        add_name(call->cells, sqlite3_column_name(statement, i));
        add_name(call->cells, sqlite3_column_decltype(statement, i));
    }
    for (; result == SQLITE_ROW; result = sqlite3_step(statement), call->rows++) {
        for (int i = 0; i < call->width; i++)
            add_column(call->cells, statement, i);
        if (sqlite3_str_errcode(call->cells))
            break;
    }
    if (sqlite3_str_errcode(call->cells))
        return fail(call, SQLITE_TOOBIG, sqlite3_mprintf("the result is too large: use LIMIT"));
    bool has_changed = sqlite3_total_changes64(handle) != changes;
    call->affected = has_changed ? sqlite3_changes64(handle) : call->rows;
    return result == SQLITE_DONE ? SQLITE_OK : result;
}

static int query(tw_sqlite_call *call)
{
    int result = prepare(call);
    if (result != SQLITE_OK)
        return result;
    struct tw_kept_statement *kept = call->connection->kept;
    if (!call->connection->writes && !sqlite3_stmt_readonly(kept->statement))
        return TW_SQLITE_WRITES;
    if (call->is_on_loop && kept->slow_runs > 0) {
        kept->slow_runs--;
        return SQLITE_INTERRUPT;
    }
    result = bind_values(call, kept->statement);
    if (result == SQLITE_OK)
        result = collect(call, kept->statement);
    if (result == SQLITE_INTERRUPT)
        kept->slow_runs = SLOW_RUNS;
    sqlite3_reset(kept->statement);
    sqlite3_clear_bindings(kept->statement);
    return result;
}

static int perform(tw_sqlite_call *call)
{
    tw_sqlite_connection *c = call->connection;
    int result = c->handle ? SQLITE_OK : open_handle(c);
    if (result == SQLITE_OK)
        result = lock(c);
    if (result != SQLITE_OK)
        return result;
    return call->is_script ? sqlite3_exec(c->handle, call->sql.data, NULL, NULL, NULL)
                           : query(call);
}

void tw_sqlite_call_run(tw_sqlite_call *call)
{
    tw_sqlite_connection *c = call->connection;
    if (c->snapshot.commits)
        tw_snapshot_refresh(&c->snapshot, call->is_on_loop);
    c->call = call;
    tw_nowait_set(call->is_on_loop);
    tw_nowait_limit(READS_ON_LOOP);
    call->result = perform(call);
    tw_nowait_set(false);
    c->call = NULL;
    if (call->result > 0 && !call->message) {
        bool is_latest = sqlite3_extended_errcode(c->handle) == call->result;
        call->message = sqlite3_mprintf("%s", is_latest ? sqlite3_errmsg(c->handle)
                                                        : sqlite3_errstr(call->result));
    }
    if (c->handle && sqlite3_get_autocommit(c->handle))
        unlock(c);
}

tw_sqlite_connection *tw_sqlite_connection_new(const char *path, bool writes)
{
    size_t size = strlen(path) + 1;
    tw_sqlite_connection *c = malloc(sizeof *c + size);
    if (!c)
        return NULL;
    *c = (tw_sqlite_connection){.users = 1, .writes = writes, .lock_fd = -1};
    memcpy(c->path, path, size);
    return c;
}

void tw_sqlite_connection_release(tw_sqlite_connection *c)
{
    if (--c->users > 0)
        return;
    /* Only these are ours to finalize: a virtual table has statements of its own. */
    for (size_t i = 0; i < TW_KEPT_STATEMENTS; i++)
        sqlite3_finalize(c->kept[i].statement);
    sqlite3_finalize(c->snapshot.begin);
    sqlite3_finalize(c->snapshot.end);
    sqlite3_close_v2(c->handle);
    unlock(c);
    if (c->lock_fd >= 0)
        close(c->lock_fd);
    free(c);
}
