/* tidewheel.core.memory_file: locking, reading and writing a file from `daemon.memory`. */
#include "lua/fiber/object.h"
#include "platform/file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* memory_file.try_lock(descriptor) -> false if another process has it | nil, message, code */
static int l_try_lock(lua_State *L)
{
    int rc = tw_lock_file(tw_check_descriptor(L, 1), F_SETLK, F_WRLCK);
    if (rc < 0 && rc != -EAGAIN)
        return tw_push_errno(L, "cannot take its lock", rc);
    lua_pushboolean(L, rc == 0);
    return 1;
}

/* memory_file.unlock(descriptor) */
static int l_unlock(lua_State *L)
{
    tw_lock_file(tw_check_descriptor(L, 1), F_SETLK, F_UNLCK);
    return 0;
}

/* memory_file.read(descriptor) -> its first bytes, up to 64 | nil, message, code */
static int l_read(lua_State *L)
{
    char bytes[64];
    ssize_t got = pread(tw_check_descriptor(L, 1), bytes, sizeof bytes, 0);
    if (got < 0)
        return tw_push_errno(L, "cannot read shared memory", -errno);
    lua_pushlstring(L, bytes, (size_t)got);
    return 1;
}

/* memory_file.write(descriptor, bytes) -> true | nil, message, code. They go at its start. */
static int l_write(lua_State *L)
{
    size_t len;
    const char *bytes = luaL_checklstring(L, 2, &len);
    errno = ENOSPC; /* what a short write means */
    if (pwrite(tw_check_descriptor(L, 1), bytes, len, 0) != (ssize_t)len)
        return tw_push_errno(L, "cannot write shared memory", -errno);
    lua_pushboolean(L, 1);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_memory_file(lua_State *L)
{
    static const luaL_Reg functions[] = {{"try_lock", l_try_lock},
                                         {"unlock", l_unlock},
                                         {"read", l_read},
                                         {"write", l_write},
                                         {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
