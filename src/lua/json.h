/* What the two halves of tidewheel.core.json share. */
#ifndef TW_LUA_JSON_H
#define TW_LUA_JSON_H

#include "lua/module.h"

#include <stddef.h>
#include <yajl/yajl_common.h>

/* The same both ways, so that whatever was decoded can be encoded. yajl stops at 127. */
#define TW_JSON_MAX_DEPTH 100

/* The metatable that marks an array is an upvalue of every function in the module. */
#define TW_JSON_ARRAY_MARK lua_upvalueindex(1)

/* The memory of one call: first on the C stack, then in userdata that a Lua stack slot holds. As
 * none of it needs freeing, Lua may raise at any point, even through yajl's frames. */
typedef struct tw_json_arena {
    lua_State *L;
    yajl_alloc_funcs for_yajl;
    int slot;
    size_t used;
    _Alignas(max_align_t) char first[8192];
} tw_json_arena;

/* Pushes the arena's slot. */
void tw_json_arena_init(lua_State *L, tw_json_arena *arena);

/* As realloc, in the arena `context`. Raises when out of memory. Needs two free stack slots. */
void *tw_json_arena_resize(void *context, void *block, size_t size);

int tw_json_encode(lua_State *L);
int tw_json_decode(lua_State *L);

#endif
