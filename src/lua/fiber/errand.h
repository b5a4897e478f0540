/*
 * A blocking call that a fiber sends to the thread pool and waits for. A binding is:
 *
 *     my_call *call = tw_errand_new(L, &kind, sizeof *call, 2);
 *     call->option = ...;
 *     return tw_errand_await(L);
 *
 * A cancelled wait returns at once while the thread goes on, so an errand owns all that it uses.
 */
#ifndef TW_LUA_FIBER_ERRAND_H
#define TW_LUA_FIBER_ERRAND_H

#include "lua/runtime/module.h"
#include "reactor/pool.h"
#include "support/slice.h"

typedef struct tw_errand tw_errand;

typedef struct tw_errand_kind {
    const char *name; /* of the wait */
    tw_pool pool;
    void (*run)(tw_errand *errand);               /* on a pool thread */
    int (*push)(lua_State *L, tw_errand *errand); /* the results; returns how many */
} tw_errand_kind;

enum { TW_ERRAND_TEXTS = 4 };

/* The first member of a binding's own structure. */
struct tw_errand {
    tw_work work;
    const tw_errand_kind *kind;
    tw_thin_list waiters;
    tw_slice texts[TW_ERRAND_TEXTS]; /* copies of the first arguments, each followed by a NUL */
    int error;    /* a negative errno, from `run` or for want of a thread to call it */
    char *output; /* for `run` to set: from malloc, and freed with the errand */
    size_t output_len;
};

/* Pushes the owner of a zeroed errand, with the first `texts` arguments, all strings, copied. */
void *tw_errand_new(lua_State *L, const tw_errand_kind *kind, size_t size, int texts);

/* Runs the errand on top of the stack, and returns its results. Waits, except on a pool thread. */
int tw_errand_await(lua_State *L);

/* The same, but on the calling thread, which it blocks. */
int tw_errand_run(lua_State *L);

#endif
