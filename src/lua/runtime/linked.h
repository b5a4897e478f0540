#ifndef TW_LUA_RUNTIME_LINKED_H
#define TW_LUA_RUNTIME_LINKED_H

#include "lua/runtime/module.h"

/* Lets `require` find the C modules that are linked into the program. */
void tw_add_linked_searcher(lua_State *L);

#endif
