/* The queue in which requests wait to begin while the worker is behind. */
#ifndef TW_LUA_FIBER_ADMISSION_H
#define TW_LUA_FIBER_ADMISSION_H

#include "lua/runtime/host.h"

/* True if a request that came now would have to wait. */
bool tw_is_behind(void);

void tw_open_admission(lua_State *L);

#endif
