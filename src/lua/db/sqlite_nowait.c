/*
 * A VFS (sqlite.org/vfs.html) that passes everything to the system's, except the reads that must
 * not wait. Those need a descriptor, and SQLite does not give out its own, so we open another.
 */
#include "lua/db/sqlite_nowait.h"

#include "platform/file.h"
#include "support/list.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/*
 * Closing any descriptor of a file drops all the locks that the process has on it, SQLite's too.
 * So the connections to a file share our descriptor, and the last of them closes it.
 */
typedef struct shared_file {
    tw_link link;
    dev_t device;
    ino_t inode;
    int fd; /* -1 if it could not be opened; reads then wait */
    int users;
} shared_file;

typedef struct wrapper {
    sqlite3_file base;
    sqlite3_io_methods methods;
    shared_file *shared; /* NULL for a journal or a temporary file */
    int fd;              /* the shared one, or -1 if reads of this file have to wait */
    _Alignas(int64_t) sqlite3_file real; /* last, since the system's VFS makes it longer */
} wrapper;

static sqlite3_vfs *system_vfs;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for the shared files */
static tw_link shared_files = TW_LIST(shared_files);

static _Thread_local bool refuses;
static _Thread_local unsigned refusals, reads_left;

static shared_file *find_or_add(const struct stat *info)
{
    tw_list_each (link, &shared_files) {
        shared_file *file = TW_CONTAINER(link, shared_file, link);
        if (file->device == info->st_dev && file->inode == info->st_ino)
            return file;
    }
    shared_file *file = malloc(sizeof *file);
    if (file) {
        *file = (shared_file){.device = info->st_dev, .inode = info->st_ino, .fd = -1};
        tw_list_append(&shared_files, &file->link);
    }
    return file;
}

static int share(wrapper *w, const char *path)
{
    struct stat info;
    if (stat(path, &info) < 0)
        return errno == ENOENT ? SQLITE_OK : SQLITE_CANTOPEN; /* removed since SQLite opened it */
    pthread_mutex_lock(&lock);
    w->shared = find_or_add(&info);
    if (w->shared) {
        w->shared->users++;
        if (w->shared->fd < 0)
            w->shared->fd = open(path, O_RDONLY | O_CLOEXEC);
        w->fd = w->shared->fd;
    }
    pthread_mutex_unlock(&lock);

    /* If the file was replaced between SQLite's open and ours, we have opened the wrong one. */
    int has_moved = 0;
    w->real.pMethods->xFileControl(&w->real, SQLITE_FCNTL_HAS_MOVED, &has_moved);
    if (has_moved)
        w->fd = -1;
    return w->shared ? SQLITE_OK : SQLITE_NOMEM;
}

