/* tidewheel.core.open: Lua files that io.open cannot give. No call waits for another process. */
#include "lua/runtime/host.h"
#include "platform/libc.h"
#include "reactor/reactor.h"
#include "stream/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Without O_NONBLOCK, opening a FIFO would stop the loop. */
enum { READING = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY };
enum { PASSING = O_PATH | O_DIRECTORY | O_CLOEXEC, MAX_LINKS = 40 };

/* File times come from a coarse clock: a second change so soon may leave them as they were. */
#define SETTLING (20 * TW_MS)

static int l_close_file(lua_State *L)
{
    const luaL_Stream *stream = luaL_checkudata(L, 1, LUA_FILEHANDLE);
    return luaL_fileresult(L, fclose(stream->f) == 0, NULL);
}

/* Pushes a file that counts as closed until `attach`. */
static luaL_Stream *l_new_file(lua_State *L)
{
    luaL_Stream *stream = lua_newuserdatauv(L, sizeof *stream, 0);
    *stream = (luaL_Stream){0};
    luaL_setmetatable(L, LUA_FILEHANDLE);
    return stream;
}

/* Takes a descriptor over, or passes on the negative errno in its place. */
static int attach(luaL_Stream *stream, int fd, const char *mode)
{
    if (fd < 0)
        return fd;
    stream->f = fdopen(fd, mode);
    if (!stream->f) {
        close(fd);
        return -ENOMEM;
    }
    (void)setvbuf(stream->f, NULL, _IONBF, 0);
    stream->closef = l_close_file;
    return 0;
}

/*
 * A path is opened one name at a time, and the kernel is never given a link or ".." to follow, so
 * nothing that is renamed meanwhile can lead out of the root. openat2 would do this in one call,
 * but old kernels lack it and sandboxes such as systemd's refuse it.
 */
typedef struct walk {
    int root, folder;
    int links_left;
    size_t at; /* the names before this offset are real folders, and lead to `folder` */
    char path[PATH_MAX];
} walk;

static void enter(walk *w, int folder, size_t at)
{
    if (w->folder != w->root)
        close(w->folder);
    w->folder = folder;
    w->at = at;
}

/* Puts `text` in place of the path's bytes from `from` up to `to`. */
static int splice_path(walk *w, size_t from, size_t to, const char *text, size_t len)
{
    size_t rest = strlen(w->path + to) + 1;
    if (from + len + rest > sizeof w->path)
        return -ENAMETOOLONG;
    memmove(w->path + from + len, w->path + to, rest);
    memcpy(w->path + from, text, len);
    return 0;
}

/* Takes a ".." that ends at `end` out of the path, with the folder before it, and starts again. */
static int go_up(walk *w, size_t end)
{
    if (w->at == 0)
        return -EXDEV;
    size_t parent = w->at - 1;
    while (parent > 0 && w->path[parent - 1] != '/')
        parent--;
    enter(w, w->root, 0);
    return splice_path(w, parent, end, "", 0);
}

/* `name` could not be opened. If it is a link, its target takes its place in the path. */
static int follow(walk *w, const char *name, int problem)
{
    if (problem == -ENOENT)
        return problem;
    char target[PATH_MAX];
    ssize_t len = readlinkat(w->folder, name, target, sizeof target);
    if (len <= 0)
        return problem;
    if (w->links_left-- == 0)
        return -ELOOP;
    if (target[0] == '/')
        return -EXDEV;
    return splice_path(w, w->at, w->at + strlen(name), target, (size_t)len);
}

static int walk_to_the_end(walk *w)
{
    int rc = 0;
    while (rc == 0) {
        char name[NAME_MAX + 1];
        size_t len = strcspn(w->path + w->at, "/");
        if (len >= sizeof name)
            return -ENAMETOOLONG;
        memcpy(name, w->path + w->at, len);
        name[len] = '\0';
        bool is_last = w->path[w->at + len] == '\0';
        size_t end = w->at + len + !is_last;

        if (strcmp(name, "..") == 0) {
            rc = go_up(w, end);
        } else if (!is_last && (len == 0 || strcmp(name, ".") == 0)) {
            rc = splice_path(w, w->at, end, "", 0);
        } else {
            int fd =
                openat(w->folder, len ? name : ".", O_NOFOLLOW | (is_last ? READING : PASSING));
            if (fd < 0)
                rc = follow(w, name, -errno);
            else if (is_last)
                return fd;
            else
                enter(w, fd, end);
        }
    }
    return rc;
}

