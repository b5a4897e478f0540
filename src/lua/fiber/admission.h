/* The queue in which requests wait to begin while the worker is behind. */
#ifndef TW_LUA_FIBER_ADMISSION_H
#define TW_LUA_FIBER_ADMISSION_H

#include "lua/runtime/host.h"

void tw_open_admission(lua_State *L);

#endif
