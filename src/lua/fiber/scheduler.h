/* Making fibers and running them, on coroutines from a pool. */
#ifndef TW_LUA_FIBER_SCHEDULER_H
#define TW_LUA_FIBER_SCHEDULER_H

#include "lua/fiber/handle.h"

/* Makes a fiber that is neither queued nor running. Returns NULL when out of memory. */
tw_fiber *tw_fiber_new(const tw_job *job);

/* Runs a new or woken fiber until it waits or ends. Only a task's step may call it. */
void tw_fiber_resume(tw_fiber *fiber);

/* Drops the spare coroutines. Later fibers get new ones, which inherit the host's debug hook. */
void tw_fiber_empty_pool(void);

/* Queues a fiber for the function at `index` and the values above it, and pushes its handle. */
tw_fiber *tw_fiber_spawn(lua_State *L, int index, const tw_job *job);

/* While this is set, a fiber that tries to spawn another gets an error. */
extern bool tw_spawning_barred;

void tw_open_spawn(lua_State *L);

#endif
