#ifndef TW_THREAD_H
#define TW_THREAD_H

#include <stddef.h>

/*
 * Starts a detached thread that blocks every signal. Signals are the loop's, and this also turns
 * SIGPIPE and SIGXFSZ into failed writes. Returns 0 or a negative errno.
 */
int tw_thread_start(void *(*run)(void *argument), void *argument, size_t stack_size);

#endif
