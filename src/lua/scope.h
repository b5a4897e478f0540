/*
 * Cancellation. A fiber's open scopes form a chain, and its own cancellation is the outermost
 * link. While any link inside the nearest shield has fired, every wait raises.
 */
#ifndef TW_LUA_SCOPE_H
#define TW_LUA_SCOPE_H

#include "lua/fiber.h"

/* A field that only the metatable of cancellation errors has. */
#define TW_CANCELLATION_MARK "__cancellation"

typedef struct tw_scope {
    struct tw_scope *outer;
    tw_fiber *fiber; /* NULL once closed */
    tw_time deadline;
    tw_timer timer; /* started only if the fiber waits */
    uint64_t fired; /* the order in which it did, or 0 */
    int ref;
    bool timed_out, shields, raised;
} tw_scope;

/* `reason` is static text or NULL. Returns false if the fiber was cancelled already. */
bool tw_fiber_cancel(tw_fiber *fiber, const char *reason);

/* Raises the error of whatever interrupted the fiber first. */
int tw_raise_interruption(lua_State *L, tw_fiber *fiber);

void tw_scope_start_timers(tw_fiber *fiber);

/* For scopes that a fiber leaves open, in a coroutine that it abandoned. */
void tw_scope_close_all(tw_fiber *fiber);

void tw_open_scopes(lua_State *L);

#endif
