/* A queue of parked fibers. */
#ifndef TW_LUA_FIBER_WAIT_QUEUE_H
#define TW_LUA_FIBER_WAIT_QUEUE_H

#include "lua/fiber/fiber.h"
#include "reactor/backlog.h"

typedef struct tw_wait_queue {
    tw_backlog backlog;
    int ref;    /* keeps it alive while it has places, even if a waiter's coroutine is closed */
    bool sheds; /* when overloaded, it wakes stale waiters with TW_WOKEN, which is their refusal */
} tw_wait_queue;

/* Gives the running fiber a place in the queue. Follow at once with tw_wait. */
void tw_wait_queue_join(lua_State *L, tw_wait_queue *queue);

/* Wakes the fiber whose turn it is with TW_CHOSEN, and returns it. NULL if there is none. */
tw_fiber *tw_wait_queue_wake_one(tw_wait_queue *queue);

#endif