static int close_file(sqlite3_file *file)
{
    wrapper *w = (wrapper *)file;
    int result = w->real.pMethods->xClose(&w->real);
    pthread_mutex_lock(&lock);
    if (w->shared && --w->shared->users == 0) {
        if (w->shared->fd >= 0)
            close(w->shared->fd);
        tw_unlink(&w->shared->link);
        free(w->shared);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

/* The system's VFS deals with the end of the file, and with any error other than a cache miss. */
static int read_file(sqlite3_file *file, void *out, int size, sqlite3_int64 offset)
{
    wrapper *w = (wrapper *)file;
    if (refuses && reads_left == 0)
        return SQLITE_IOERR_READ;
    reads_left--;
    for (ssize_t done = 0, got; refuses && w->fd >= 0; done += got) {
        if (done == size)
            return SQLITE_OK;
        got = tw_read_cached(w->fd, (char *)out + done, (size_t)(size - done), offset + done);
        if (got == -EAGAIN) {
            refusals++;
            return SQLITE_IOERR_READ;
        }
        if (got == -EOPNOTSUPP)
            w->fd = -1;
        if (got <= 0)
            break;
    }
    return w->real.pMethods->xRead(&w->real, out, size, offset);
}

// clang-format off
#define PASS_ON(method, parameters, arguments) \
    static int pass_##method parameters \
    { \
        f = &((wrapper *)f)->real; \
        return f->pMethods->method arguments; \
    }

PASS_ON(xWrite, (sqlite3_file *f, const void *in, int size, sqlite3_int64 at), (f, in, size, at))
PASS_ON(xTruncate, (sqlite3_file *f, sqlite3_int64 size), (f, size))
PASS_ON(xSync, (sqlite3_file *f, int flags), (f, flags))
PASS_ON(xFileSize, (sqlite3_file *f, sqlite3_int64 *size), (f, size))
PASS_ON(xLock, (sqlite3_file *f, int level), (f, level))
PASS_ON(xUnlock, (sqlite3_file *f, int level), (f, level))
PASS_ON(xCheckReservedLock, (sqlite3_file *f, int *is_held), (f, is_held))
PASS_ON(xFileControl, (sqlite3_file *f, int action, void *data), (f, action, data))
PASS_ON(xSectorSize, (sqlite3_file *f), (f))
PASS_ON(xDeviceCharacteristics, (sqlite3_file *f), (f))
PASS_ON(xShmMap, (sqlite3_file *f, int page, int size, int extend, volatile void **out),
        (f, page, size, extend, out))
PASS_ON(xShmLock, (sqlite3_file *f, int first, int count, int flags), (f, first, count, flags))
PASS_ON(xShmUnmap, (sqlite3_file *f, int removes), (f, removes))
PASS_ON(xFetch, (sqlite3_file *f, sqlite3_int64 at, int size, void **out), (f, at, size, out))
PASS_ON(xUnfetch, (sqlite3_file *f, sqlite3_int64 at, void *page), (f, at, page))
// clang-format on

static void pass_xShmBarrier(sqlite3_file *f)
{
    f = &((wrapper *)f)->real;
    f->pMethods->xShmBarrier(f);
}

static sqlite3_io_methods methods_around(const sqlite3_io_methods *real)
{
    enum { WITH_SHARED_MEMORY = 2, WITH_FETCH = 3 }; /* versions of the table */
    return (sqlite3_io_methods){
        .iVersion = real->iVersion < WITH_FETCH ? real->iVersion : WITH_FETCH,
        .xClose = close_file,
        .xRead = read_file,
        .xWrite = pass_xWrite,
        .xTruncate = pass_xTruncate,
        .xSync = pass_xSync,
        .xFileSize = pass_xFileSize,
        .xLock = pass_xLock,
        .xUnlock = pass_xUnlock,
        .xCheckReservedLock = pass_xCheckReservedLock,
        .xFileControl = pass_xFileControl,
        .xSectorSize = pass_xSectorSize,
        .xDeviceCharacteristics = pass_xDeviceCharacteristics,
        .xShmMap = real->iVersion >= WITH_SHARED_MEMORY && real->xShmMap ? pass_xShmMap : NULL,
        .xShmLock = pass_xShmLock,
        .xShmBarrier = pass_xShmBarrier,
        .xShmUnmap = pass_xShmUnmap,
        .xFetch = pass_xFetch,
        .xUnfetch = pass_xUnfetch,
    };
}

static int open_file(sqlite3_vfs *vfs, const char *path, sqlite3_file *file, int flags,
                     int *flags_used)
{
    (void)vfs;
    wrapper *w = (wrapper *)file;
    *w = (wrapper){.fd = -1};
    int result = system_vfs->xOpen(system_vfs, path, &w->real, flags, flags_used);
    if (!w->real.pMethods)
        return result;
    w->methods = methods_around(w->real.pMethods);
    file->pMethods = &w->methods; /* SQLite now closes the file, even if this call fails */
    bool holds_pages = path && flags & (SQLITE_OPEN_MAIN_DB | SQLITE_OPEN_WAL);
    return result == SQLITE_OK && holds_pages ? share(w, path) : result;
}

/* It is the default so that another binding's connections count among a file's users too. */
void tw_nowait_install(void)
{
    static sqlite3_vfs vfs;
    system_vfs = sqlite3_vfs_find(NULL);
    if (!system_vfs)
        return;
    vfs = *system_vfs;
    vfs.zName = "tidewheel";
    vfs.szOsFile += (int)sizeof(wrapper);
    vfs.xOpen = open_file;
    sqlite3_vfs_register(&vfs, true);
}

unsigned tw_nowait_set(bool refuse)
{
    refuses = refuse;
    reads_left = UINT_MAX;
    return refusals;
}

void tw_nowait_limit(unsigned reads)
{
    reads_left = reads;
}
