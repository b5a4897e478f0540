/* What every binding needs. `require "tidewheel.core.NAME"` calls luaopen_tidewheel_core_NAME. */
#ifndef TW_LUA_MODULE_H
#define TW_LUA_MODULE_H

#include <lauxlib.h>
#include <lua.h>

#define TW_EXPORT __attribute__((visibility("default")))

#endif
