/*
 * Log lines on their way to a descriptor. A thread does the writing, so a stalled pipe or disk
 * never holds up the loop; it runs only while there are lines. What does not fit in the queue, or
 * cannot be written, is dropped and counted. Any thread may call these.
 */
#ifndef TW_LOG_WRITER_H
#define TW_LOG_WRITER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct tw_log_writer tw_log_writer;

/* The descriptor's one writer, or NULL without memory. Both last as long as the process. */
tw_log_writer *tw_log_writer_of(int fd);

/* Queues a line, with its LF, for the next batch. Returns how many have been dropped so far. */
uint64_t tw_log_writer_add(tw_log_writer *writer, const char *line, size_t len);

/*
 * Queues a line and waits until it is written, so that a crash cannot lose it. Returns whether it
 * was. Callers wait for at most 10 ms in each second; after that, lines are written in batches.
 */
bool tw_log_writer_send(tw_log_writer *writer, const char *line, size_t len);

/* The lines dropped so far. `error` gets the last one's negative errno; -EAGAIN is a stall. */
uint64_t tw_log_writer_dropped(tw_log_writer *writer, int *error);

/* Waits, for a second at most, until every writer is empty. exit() does this too. */
void tw_log_writer_flush_all(void);

#endif
