/* What the two halves of tidewheel.core.json share. */
#ifndef TW_LUA_CODEC_JSON_H
#define TW_LUA_CODEC_JSON_H

#include "lua/runtime/module.h"
#include "wire/json/json.h"

/* The metatable that marks an array is the first upvalue of every function in the module.
 * The second is json_decode.c's. */
#define TW_JSON_ARRAY_MARK lua_upvalueindex(1)

int tw_json_encode(lua_State *L);
int tw_json_encode_lossy(lua_State *L);
int tw_json_decode(lua_State *L);
int tw_json_decode_pausing(lua_State *L);

#endif
