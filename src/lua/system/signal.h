#ifndef TW_LUA_SYSTEM_SIGNAL_H
#define TW_LUA_SYSTEM_SIGNAL_H

#include "lua/runtime/module.h"

/* A blocked signal survives exec. This makes os.execute and io.popen unblock all for their child.
 */
void tw_unmask_children(lua_State *L);

#endif
