/*
 * A lock between processes that is freed when its holder dies. On Linux it is a robust mutex in the
 * memory that they share. macOS has none, so elsewhere it is a lock on that memory's file, at the
 * price of two system calls.
 */
#ifndef TW_PLATFORM_PROCESS_LOCK_H
#define TW_PLATFORM_PROCESS_LOCK_H

#include "platform/features.h"

#include <pthread.h>
#include <stdbool.h>

/* One process's hold on the lock. */
typedef struct tw_process_lock {
    pthread_mutex_t *mutex; /* in the shared memory */
    int fd;
} tw_process_lock;

/* One process calls this before any opens the lock. These return 0 or a negative errno. */
int tw_process_lock_prepare(pthread_mutex_t *mutex);

/* `fd` is the shared memory's file, and stays the caller's. */
int tw_process_lock_open(tw_process_lock *lock, pthread_mutex_t *mutex, int fd);
void tw_process_lock_close(tw_process_lock *lock);

/* Returns true if the last holder may have died with it. */
bool tw_process_lock_take(const tw_process_lock *lock);
void tw_process_lock_release(const tw_process_lock *lock);

#endif
