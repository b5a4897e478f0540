/* tidewheel.core.disk: the blocking file calls that Lua's own library lacks. */
#include "lua/runtime/host.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#define FOLDER_TYPE "tidewheel.disk.folder"
#define LOCK_TYPE "tidewheel.disk.lock"

static int l_folder_close(lua_State *L)
{
    DIR **folder = luaL_checkudata(L, 1, FOLDER_TYPE);
    if (*folder)
        closedir(*folder);
    *folder = NULL;
    return 0;
}

static int l_folder_next(lua_State *L)
{
    DIR **folder = luaL_checkudata(L, 1, FOLDER_TYPE);
    errno = 0;
    for (struct dirent *entry; *folder && (entry = readdir(*folder));) {
        if (entry->d_name[0] != '.') {
            lua_pushstring(L, entry->d_name);
            return 1;
        }
    }
    int failure = errno;
    l_folder_close(L);
    errno = failure;
    if (failure == 0)
        return 0;
    luaL_fileresult(L, 0, "cannot list a folder");
    lua_pop(L, 1);
    return lua_error(L);
}

/* for name in disk.list(path): the names that do not start with a dot. Raises on failure. */
static int l_list(lua_State *L)
{
    const char *path = tw_check_text(L, 1);
    lua_pushcfunction(L, l_folder_next);
    DIR **folder = (DIR **)lua_newuserdatauv(L, sizeof(DIR *), 0);
    *folder = NULL;
    luaL_setmetatable(L, FOLDER_TYPE);
    *folder = opendir(path);
    if (!*folder) {
        luaL_fileresult(L, 0, path);
        lua_pop(L, 1);
        return lua_error(L);
    }
    lua_pushnil(L);
    lua_pushvalue(L, -2);
    return 4;
}

static int l_lock_close(lua_State *L)
{
    int *fd = luaL_checkudata(L, 1, LOCK_TYPE);
    if (*fd >= 0) {
        flock(*fd, LOCK_UN); /* closing is not enough while a forked child has a copy */
        close(*fd);
    }
    *fd = -1;
    return 0;
}

/* disk.lock(path, ms, [mode]) -> lock | false if the time ran out | nil, message, errno.
 * It excludes other threads as well as other processes, and dies with its process. */
static int l_lock(lua_State *L)
{
    const char *path = tw_check_text(L, 1);
    lua_Integer patience = luaL_checkinteger(L, 2);
    mode_t mode = (mode_t)luaL_optinteger(L, 3, 0644);
    int *fd = lua_newuserdatauv(L, sizeof *fd, 0);
    *fd = -1;
    luaL_setmetatable(L, LOCK_TYPE);
    *fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, mode);
    if (*fd < 0)
        return luaL_fileresult(L, 0, path);
    /* flock has no time limit of its own. */
    for (; flock(*fd, LOCK_EX | LOCK_NB) != 0; poll(NULL, 0, 1)) {
        int failure = errno;
        if (failure == EWOULDBLOCK && patience-- > 0)
            continue;
        close(*fd);
        *fd = -1;
        errno = failure;
        lua_pushboolean(L, 0);
        return failure == EWOULDBLOCK ? 1 : luaL_fileresult(L, 0, path);
    }
    return 1;
}

/* disk.is_terminal(descriptor) */
static int l_is_terminal(lua_State *L)
{
    lua_pushboolean(L, isatty((int)luaL_checkinteger(L, 1)));
    return 1;
}

static void l_define_handle(lua_State *L, const char *type, lua_CFunction release)
{
    const luaL_Reg metamethods[] = {{"__gc", release}, {"__close", release}, {0}};
    luaL_newmetatable(L, type);
    luaL_setfuncs(L, metamethods, 0);
}

TW_EXPORT int luaopen_tidewheel_core_disk(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"list", l_list}, {"lock", l_lock}, {"is_terminal", l_is_terminal}, {0}};
    l_define_handle(L, FOLDER_TYPE, l_folder_close);
    l_define_handle(L, LOCK_TYPE, l_lock_close);
    luaL_newlib(L, functions);
    return 1;
}
