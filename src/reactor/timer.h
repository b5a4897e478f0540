/* The monotonic clock, timers, and deadlines that share one timer. Times are nanoseconds. */
#ifndef TW_TIMER_H
#define TW_TIMER_H

#include "support/list.h"

#include <stdint.h>

typedef int64_t tw_time;

#define TW_MS ((tw_time)1000000)
#define TW_NEVER INT64_MAX

/* Reads the clock. */
tw_time tw_now(void);

/* The same, even while the clock is virtual. For measuring work. */
tw_time tw_real_now(void);

/* A virtual clock starts at 0 and stands still. Switch only while no timer is running. */
void tw_clock_set_virtual(bool on);
bool tw_clock_is_virtual(void);

/* Moves the virtual clock forwards, and fires what is then due. */
void tw_clock_advance(tw_time to);

/* As tw_now, but several times cheaper, and up to a few milliseconds early. */
tw_time tw_roughly_now(void);

/* The last reading, which is at most a step old. */
tw_time tw_recently(void);

/* The moment `length` from now; TW_NEVER stays TW_NEVER. */
tw_time tw_after(tw_time length);

/* A zeroed timer is stopped. */
typedef struct tw_timer {
    struct tw_timer *child, *sibling, *prev; /* a pairing heap; prev is a first child's parent */
    tw_time at;
    uint64_t order; /* breaks ties in the order of starting; 0 while stopped */
    void (*fire)(struct tw_timer *timer);
} tw_timer;

/* Starts or moves a timer; TW_NEVER stops it. `fire` only marks and queues: it runs no Lua. */
void tw_timer_start(tw_timer *timer, tw_time at, void (*fire)(tw_timer *timer));
void tw_timer_stop(tw_timer *timer);

static inline bool tw_timer_running(const tw_timer *timer)
{
    return timer->order != 0;
}

size_t tw_timer_count(void);
tw_time tw_timer_next(void);
void tw_timer_fire_due(void);

/* Deadlines of one length expire in the order they were set, so a list and one timer do. */
typedef struct tw_deadline {
    tw_link link;
    tw_time at; /* in a lane that never expires: when it was set */
} tw_deadline;

typedef struct tw_lane {
    tw_link deadlines;
    tw_timer timer;
    tw_time length;
    void (*expire)(tw_deadline *deadline);
} tw_lane;

void tw_lane_init(tw_lane *lane, tw_time length, void (*expire)(tw_deadline *deadline));

/* Moves the deadline to the lane's length from now, out of whichever lane it was in. */
void tw_deadline_set(tw_deadline *deadline, tw_lane *lane);
void tw_deadline_clear(tw_deadline *deadline);

#endif
