/* How the tidewheel command's Lua heap is allocated and collected. Stock Lua is left as it is. */
#ifndef TW_LUA_RUNTIME_HEAP_H
#define TW_LUA_RUNTIME_HEAP_H

#include "lua/runtime/module.h"

#include <stdbool.h>

/* Makes the state that will own the loop. There can be only one. */
lua_State *tw_heap_new_state(void);

/* Called between turns. Speeds the collector up while garbage is outrunning it. */
void tw_heap_keep_up(lua_State *L);

/*
 * Runs the collector after a huge stack was dropped, for about as long as the stack took to grow.
 */
void tw_heap_reclaim_stack(lua_State *L);

/* The bytes now in the heap; and all the bytes allocated since tw_heap_spent was last reset. */
extern size_t tw_heap_used, tw_heap_spent;

/* An allocation that would take the heap past `bytes` fails unless `admit` agrees to its growth. */
void tw_heap_limit(size_t bytes, bool (*admit)(size_t growth));
extern size_t tw_heap_most; /* that limit */

/* Says that `bytes` of the heap are connections, most of which are idle and make no garbage. */
void tw_heap_discount(lua_State *L, size_t bytes);

#endif
