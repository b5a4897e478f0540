/*
 * The life cycle that connections, listeners and watched objects share.
 *
 * An open object runs its step in a fiber, and may spawn others. Closing it wakes the fibers that
 * wait on it and cancels those that it spawned. It ends when its last fiber has: then its deferred
 * calls are queued, and it is released to the collector.
 */
#ifndef TW_LUA_NET_LIFE_H
#define TW_LUA_NET_LIFE_H

#include "lua/fiber/object.h"
#include "lua/fiber/scheduler.h"

/* life.c finds an object's task by its position. */
#define TW_CHECK_LAYOUT(type, watch) \
    _Static_assert(offsetof(type, watch) == sizeof(tw_object), "the watch must follow the object")

/* What differs between the kinds of object. */
typedef struct tw_life {
    const char *cancel_reason; /* what closing tells the fibers that it cancels */
    bool (*is_closed)(const tw_object *object);
    /* Does the kind's own part of closing. It may be called again, even after the release. */
    void (*shut)(tw_object *object);
    /* Called when a spawned fiber has failed. With NULL, the failure is only logged. */
    void (*on_failure)(tw_object *object);
} tw_life;

/* Sets a kind's life, and adds close, is_closed, requeue and spawn to the table on top. */
void tw_life_define(lua_State *L, int kind, const tw_life *life);

void tw_life_adopt(tw_object *object, tw_fiber *fiber);

/* Runs a job in a new fiber of the object, until it first waits. False when out of memory. */
bool tw_life_run(tw_object *object, const tw_job *job);

/* The same for the object's step. It sets `stepping`, which the job's on_end must clear. */
bool tw_life_step(tw_object *object, const tw_job *job);

/*
 * Queues the call at index 2 and up as a fiber of the object, and pushes its handle. On a closed
 * object it starts out cancelled.
 */
void tw_life_spawn(lua_State *L, tw_object *object);

/* The on_end of a spawned fiber, for other jobs whose failure is to have the same effect. */
void tw_life_spawned_ended(tw_fiber *fiber, bool failed);

/* Wakes the object's waiters. Only a task's step may call it, as a lone waiter runs at once. */
void tw_life_run_waiters(tw_object *object);

void tw_life_close(tw_object *object);

/* Cancels all of the object's fibers, its step included. */
void tw_life_cancel(tw_object *object, const char *reason);

/* For a closed object's step: ends it unless it still has fibers. True once it has ended. */
bool tw_life_end(tw_object *object);

/* Takes the object off the run queue and leaves it to the collector. */
void tw_life_release(tw_object *object);

void tw_open_life(lua_State *L);

#endif
