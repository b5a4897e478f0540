#ifndef TW_LUA_NET_WATCH_H
#define TW_LUA_NET_WATCH_H

#include "lua/runtime/module.h"

/* The descriptor of the watched object at `arg`; -1 if it is closed or has none. */
int tw_watched_fd(lua_State *L, int arg);

#endif
