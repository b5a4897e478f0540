/*
 * Log lines on their way to a descriptor. A thread does the writing, so a stalled pipe or disk
 * never holds up the loop; it runs only while there are lines. What does not fit in the queue, or
 * cannot be written, is dropped and counted. Any thread may call these.
 */
#ifndef TW_OUTLET_H
#define TW_OUTLET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct tw_outlet tw_outlet;

/* The descriptor's one outlet, or NULL without memory. Both last as long as the process. */
tw_outlet *tw_outlet_of(int fd);

/* Queues a line, with its LF, to leave with others. Returns how many have been dropped so far. */
uint64_t tw_outlet_add(tw_outlet *outlet, const char *line, size_t len);

/*
 * Queues a line to leave at once, and returns whether it has. It waits for that, so that a crash
 * loses nothing, but for no more than a hundredth of the time. Past that, lines leave together.
 */
bool tw_outlet_send(tw_outlet *outlet, const char *line, size_t len);

/* The lines dropped so far. `error` gets the last one's negative errno; -EAGAIN is a stall. */
uint64_t tw_outlet_dropped(tw_outlet *outlet, int *error);

/* Waits, for a second at most, until every outlet is empty. exit() does this too. */
void tw_outlet_flush_all(void);

#endif
