#include "lua/runtime/linked.h"

#include <dlfcn.h>
#include <string.h>

static int l_search_linked(lua_State *L)
{
    const char *name = luaL_gsub(L, luaL_checkstring(L, 1), ".", "_");
    void *open = dlsym(RTLD_DEFAULT, lua_pushfstring(L, "luaopen_%s", name));
    if (!open || strncmp(name, "tidewheel_", strlen("tidewheel_")) != 0)
        return 0;
    lua_pushcfunction(L, (lua_CFunction)open);
    return 1;
}

/*
 * The searcher goes straight after package.preload, so that these modules are found before any copy
 * that is installed for stock Lua.
 */
void tw_add_linked_searcher(lua_State *L)
{
    lua_getglobal(L, "package");
    lua_getfield(L, -1, "searchers");
    for (lua_Integer i = luaL_len(L, -1); i >= 2; i--) {
        lua_rawgeti(L, -1, i);
        lua_rawseti(L, -2, i + 1);
    }
    lua_pushcfunction(L, l_search_linked);
    lua_rawseti(L, -2, 2);
    lua_pop(L, 2);
}
