/* tidewheel.core.daemon: who this process is, and what a master opens for its workers. */
#include "lua/fiber/scheduler.h"
#include "lua/runtime/host.h"
#include "platform/file.h"
#include "platform/process.h"
#include "stream/buf.h"
#include "stream/socket.h"
#include "support/blocks.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static int l_push_integer(lua_State *L, lua_Integer value)
{
    lua_pushinteger(L, value);
    return 1;
}

static int l_uid(lua_State *L)
{
    return l_push_integer(L, geteuid());
}

/* daemon.cores() -> how many this process may run on */
static int l_cores(lua_State *L)
{
    return l_push_integer(L, tw_core_count());
}

static lua_Integer soft_limit(int resource)
{
    struct rlimit limit;
    bool is_set = getrlimit(resource, &limit) == 0 && limit.rlim_cur < (rlim_t)LUA_MAXINTEGER;
    return is_set ? (lua_Integer)limit.rlim_cur : LUA_MAXINTEGER;
}

/* daemon.release_spare_memory(): gives up all that is kept only to be used again */
static int l_release_spare_memory(lua_State *L)
{
    (void)L;
    tw_fiber_empty_pool();
    tw_buf_empty_pool();
    tw_block_release_spares();
    return 0;
}

/* daemon.memory_sizes() -> bytes: the machine's, and this process's limits on addresses and data */
static int l_memory_sizes(lua_State *L)
{
    lua_pushinteger(L, (lua_Integer)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    lua_pushinteger(L, soft_limit(RLIMIT_AS));
    lua_pushinteger(L, soft_limit(RLIMIT_DATA));
    return 3;
}

/* daemon.umask(mask) -> the previous one */
static int l_umask(lua_State *L)
{
    return l_push_integer(L, umask((mode_t)luaL_checkinteger(L, 1)));
}

/* daemon.real_path(path) -> absolute, and through every link | nil, message, code */
static int l_real_path(lua_State *L)
{
    char path[PATH_MAX];
    if (!realpath(tw_check_text(L, 1), path))
        return tw_push_errno(L, lua_tostring(L, 1), -errno);
    lua_pushstring(L, path);
    return 1;
}

/* daemon.take_env(name) -> value | nil, which programs that we start will not see */
static int l_take_env(lua_State *L)
{
    const char *name = tw_check_text(L, 1);
    lua_pushstring(L, getenv(name));
    unsetenv(name);
    return 1;
}

/* daemon.can_write(path) -> boolean */
static int l_can_write(lua_State *L)
{
    lua_pushboolean(L, access(tw_check_text(L, 1), W_OK) == 0);
    return 1;
}

/* daemon.user(name) -> uid, gid | nil */
static int l_user(lua_State *L)
{
    const struct passwd *user = getpwnam(tw_check_text(L, 1));
    return user ? l_push_integer(L, user->pw_uid) + l_push_integer(L, user->pw_gid) : 0;
}

/* daemon.group(name) -> gid | nil */
static int l_group(lua_State *L)
{
    const struct group *group = getgrnam(tw_check_text(L, 1));
    return group ? l_push_integer(L, group->gr_gid) : 0;
}

/* daemon.become(gid, [uid, name]) -> true | nil, message, code. There is no way back. */
static int l_become(lua_State *L)
{
    gid_t gid = (gid_t)luaL_checkinteger(L, 1);
    uid_t uid = (uid_t)luaL_optinteger(L, 2, geteuid());
    const char *name = lua_isnoneornil(L, 2) ? NULL : tw_check_text(L, 3);
    bool already =
        uid != 0 && uid == geteuid() && uid == getuid() && gid == getegid() && gid == getgid();
    if (!already && ((name ? initgroups(name, gid) : setgroups(1, &gid)) < 0 || setgid(gid) < 0 ||
                     setuid(uid) < 0))
        return tw_push_errno(L, "cannot change user or group", -errno);
    /* Capabilities outlive the change if they were not root's, or if securebits say so. */
    if (!already && uid != 0 && seteuid(0) == 0)
        return tw_push_failure(L, "cannot change user for good", "CAP_SETUID is kept", "denied");
    lua_pushboolean(L, 1);
    return 1;
}

/* Our own descriptors are closed on exec, so one that is not was given to us. */
static bool is_inherited_as(int fd, const struct stat *file)
{
    struct stat info;
    return fcntl(fd, F_GETFD) == 0 && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY &&
           fstat(fd, &info) == 0 && info.st_dev == file->st_dev && info.st_ino == file->st_ino;
}

/*
 * The descriptor that a link such as /dev/stdout or /dev/fd/5 leads to, or -1. Opening the link
 * fails for a socket and for another user's pipe, and gives a file a second position.
 */
static int descriptor_behind(const char *link)
{
    const char *slash = strrchr(link, '/');
    long number = strtol(slash ? slash + 1 : link, NULL, 10);
    const int candidates[] = {number < INT_MAX && number > 0 ? (int)number : -1, STDOUT_FILENO,
                              STDERR_FILENO};
    struct stat file;
    if (stat(link, &file) < 0)
        return -1;
    for (size_t i = 0; i < sizeof candidates / sizeof *candidates; i++) {
        if (is_inherited_as(candidates[i], &file))
            return candidates[i];
    }
    return -1;
}

/* daemon.open_log(path) -> descriptor | nil, message, code */
static int l_open_log(lua_State *L)
{
    /* Whoever can write to the folder could otherwise have us append to any file. */
    const char *path = tw_check_text(L, 1);
    struct stat link;
    bool trusted = lstat(path, &link) == 0 && S_ISLNK(link.st_mode) &&
                   (link.st_uid == 0 || link.st_uid == geteuid());
    int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    int inherited = trusted ? descriptor_behind(path) : -1;
    int fd = inherited >= 0 ? fcntl(inherited, F_DUPFD_CLOEXEC, 0)
                            : open(path, flags | (trusted ? 0 : O_NOFOLLOW), 0640);
    if (fd >= 0)
        return l_push_integer(L, fd);
    int error = -errno;
    return tw_push_errno(L, lua_pushfstring(L, "cannot open the log %s", path), error);
}

/* daemon.replace_file(path, text) -> true | nil, message, code. No reader sees a part of it. */
static int l_replace_file(lua_State *L)
{
    size_t len;
    const char *path = tw_check_text(L, 1), *text = luaL_checklstring(L, 2, &len);
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%s.XXXXXX", path) >= (int)sizeof draft)
        return tw_push_errno(L, path, -ENAMETOOLONG);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return tw_push_errno(L, path, -errno);
    errno = ENOSPC; /* what a short write means */
    bool done =
        write(fd, text, len) == (ssize_t)len && fchmod(fd, 0644) == 0 && rename(draft, path) == 0;
    int error = -errno;
    close(fd);
    if (!done) {
        unlink(draft);
        return tw_push_errno(L, path, error);
    }
    lua_pushboolean(L, 1);
    return 1;
}

/* daemon.memory(name, size) -> a descriptor of zeroes to map | nil, message, code */
static int l_memory(lua_State *L)
{
    off_t size = luaL_checkinteger(L, 2);
    int fd = tw_make_memory_file(tw_check_text(L, 1));
    if (fd >= 0 && ftruncate(fd, size) == 0)
        return l_push_integer(L, fd);
    int error = fd < 0 ? fd : -errno;
    if (fd >= 0)
        close(fd);
    return tw_push_errno(L, "cannot make shared memory", error);
}

/* daemon.library_file(name) -> the path of an empty file, to remove after use | nil, message, code
 */
static int l_library_file(lua_State *L)
{
    char path[PATH_MAX];
    int rc = tw_make_library_file(tw_check_text(L, 1), path);
    if (rc < 0)
        return tw_push_errno(L, "cannot make a copy of a library", rc);
    lua_pushstring(L, path);
    return 1;
}

/* daemon.inherit(descriptor) -> whether it listens | nil, message, code */
static int l_inherit(lua_State *L)
{
    int rc = tw_socket_inherit((int)luaL_checkinteger(L, 1));
    if (rc < 0)
        return tw_push_errno(L, lua_pushfstring(L, "descriptor %I", lua_tointeger(L, 1)), rc);
    lua_pushboolean(L, rc);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_daemon(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"uid", l_uid},
        {"cores", l_cores},
        {"release_spare_memory", l_release_spare_memory},
        {"memory_sizes", l_memory_sizes},
        {"umask", l_umask},
        {"real_path", l_real_path},
        {"take_env", l_take_env},
        {"can_write", l_can_write},
        {"user", l_user},
        {"group", l_group},
        {"become", l_become},
        {"open_log", l_open_log},
        {"replace_file", l_replace_file},
        {"memory", l_memory},
        {"library_file", l_library_file},
        {"inherit", l_inherit},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}
