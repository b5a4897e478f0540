#ifndef TW_THREAD_H
#define TW_THREAD_H

#include <pthread.h>
#include <stddef.h>

/*
 * Starts a thread that blocks every signal. Signals are the loop's, and this also turns SIGPIPE
 * and SIGXFSZ into failed writes. `detach_state` is PTHREAD_CREATE_DETACHED or _JOINABLE.
 * Returns 0 or a negative errno.
 */
int tw_thread_start(void *(*run)(void *), void *argument, size_t stack_size, int detach_state);

#endif
