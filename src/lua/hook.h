/* The debugger's hook, as the rest of the bindings must know it. A thread can have only one. */
#ifndef TW_LUA_HOOK_H
#define TW_LUA_HOOK_H

#include "lua/module.h"

#include <stdbool.h>

/* True while there is a breakpoint or a step to look out for. */
extern bool tw_hook_follows_lines;

/* True once any thread has been suspended from the hook. */
extern bool tw_hook_has_yielded;

/* Ends another's use of the thread's hook: it is the debugger's again, or none. */
void tw_hook_restore(lua_State *thread);

/* The same, unless another hook is at work there. */
void tw_hook_offer(lua_State *thread);

#endif
