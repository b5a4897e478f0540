#include "platform/condition.h"

#include <time.h>

static const int64_t SECOND = 1000LL * 1000 * 1000;

int64_t tw_condition_now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * SECOND + t.tv_nsec;
}

#ifdef __APPLE__ /* which cannot choose a condition's clock, but can wait for a length of time */
void tw_condition_init(pthread_cond_t *condition)
{
    pthread_cond_init(condition, NULL);
}

bool tw_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline)
{
    int64_t left = deadline - tw_condition_now();
    struct timespec t = {left / SECOND, left % SECOND};
    return left > 0 && pthread_cond_timedwait_relative_np(condition, lock, &t) == 0;
}
#else
void tw_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

bool tw_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline)
{
    struct timespec t = {deadline / SECOND, deadline % SECOND};
    return pthread_cond_timedwait(condition, lock, &t) == 0;
}
#endif
