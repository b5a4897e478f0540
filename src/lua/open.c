/* tidewheel.core.open: Lua files that io.open cannot give. No call waits for another process. */
#include "lua/host.h"
#include "reactor/reactor.h"
#include "stream/queue.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Without O_NONBLOCK, opening a FIFO would stop the loop. */
enum { READING = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY };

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

/* Opens one name at a time, and follows no link. */
static int walk(int root, const char *path)
{
    char copy[PATH_MAX], *rest;
    if (snprintf(copy, sizeof copy, "./%s", path) >= (int)sizeof copy)
        return -ENAMETOOLONG;
    int fd = root;
    for (char *name = strtok_r(copy, "/", &rest); name && fd >= 0;) {
        char *following = strtok_r(NULL, "/", &rest);
        int folder = fd;
        fd = openat(folder, name, O_NOFOLLOW | (following ? O_PATH | O_CLOEXEC : READING));
        if (fd < 0)
            fd = -errno;
        if (folder != root)
            close(folder);
        name = following;
    }
    return fd;
}

static bool leads_up(const char *path)
{
    for (const char *at = path; (at = strstr(at, "..")); at++)
        if ((at == path || at[-1] == '/') && (at[2] == '/' || at[2] == '\0'))
            return true;
    return false;
}

/* The root is opened each time, so that a link to it can be switched to a new release. */
static int open_beneath(const char *root_path, const char *path, bool follows)
{
    if (leads_up(path))
        return -EXDEV;
    int root = open(root_path, O_PATH | O_DIRECTORY | O_CLOEXEC), fd = -1;
    if (root < 0)
        return -errno;
    if (follows) {
        struct open_how how = {.flags = READING,
                               .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
        fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
        fd = fd < 0 ? -errno : fd;
    }
    /* Linux before 5.6, a sandbox that bars the call, or a rename that raced with it. */
    if (!follows || fd == -ENOSYS || fd == -EPERM || fd == -EAGAIN)
        fd = walk(root, path);
    close(root);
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
    bool unfit = rc == -EXDEV || rc == -ELOOP || rc == -ENAMETOOLONG || rc == -ENXIO;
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
