/* The tidewheel command: a Lua state that can find our modules, and runs the command line. */
#include "lua/runtime/heap.h"
#include "lua/runtime/linked.h"
#include "lua/runtime/optional.h"
#include "platform/process.h"

#include <limits.h>
#include <lualib.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void l_require(lua_State *L, const char *name)
{
    lua_getglobal(L, "require");
    lua_pushstring(L, name);
    lua_call(L, 1, 1);
}

/* Our Lua modules are beside the program in a build, and under its prefix once installed. */
static void l_find_modules(lua_State *L, const char *argv0)
{
    char home[PATH_MAX];
    if (tw_program_path(home) < 0 && !realpath(argv0, home))
        luaL_error(L, "cannot find the directory of %s", argv0);
    *strrchr(home, '/') = '\0';

    lua_getglobal(L, "package");
    luaL_gsub(
        L, "@/lua/?.lua;@/lua/?/init.lua;@/../share/lua/5.4/?.lua;@/../share/lua/5.4/?/init.lua;",
        "@", home);
    lua_getfield(L, -2, "path");
    lua_concat(L, 2);
    lua_setfield(L, -2, "path");
    luaL_gsub(L, "@/?.so;@/../lib/lua/5.4/?.so;", "@", home);
    lua_getfield(L, -2, "cpath");
    lua_concat(L, 2);
    lua_setfield(L, -2, "cpath");
    lua_pop(L, 1);
    tw_add_linked_searcher(L);
    tw_optional_set_home(home);
}

static int l_main(lua_State *L)
{
    char **argv = lua_touserdata(L, 1);
    luaL_openlibs(L);
    l_find_modules(L, argv[0]);

    l_require(L, "tidewheel.internal.cli");
    lua_newtable(L);
    for (int i = 0; argv[i]; i++) {
        lua_pushstring(L, argv[i]);
        lua_rawseti(L, -2, i);
    }
    lua_call(L, 1, 1);
    return 1;
}

int main(int argc, char **argv)
{
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size then fails a write, as a full disk does */
    lua_State *L = argc > 0 ? tw_heap_new_state() : NULL;
    if (!L)
        return EXIT_FAILURE;
    lua_pushcfunction(L, l_main);
    lua_pushlightuserdata(L, argv);

    int status = EXIT_FAILURE;
    if (lua_pcall(L, 1, 1, 0) == LUA_OK)
        status = (int)lua_tointeger(L, -1);
    else
        fprintf(stderr, "tidewheel: %s\n", luaL_tolstring(L, -1, NULL));
    lua_close(L);
    return status;
}
