/* tidewheel.core.system: small system calls that Lua's own library lacks. None waits. */
#include "lua/fiber/object.h"
#include "platform/descriptor.h"
#include "platform/libc.h"
#include "platform/process.h"
#include "reactor/reactor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* system.stat(path | file) -> { kind, size, mtime_ns, ctime_ns, device, inode }
 *                             | nil, message, code */
static int l_stat(lua_State *L)
{
    const luaL_Stream *file = luaL_testudata(L, 1, LUA_FILEHANDLE);
    luaL_argcheck(L, !file || file->closef, 1, "the file is closed");
    const char *path = file ? "stat" : tw_check_text(L, 1);
    struct stat info;
    if ((file ? fstat(fileno(file->f), &info) : stat(path, &info)) < 0)
        return tw_push_errno(L, path, -errno);
    lua_createtable(L, 0, 6);
    lua_pushstring(L, S_ISREG(info.st_mode)   ? "file"
                      : S_ISDIR(info.st_mode) ? "directory"
                                              : "other");
    lua_setfield(L, -2, "kind");
    tw_set_integer(L, "size", info.st_size);
    tw_set_integer(L, "mtime_ns", info.st_mtim.tv_sec * 1000 * TW_MS + info.st_mtim.tv_nsec);
    tw_set_integer(L, "ctime_ns", info.st_ctim.tv_sec * 1000 * TW_MS + info.st_ctim.tv_nsec);
    tw_set_integer(L, "device", (lua_Integer)info.st_dev);
    tw_set_integer(L, "inode", (lua_Integer)info.st_ino);
    return 1;
}

/* system.chdir(path) -> the new directory in full | nil, message, code */
static int l_chdir(lua_State *L)
{
    char path[PATH_MAX];
    if (chdir(tw_check_text(L, 1)) < 0 || !getcwd(path, sizeof path))
        return tw_push_errno(L, lua_tostring(L, 1), -errno);
    lua_pushstring(L, path);
    return 1;
}

/* system.raise_descriptor_limit(): to the hard limit */
static int l_raise_descriptor_limit(lua_State *L)
{
    (void)L;
    tw_raise_descriptor_limit();
    return 0;
}

static int l_push_pair(lua_State *L, const char *what, int rc, const int ends[2])
{
    if (rc < 0)
        return tw_push_errno(L, what, rc);
    lua_pushinteger(L, ends[0]);
    lua_pushinteger(L, ends[1]);
    return 2;
}

/* system.pipe() -> read end, write end | nil, message, code. Both block, and close on exec. */
static int l_pipe(lua_State *L)
{
    int ends[2];
    return l_push_pair(L, "cannot make a pipe", tw_make_pipe(ends, true), ends);
}

/* system.socket_pair() -> two descriptors, as from system.pipe | nil, message, code */
static int l_socket_pair(lua_State *L)
{
    int ends[2];
    return l_push_pair(L, "cannot make a socket pair", tw_make_socket_pair(ends), ends);
}

/* system.duplicate(descriptor) -> a copy that closes on exec | nil, message, code */
static int l_duplicate(lua_State *L)
{
    int copy = fcntl(tw_check_descriptor(L, 1), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (copy < 0)
        return tw_push_errno(L, "cannot copy a descriptor", -errno);
    lua_pushinteger(L, copy);
    return 1;
}

/*
 * system.unshare(descriptor): gives a pipe or a terminal status flags of its own by opening it
 * again, so that O_NONBLOCK cannot make `print`, or the shell, lose output. Anything else stays.
 */
static int l_unshare(lua_State *L)
{
    int fd = tw_check_descriptor(L, 1), flags = fcntl(fd, F_GETFL);
    if (flags < 0 || tw_watch_on(fd))
        return 0;
    int own = tw_reopen(fd, (flags & O_ACCMODE) | O_NONBLOCK);
    if (own >= 0) {
        tw_copy_onto(own, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC);
        close(own);
    }
    return 0;
}

/* system.close(descriptor) */
static int l_close(lua_State *L)
{
    int fd = tw_check_descriptor(L, 1);
    luaL_argcheck(L, !tw_watch_on(fd), 1, "the descriptor is being watched");
    close(fd);
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core_system(lua_State *L)
{
    static const luaL_Reg functions[] = {{"stat", l_stat},
                                         {"chdir", l_chdir},
                                         {"pipe", l_pipe},
                                         {"socket_pair", l_socket_pair},
                                         {"duplicate", l_duplicate},
                                         {"unshare", l_unshare},
                                         {"close", l_close},
                                         {"raise_descriptor_limit", l_raise_descriptor_limit},
                                         {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
