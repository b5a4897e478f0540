/*
 * The event loop, one per process. Everything it runs is a task with one callback, event_step.
 * Polling and timers only queue tasks, and a stopped watch leaves the poller at once, so an
 * event cannot outlive its descriptor.
 */
#ifndef TW_REACTOR_H
#define TW_REACTOR_H

#include "platform/poller.h"
#include "reactor/timer.h"

/* Polls, fires timers and steps the queue as it then stands. Blocks only if nothing is queued. */
void tw_turn(void);

/* If set, it is told how long each turn took after its poll: the longest that an event waited. */
extern void (*tw_on_turn)(tw_time length);

/* When this turn's poll returned, and the earliest that the events it found can have come. */
extern tw_time tw_turn_began, tw_events_since;

/* True if an attached loop has work of its own, which might yet queue a task. */
bool tw_reactor_has_guest_work(void);

/* False if the descriptor is too high for an attached loop. */
bool tw_watchable(int fd);

/* Returns 0, -EEXIST if `fd` is being watched, -EMFILE or -ENOMEM. The caller still owns `fd`. */
int tw_watch_start(tw_watch *watch, int fd, tw_watch_mode mode);

/* Call it before closing the descriptor. Sets `fd` to -1 and leaves the task as it is. */
void tw_watch_stop(tw_watch *watch);

/* Marks the directions as not ready, and asks for a step when one of them is. */
void tw_watch_want(tw_watch *watch, unsigned directions);

/* Hands every watch over to another poller. */
void tw_poller_use(const tw_poller *next);
const tw_poller *tw_poller_in_use(void);

#endif
