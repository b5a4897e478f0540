/* tidewheel.core.gzip: blocking reads of a file that may be gzipped. */
#include "lua/runtime/module.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#define FILE_TYPE "tidewheel.gzip"
#define MAX_READ (1 << 24)

static gzFile open_standard_input(void)
{
    int fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    gzFile file = gzdopen(fd, "rb");
    if (!file && fd >= 0)
        close(fd);
    return file;
}

/* gzip.open([path]) -> file | nil, message, errno. Without a path it reads standard input. */
static int l_open(lua_State *L)
{
    const char *path = luaL_optstring(L, 1, NULL);
    gzFile *file = (gzFile *)lua_newuserdatauv(L, sizeof(gzFile), 0);
    *file = NULL;
    luaL_setmetatable(L, FILE_TYPE);
    *file = path ? gzopen(path, "rbe") : open_standard_input();
    return *file ? 1 : luaL_fileresult(L, 0, path);
}

/* file:read(size) -> bytes | nil at the end | nil, message */
static int l_read(lua_State *L)
{
    gzFile *file = (gzFile *)luaL_checkudata(L, 1, FILE_TYPE);
    lua_Integer size = luaL_checkinteger(L, 2);
    luaL_argcheck(L, size > 0 && size <= MAX_READ, 2, "out of range");
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, (size_t)size);
    luaL_argcheck(L, *file, 1, "the file is closed");
    int len = gzread(*file, out, (unsigned)size);
    if (len > 0) {
        luaL_pushresultsize(&buffer, (size_t)len);
        return 1;
    }

    int failure;
    gzerror(*file, &failure);
    if (failure == Z_ERRNO)
        return luaL_fileresult(L, 0, NULL);
    if (failure == Z_MEM_ERROR)
        return luaL_error(L, "not enough memory");
    lua_pushnil(L);
    if (failure == Z_OK)
        return 1;
    lua_pushfstring(L, "the gzip data is %s", failure == Z_BUF_ERROR ? "cut short" : "damaged");
    return 2;
}

static int l_close(lua_State *L)
{
    gzFile *file = (gzFile *)luaL_checkudata(L, 1, FILE_TYPE);
    if (*file)
        gzclose(*file);
    *file = NULL;
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core_gzip(lua_State *L)
{
    static const luaL_Reg methods[] = {{"read", l_read}, {"close", l_close}, {0}};
    static const luaL_Reg metamethods[] = {{"__gc", l_close}, {"__close", l_close}, {0}};
    static const luaL_Reg functions[] = {{"open", l_open}, {0}};
    luaL_newmetatable(L, FILE_TYPE);
    luaL_setfuncs(L, metamethods, 0);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    luaL_newlib(L, functions);
    return 1;
}
