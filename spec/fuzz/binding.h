/* For the targets that check a binding from Lua. */
#ifndef TW_FUZZ_BINDING_H
#define TW_FUZZ_BINDING_H

#include "fuzz.h"

#include <lauxlib.h>
#include <lualib.h>

/* Calls the function `check`, which `source` defines, on the input. The binding is a global. */
static inline int check_in_lua(luaL_Reg binding, const char *source, const uint8_t *data,
                               size_t size)
{
    static lua_State *L;
    if (!L) {
        L = luaL_newstate();
        luaL_openlibs(L);
        luaL_requiref(L, binding.name, binding.func, true);
        if (luaL_dostring(L, source))
            lua_error(L);
    }
    lua_getglobal(L, "check");
    lua_pushlstring(L, (const char *)data, size);
    lua_call(L, 1, 0); /* unprotected, so an error aborts */
    return 0;
}

#endif
