/*
 * Decides whom a queue serves next, and whom it refuses.
 *
 * A burst makes a long queue too, but that queue then shrinks. So a queue is overloaded only if it
 * goes on growing after its oldest entry has waited too long; RFC 8289 draws the same line between
 * a good queue and a standing one. From then until it is empty, it serves the newest entry first,
 * whose client is surely still there, and refuses those that have waited too long.
 */
#ifndef TW_BACKLOG_H
#define TW_BACKLOG_H

#include "reactor/timer.h"

/* How long is too long, for every backlog. TW_NEVER means that none is ever overloaded. */
extern tw_time tw_max_queue_time;

typedef struct tw_ticket {
    tw_link link;
    tw_time since; /* on its backlog's clock */
} tw_ticket;

/* A zeroed backlog is empty. */
typedef struct tw_backlog {
    tw_thin_list tickets; /* oldest first */
    int64_t count;
    int64_t growth_left; /* while it stands: by how many it may still grow. Otherwise 0 */
    tw_time clock;       /* leaves out the time for which the process was paused */
    tw_time read_at;     /* when `clock` was last brought up to date */
    tw_time resumed;     /* on `clock`: the end of the last long pause */
    bool overloaded;
} tw_backlog;

void tw_backlog_add(tw_backlog *backlog, tw_ticket *ticket);
void tw_backlog_remove(tw_backlog *backlog, tw_ticket *ticket);

/* Call this after adding a ticket and before choosing one, unless the queue must never refuse. */
void tw_backlog_review(tw_backlog *backlog, bool has_grown);

/* A ticket that is to be refused, or NULL. The caller removes it. */
tw_ticket *tw_backlog_stale(const tw_backlog *backlog);

/* The ticket to serve, or NULL. The caller removes it. */
tw_ticket *tw_backlog_choose(tw_backlog *backlog);

#endif
