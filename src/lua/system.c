/* tidewheel.core.system: small system calls that Lua's own library lacks. None waits. */
#include "lua/host.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void l_set_integer(lua_State *L, const char *name, lua_Integer value)
{
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

/* system.stat(path | file) -> { kind, size, mtime_ns, inode } | nil, message, code */
static int l_stat(lua_State *L)
{
    const luaL_Stream *file = luaL_testudata(L, 1, LUA_FILEHANDLE);
    luaL_argcheck(L, !file || file->closef, 1, "the file is closed");
    const char *path = file ? "stat" : tw_check_text(L, 1);
    struct stat info;
    if ((file ? fstat(fileno(file->f), &info) : stat(path, &info)) < 0)
        return tw_push_errno(L, path, -errno);
    lua_createtable(L, 0, 4);
    lua_pushstring(L, S_ISREG(info.st_mode)   ? "file"
                      : S_ISDIR(info.st_mode) ? "directory"
                                              : "other");
    lua_setfield(L, -2, "kind");
    l_set_integer(L, "size", info.st_size);
    l_set_integer(L, "mtime_ns", info.st_mtim.tv_sec * 1000 * TW_MS + info.st_mtim.tv_nsec);
    l_set_integer(L, "inode", (lua_Integer)info.st_ino);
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
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core_system(lua_State *L)
{
    static const luaL_Reg functions[] = {{"stat", l_stat},
                                         {"chdir", l_chdir},
                                         {"raise_descriptor_limit", l_raise_descriptor_limit},
                                         {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
