/*
 * The event loop, one per process. Everything it runs is a task with one callback, event_step.
 * Polling and timers only queue tasks, and a stopped watch leaves the poller at once, so an
 * event cannot outlive its descriptor.
 */
#ifndef TW_REACTOR_H
#define TW_REACTOR_H

#include "reactor/timer.h"
#include "support/list.h"

typedef struct tw_task {
    tw_link link;
    void (*event_step)(struct tw_task *task);
} tw_task;

/* Steps the task in the next pass, once however often this is called. */
void tw_requeue(tw_task *task);

/* Steps the task when this pass is over and before the loop polls again. For batches. */
void tw_after_pass(tw_task *task);

/* Polls, fires timers and steps the queue as it then stands. Blocks only if nothing is queued. */
void tw_turn(void);

/* If set, it is told how long each turn took after its poll: the longest that an event waited. */
extern void (*tw_on_turn)(tw_time length);

/* True if a task is queued. */
bool tw_reactor_busy(void);

/* True if an attached loop has work of its own, which might yet queue a task. */
bool tw_reactor_has_guest_work(void);

enum {
    TW_READ = 1,
    TW_WRITE = 2,
    TW_HANGUP = 4, /* the peer has stopped sending; no further TW_READ will announce that */
    TW_FAILED = 8,
    TW_REFUSED = 16, /* with TW_FAILED: the poller would not take the descriptor */
};

typedef enum tw_watch_mode {
    TW_EDGE,    /* the owner asks for a direction only after a call would have blocked */
    TW_ONESHOT, /* each tw_watch_want checks the descriptor's state again */
    TW_SHARED,  /* a listener: always wanted, and an event wakes only one of its processes */
} tw_watch_mode;

/* A task that is also queued by events on a descriptor. */
typedef struct tw_watch {
    tw_task task;
    int fd;
    uint8_t ready;  /* events reported; a direction stays set until it is wanted again */
    uint8_t wanted; /* directions wanted and not yet reported */
    uint8_t mode : 2;
    uint8_t polled : 6; /* what is registered with the poller; only the poller uses it */
    uint8_t generation;
} tw_watch;

/* False if the descriptor is too high for an attached loop. */
bool tw_watchable(int fd);

/* Returns 0, -EEXIST if `fd` is being watched, -EMFILE or -ENOMEM. The caller still owns `fd`. */
int tw_watch_start(tw_watch *watch, int fd, tw_watch_mode mode);

/* Call it before closing the descriptor. Sets `fd` to -1 and leaves the task as it is. */
void tw_watch_stop(tw_watch *watch);

/* Marks the directions as not ready, and asks for a step when one of them is. */
void tw_watch_want(tw_watch *watch, unsigned directions);

size_t tw_watch_count(void);

#endif