/* The root is opened each time, so that a link to it can be switched to a new release. */
static int open_beneath(const char *root, const char *path, bool follows)
{
    walk w; /* not cleared, since its path is large */
    size_t size = strlen(path) + 1;
    if (size > sizeof w.path)
        return -ENAMETOOLONG;
    memcpy(w.path, path, size);
    w.at = 0;
    w.links_left = follows ? MAX_LINKS : 0;
    w.root = w.folder = open(root, PASSING);
    if (w.root < 0)
        return -errno;
    int fd = walk_to_the_end(&w);
    enter(&w, w.root, 0);
    close(w.root);
    return fd;
}

static lua_Integer nanoseconds(struct timespec time)
{
    uint64_t total = (uint64_t)time.tv_sec * 1000 * TW_MS + (uint64_t)time.tv_nsec; /* may wrap */
    return (lua_Integer)total;
}

static void l_push_facts(lua_State *L, const struct stat *info)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    lua_createtable(L, 0, 16);
    tw_set_integer(L, "size", info->st_size);
    tw_set_integer(L, "modified", info->st_mtim.tv_sec);
    tw_set_integer(L, "written", nanoseconds(info->st_mtim));
    tw_set_integer(L, "changed", nanoseconds(info->st_ctim));
    tw_set_integer(L, "inode", (lua_Integer)info->st_ino);
    lua_pushboolean(L, nanoseconds(now) - SETTLING > nanoseconds(info->st_ctim));
    lua_setfield(L, -2, "settled");
}

/* open.beneath(root, path, follows_links) -> file, facts | nil, message, code */
static int l_beneath(lua_State *L)
{
    const char *root = tw_check_text(L, 1), *path = tw_check_text(L, 2);
    bool follows = lua_toboolean(L, 3);
    luaL_Stream *stream = l_new_file(L);
    int fd = open_beneath(root, path, follows);
    struct stat info = {0};
    int problem = fd < 0 ? 0 : fstat(fd, &info) < 0 ? -errno : S_ISREG(info.st_mode) ? 0 : -ENOENT;
    if (problem) {
        close(fd);
        if (S_ISDIR(info.st_mode))
            return tw_push_failure(L, path, "it is a folder", "folder");
        fd = problem;
    }
    int rc = attach(stream, fd, "r");
    bool is_socket = rc == -ENXIO || rc == -EOPNOTSUPP; /* systems differ */
    bool unfit = rc == -EXDEV || rc == -ELOOP || rc == -ENAMETOOLONG || is_socket;
    if (rc < 0)
        return tw_push_errno(L, path, unfit ? -ENOENT : rc);
    l_push_facts(L, &info);
    return 2;
}

/* open.is_unchanged(path, inode, changed) -> boolean */
static int l_is_unchanged(lua_State *L)
{
    struct stat info;
    lua_pushboolean(L, stat(tw_check_text(L, 1), &info) == 0 &&
                           (lua_Integer)info.st_ino == luaL_checkinteger(L, 2) &&
                           nanoseconds(info.st_ctim) == luaL_checkinteger(L, 3));
    return 1;
}

static lua_Integer passes;

static void count_pass(tw_task *task)
{
    (void)task;
    passes++;
}

/* open.pass() -> a number that stays the same until the loop next looks for input */
static int l_pass(lua_State *L)
{
    static tw_task counter = {.event_step = count_pass};
    tw_after_pass(&counter);
    lua_pushinteger(L, passes);
    return 1;
}

/* open.temporary() -> file | nil, message, code. It is in the spool's folder, and has no name. */
static int l_temporary(lua_State *L)
{
    luaL_Stream *stream = l_new_file(L);
    int rc = attach(stream, tw_spool_open_file(), "w+");
    return rc < 0 ? tw_push_errno(L, "cannot make a temporary file", rc) : 1;
}

TW_EXPORT int luaopen_tidewheel_core_open(lua_State *L)
{
    static const luaL_Reg functions[] = {{"beneath", l_beneath},
                                         {"is_unchanged", l_is_unchanged},
                                         {"pass", l_pass},
                                         {"temporary", l_temporary},
                                         {NULL, NULL}};
    tw_host_claim(L);
    luaL_newlib(L, functions);
    return 1;
}
