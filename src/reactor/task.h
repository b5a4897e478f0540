/* What the loop runs: the queue of tasks, and the table of those that watch a descriptor. */
#ifndef TW_TASK_H
#define TW_TASK_H

#include "support/list.h"

#include <stdint.h>

typedef struct tw_task {
    tw_link link;
    void (*event_step)(struct tw_task *task);
} tw_task;

/* Steps the task in the next pass, once however often this is called. */
void tw_requeue(tw_task *task);

/* Steps the task when this pass is over and before the loop polls again. For batches. */
void tw_after_pass(tw_task *task);

/* True if a task is queued. */
bool tw_reactor_busy(void);

/* True if no other task is left to step in this turn. */
bool tw_turn_has_settled(void);

/* One pass: steps the queue as it stands, then the tasks given to tw_after_pass. */
void tw_step_tasks(void);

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

/* For tw_watch_start and tw_watch_stop: these change the table, and do not tell the poller. */
int tw_watch_add(tw_watch *watch, int fd, tw_watch_mode mode);
void tw_watch_remove(tw_watch *watch);

/* For pollers: notes the events and queues the task. */
void tw_watch_report(tw_watch *watch, unsigned events);

/* The watch on `fd`, or NULL. All of them are below tw_watch_fd_limit(). */
tw_watch *tw_watch_on(int fd);
int tw_watch_fd_limit(void);
size_t tw_watch_count(void);

#endif
