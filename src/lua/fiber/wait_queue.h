/* A fiber's places in the queues that channels, locks and the like wait in. */
#ifndef TW_LUA_FIBER_WAIT_QUEUE_H
#define TW_LUA_FIBER_WAIT_QUEUE_H

#include "lua/fiber/fiber.h"

/* Gives up all of them. It runs no Lua. */
void tw_leave_wait_queues(tw_fiber *fiber);

#endif
