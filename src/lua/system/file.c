/* tidewheel.core.file: reading and replacing whole files, on the thread pool. */
#include "lua/fiber/errand.h"

#include "lua/runtime/host.h"
#include "platform/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATH, CONTENT };
enum { NOT_REGULAR = -ESPIPE, TOO_LARGE = -EOVERFLOW };
enum { PERMISSIONS = 07777 };

typedef struct file_call {
    tw_errand errand;
    size_t max_size;
    int mode; /* -1 keeps the old file's */
    bool syncs;
} file_call;

static int l_push_problem(lua_State *L, const char *verb, const tw_errand *errand)
{
    const char *what = lua_pushfstring(L, "cannot %s %s", verb, errand->texts[PATH].data);
    if (errand->error == NOT_REGULAR)
        return tw_push_failure(L, what, "not a regular file", "io");
    if (errand->error == TOO_LARGE)
        return tw_push_failure(L, what, "it is larger than max_size", "too_long");
    return tw_push_errno(L, what, errand->error);
}

/* The size is only a hint: a file may grow, and those in /proc claim to be empty. */
static int read_all(int fd, file_call *call)
{
    tw_errand *e = &call->errand;
    struct stat info;
    if (fstat(fd, &info) < 0)
        return -errno;
    if (!S_ISREG(info.st_mode))
        return NOT_REGULAR;
    if ((size_t)info.st_size > call->max_size)
        return TOO_LARGE;
    for (size_t capacity = 0; e->output_len <= call->max_size;) {
        if (e->output_len == capacity) {
            capacity = capacity ? 2 * capacity : (size_t)info.st_size + BUFSIZ;
            char *grown = realloc(e->output, capacity);
            if (!grown)
                return -ENOMEM;
            e->output = grown;
        }
        ssize_t got = read(fd, e->output + e->output_len, capacity - e->output_len);
        if (got <= 0)
            return got < 0 ? -errno : 0;
        e->output_len += (size_t)got;
    }
    return TOO_LARGE;
}

/* Without O_NONBLOCK, opening a FIFO would hold the thread until it had a writer. */
static void run_read(tw_errand *errand)
{
    int fd = open(errand->texts[PATH].data, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    errand->error = fd < 0 ? -errno : read_all(fd, (file_call *)errand);
    if (fd >= 0)
        close(fd);
}

static int l_push_content(lua_State *L, tw_errand *errand)
{
    if (errand->error)
        return l_push_problem(L, "read", errand);
    lua_pushlstring(L, errand->output, errand->output_len);
    return 1;
}

/* file.read(path, max_size) -> content | nil, message, code. Waits. */
static int l_read(lua_State *L)
{
    static const tw_errand_kind kind = {"read_file", TW_DISK, run_read, l_push_content};
    tw_check_text(L, 1);
    size_t max_size = (size_t)luaL_checkinteger(L, 2);
    file_call *call = tw_errand_new(L, &kind, sizeof *call, 1);
    call->max_size = max_size;
    return tw_errand_await(L);
}

/* Where the content is to go. A symbolic link stays, and the file behind it is replaced. */
typedef struct target {
    char path[PATH_MAX], folder[PATH_MAX];
    struct stat old;
    bool exists;
} target;

static int find_target(target *t, const char *path)
{
    t->exists = lstat(path, &t->old) == 0;
    if (!t->exists && errno != ENOENT)
        return -errno;
    if (!t->exists)
        snprintf(t->path, sizeof t->path, "%s", path);
    else if (!realpath(path, t->path) || stat(t->path, &t->old) < 0 ||
             faccessat(AT_FDCWD, t->path, W_OK, AT_EACCESS) < 0)
        return -errno;
    const char *slash = strrchr(t->path, '/');
    snprintf(t->folder, sizeof t->folder, "%.*s.", slash ? (int)(slash + 1 - t->path) : 0, t->path);
    return !t->exists || S_ISREG(t->old.st_mode) ? 0 : NOT_REGULAR;
}

static int fill(int fd, const file_call *call, const target *t)
{
    for (tw_slice rest = call->errand.texts[CONTENT]; rest.len > 0;) {
        ssize_t written = write(fd, rest.data, rest.len);
        if (written < 0)
            return -errno;
        rest = (tw_slice){rest.data + written, rest.len - (size_t)written};
    }
    /* Only root may give a file away, but its owner may keep its group. */
    mode_t kept = PERMISSIONS;
    if (t->exists && fchown(fd, t->old.st_uid, t->old.st_gid) < 0)
        kept = fchown(fd, (uid_t)-1, t->old.st_gid) < 0 ? S_IRWXU | S_IRWXO : ACCESSPERMS;
    if ((call->mode >= 0 || t->exists) &&
        fchmod(fd, call->mode >= 0 ? (mode_t)call->mode : t->old.st_mode & kept) < 0)
        return -errno;
    return call->syncs ? tw_sync_file(fd) : 0;
}

static int sync_folder(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == EACCES ? 0 : -errno;
    int rc = tw_sync_file(fd);
    close(fd);
    return rc == -EINVAL ? 0 : rc;
}

/* Not mkstemp: a new file is to get the umask's permissions, which a thread cannot ask for. */
static int replace(const file_call *call, const target *t)
{
    static atomic_uint counter;
    char draft[PATH_MAX + 64];
    int fd;
    do {
        snprintf(draft, sizeof draft, "%stidewheel-%d-%u", t->folder, (int)getpid(), counter++);
        fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                  t->exists || call->mode >= 0 ? 0600 : 0666);
    } while (fd < 0 && errno == EEXIST);
    if (fd < 0)
        return -errno;
    int rc = fill(fd, call, t);
    if (close(fd) < 0 && rc == 0)
        rc = -errno;
    if (rc == 0 && rename(draft, t->path) < 0)
        rc = -errno;
    if (rc < 0)
        unlink(draft);
    return rc == 0 && call->syncs ? sync_folder(t->folder) : rc;
}

static void run_write(tw_errand *errand)
{
    target t;
    int rc = find_target(&t, errand->texts[PATH].data);
    errand->error = rc < 0 ? rc : replace((file_call *)errand, &t);
}

static int l_push_written(lua_State *L, tw_errand *errand)
{
    if (errand->error)
        return l_push_problem(L, "write", errand);
    lua_pushboolean(L, 1);
    return 1;
}

/* file.write(path, content, [mode], syncs) -> true | nil, message, code. Waits. */
static int l_write(lua_State *L)
{
    static const tw_errand_kind kind = {"write_file", TW_DISK, run_write, l_push_written};
    tw_check_text(L, 1);
    int mode = lua_isnoneornil(L, 3) ? -1 : (int)(luaL_checkinteger(L, 3) & PERMISSIONS);
    bool syncs = lua_toboolean(L, 4);
    file_call *call = tw_errand_new(L, &kind, sizeof *call, 2);
    call->errand.work.key = call->errand.texts[PATH].data;
    call->mode = mode;
    call->syncs = syncs;
    return tw_errand_await(L);
}

TW_EXPORT int luaopen_tidewheel_core_file(lua_State *L)
{
    static const luaL_Reg functions[] = {{"read", l_read}, {"write", l_write}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
