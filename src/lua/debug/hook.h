/* The debugger's hook, as the rest of the bindings must know it. A thread can have only one. */
#ifndef TW_LUA_DEBUG_HOOK_H
#define TW_LUA_DEBUG_HOOK_H

#include "lua/runtime/module.h"

#include <stdbool.h>
#include <stdint.h>

/* True while there is a breakpoint or a step to look out for. */
extern bool tw_hook_follows_lines;

/*
 * Sets a hook that counts every instruction, if `mask` counts any. Lua visits every call on the
 * thread's stack to set one, so a hook that is there already is left alone.
 */
void tw_hook_set(lua_State *thread, lua_Hook hook, int mask);

/*
 * tw_hook_set, for the timer's signal handler. On a very deep stack, setting a hook can take longer
 * than a tick, and the thread would never run again; so some ticks are skipped. `next` is where the
 * caller keeps the time of the next attempt, and starts at 0.
 */
void tw_hook_interrupt(lua_State *thread, lua_Hook hook, int mask, int64_t *next);

/* Replaces the thread's hook with the debugger's, or with none if that is not following lines. */
void tw_hook_restore(lua_State *thread);

/* The same, unless the thread has someone else's hook, such as the watchdog's. */
void tw_hook_offer(lua_State *thread);

/* lua_call for a hook. If the call raises, the hook is ended, lest it raise at every instruction.
 */
void tw_hook_call(lua_State *L, int arguments, int results);

#endif
