/* Condition variables with deadlines that a change of the date cannot move. */
#ifndef TW_PLATFORM_CONDITION_H
#define TW_PLATFORM_CONDITION_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

void tw_condition_init(pthread_cond_t *condition);

/* Nanoseconds by the deadlines' clock. Unlike tw_now, any thread may call it. */
int64_t tw_condition_now(void);

/* Returns false once the deadline has passed. */
bool tw_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline);

#endif
