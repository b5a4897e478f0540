/*
 * Threads for calls that block. They start when first needed and block every signal. Finished work
 * wakes the loop through a descriptor, which is open and watched only while some is awaited.
 */
#ifndef TW_POOL_H
#define TW_POOL_H

#include "support/list.h"

/* Each pool has threads of its own, so that a slow name server does not delay a file read. */
typedef enum tw_pool { TW_COMPUTE, TW_DISK, TW_LOOKUP, TW_POOLS } tw_pool;

typedef struct tw_work {
    tw_link link;
    tw_pool pool;
    const char *key;  /* if set, it waits for earlier work with an equal key, even if abandoned */
    tw_link key_link; /* while it runs */
    enum {
        TW_UNSUBMITTED,
        TW_QUEUED,
        TW_RUNNING,
        TW_ABANDONED,
        TW_FINISHED
    } state;                               /* the pool's */
    void (*run)(struct tw_work *work);     /* on a pool thread */
    void (*done)(struct tw_work *work);    /* then on the loop; it only marks and queues */
    void (*discard)(struct tw_work *work); /* on any thread, once it has been abandoned */
} tw_work;

/* First come, first served. Returns 0, or a negative errno with the work still unsubmitted. */
int tw_work_submit(tw_work *work);

/* Gives the work up, in any state, without waiting. If it has not begun, it never will. */
void tw_work_abandon(tw_work *work);

/* True on a pool thread. */
bool tw_in_pool(void);

/* Applies to threads that are yet to start. */
void tw_pool_set_size(tw_pool pool, int threads);

/* Ends the idle threads and those writing files, and waits for them within a bound. Others stay. */
void tw_pool_stop(void);

/* Has the calling pool thread call `cleanup` as it ends. */
void tw_pool_at_exit(void (*cleanup)(void));

#endif
