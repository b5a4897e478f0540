#include "reactor/backlog.h"

/* A queue that stands is overloaded once it has grown by this fraction, and by this many more. */
enum { GROWTH_DIVISOR = 8, LEAST_GROWTH = 8 };

/* One gap between reviews counts for at most this fraction of tw_max_queue_time. */
enum { GAP_DIVISOR = 5 };

/* A gap that is longer than this, and than tw_max_queue_time, makes every ticket new again. */
static const tw_time LONG_PAUSE = 1000 * TW_MS;

tw_time tw_max_queue_time = 500 * TW_MS;

static tw_ticket *ticket_at(tw_link *link)
{
    return TW_CONTAINER(link, tw_ticket, link);
}

static bool stands(const tw_backlog *b)
{
    if (b->count == 0)
        return false;
    tw_time since = ticket_at(b->tickets.first)->since;
    return b->clock - (since > b->resumed ? since : b->resumed) > tw_max_queue_time;
}

/*
 * An overloaded queue is reviewed all the time, so a gap means that the process was stopped or was
 * collecting garbage. What piled up meanwhile arrives at once, and is a burst like any other.
 */
static void advance_clock(tw_backlog *b)
{
    tw_time now = tw_now(), gap = now - b->read_at, most = tw_max_queue_time / GAP_DIVISOR;
    b->read_at = now;
    if (gap < 0 || (gap > LONG_PAUSE && gap > tw_max_queue_time)) {
        b->resumed = b->clock;
        b->overloaded = false;
    } else {
        b->clock += gap < most ? gap : most;
    }
}

void tw_backlog_add(tw_backlog *b, tw_ticket *ticket)
{
    ticket->since = b->clock;
    tw_thin_list_append(&b->tickets, &ticket->link);
    b->count++;
}

void tw_backlog_remove(tw_backlog *b, tw_ticket *ticket)
{
    tw_thin_list_remove(&b->tickets, &ticket->link);
    if (--b->count == 0)
        b->overloaded = false;
}

/* Only serving makes up for growth. A client that gives up is no sign that the queue will clear. */
void tw_backlog_review(tw_backlog *b, bool has_grown)
{
    advance_clock(b);
    if (has_grown)
        ticket_at(b->tickets.first->prev)->since = b->clock;
    if (!stands(b))
        b->growth_left = 0;
    else if (b->growth_left == 0)
        b->growth_left = b->count / GROWTH_DIVISOR + LEAST_GROWTH;
    else if (has_grown && --b->growth_left == 0)
        b->overloaded = true;
}

tw_ticket *tw_backlog_stale(const tw_backlog *b)
{
    return b->overloaded && stands(b) ? ticket_at(b->tickets.first) : NULL;
}

tw_ticket *tw_backlog_choose(tw_backlog *b)
{
    if (b->count == 0)
        return NULL;
    b->growth_left += b->growth_left > 0;
    return ticket_at(b->overloaded ? b->tickets.first->prev : b->tickets.first);
}
