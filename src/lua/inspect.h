#ifndef TW_LUA_INSPECT_H
#define TW_LUA_INSPECT_H

#include "lua/module.h"

void tw_open_inspection(lua_State *L);

#endif
