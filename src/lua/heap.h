/* How the tidewheel command's Lua heap is allocated and collected. Stock Lua keeps its own ways. */
#ifndef TW_LUA_HEAP_H
#define TW_LUA_HEAP_H

#include "lua/module.h"

/* Makes the state that will own the loop. There can be only one. */
lua_State *tw_heap_new_state(void);

/* Called between turns: quickens the collector while it is falling behind. */
void tw_heap_keep_up(lua_State *L);

/* Says that `bytes` of the heap are connections, most of which are idle and make no garbage. */
void tw_heap_discount(lua_State *L, size_t bytes);

#endif
