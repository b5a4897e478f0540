#ifndef TW_LUA_RUNTIME_LOOP_H
#define TW_LUA_RUNTIME_LOOP_H

#include "lua/runtime/module.h"

/* The running timers, other than the loop's own time limit. */
size_t tw_loop_timer_count(void);

void tw_open_loop(lua_State *L);

#endif
