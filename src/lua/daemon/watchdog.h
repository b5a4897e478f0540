/* What the rest of the bindings must tell the watchdog. */
#ifndef TW_LUA_DAEMON_WATCHDOG_H
#define TW_LUA_DAEMON_WATCHDOG_H

#include "lua/runtime/module.h"

/* If `failed` was being stopped, so is the thread that resumed it. */
void tw_watchdog_follow(lua_State *resumer, lua_State *failed);

#endif
