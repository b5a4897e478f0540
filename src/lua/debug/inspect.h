#ifndef TW_LUA_DEBUG_INSPECT_H
#define TW_LUA_DEBUG_INSPECT_H

#include "lua/runtime/module.h"

void tw_open_inspection(lua_State *L);

#endif
