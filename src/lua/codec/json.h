/* What the two halves of tidewheel.core.json share. */
#ifndef TW_LUA_CODEC_JSON_H
#define TW_LUA_CODEC_JSON_H

#include "lua/runtime/module.h"

/* The same both ways, so that whatever was decoded can be encoded. */
#define TW_JSON_MAX_DEPTH 100

/* The metatable that marks an array is an upvalue of every function in the module. */
#define TW_JSON_ARRAY_MARK lua_upvalueindex(1)

int tw_json_encode(lua_State *L);
int tw_json_encode_lossy(lua_State *L);
int tw_json_decode(lua_State *L);

#endif
