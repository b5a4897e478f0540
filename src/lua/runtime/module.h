/* What every binding needs. `require "tidewheel.core.NAME"` calls luaopen_tidewheel_core_NAME. */
#ifndef TW_LUA_RUNTIME_MODULE_H
#define TW_LUA_RUNTIME_MODULE_H

#include <lauxlib.h>
#include <lua.h>

#define TW_EXPORT __attribute__((visibility("default")))

/* Sets a field of the table on top of the stack. */
static inline void tw_set_integer(lua_State *L, const char *name, lua_Integer value)
{
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

#endif
