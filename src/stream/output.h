/*
 * The writing side of a stream. Writes gather in memory during a turn and leave in batches. What
 * the socket will not take stays in memory up to the stream's allowance, then goes to spool
 * files up to its quota; after that there is no room and the writer has to wait.
 */
#ifndef TW_OUTPUT_H
#define TW_OUTPUT_H

#include "stream/output_queue.h"
#include "stream/stream.h"

typedef struct tw_output {
    tw_stream *stream;
    tw_output_queue queue;
    tw_output_queue held; /* while a call runs: all that comes after it */
    tw_usage usage;
    bool calling;
    bool guarded; /* it has stalled, so closing the socket resets it until this output is sent */
    tw_link unflushed, stalled;
    tw_timer stall_timer;
    int quiet_checks, unacknowledged;
} tw_output;

/*
 * `in_call` is true for the writer that is running the queued call. Its output takes the call's
 * place, and it neither waits for nor counts what is behind.
 */

/* True if a write of `len` bytes, or with 0 a file or call, may be queued now. */
bool tw_output_has_room(tw_stream *stream, size_t len, bool in_call);

/* True if the running call has queued another, which holds up all output until this one ends. */
bool tw_output_behind_own_call(const tw_stream *stream, bool in_call);

/*
 * Queues bytes, given room. What neither the socket, memory nor the spool can take is left in
 * `bytes` for the caller to pin. A failure aborts the stream.
 */
void tw_output_write(tw_stream *stream, tw_slice *bytes, bool in_call);

/* Queues pinned bytes, a file range or a call, and takes over its token or descriptor. */
void tw_output_add(tw_stream *stream, tw_chunk chunk, bool in_call);

/* Sends what the socket will take now, within a turn's share. */
void tw_output_send(tw_stream *stream);

/* Has the output sent with the next batch. */
void tw_output_flush_soon(tw_stream *stream);

/* Sends the batch if it has waited long, so that a slow handler does not hold up the others. */
void tw_output_flush_overdue(void);

/* True if the kernel has all of it. */
bool tw_output_flushed(const tw_stream *stream, bool in_call);

/* True if the kernel has all that can leave before the running call ends. */
bool tw_output_call_caught_up(const tw_stream *stream);

/* True if output waits for more than the next batch. */
bool tw_output_stuck(const tw_stream *stream);

int64_t tw_output_unsent(const tw_stream *stream);

/* The token of the call that all earlier output has left for, or NULL. */
const int *tw_output_due_call(const tw_stream *stream);
void tw_output_begin_call(tw_stream *stream);
void tw_output_end_call(tw_stream *stream);

void tw_output_discard(tw_stream *stream);

/* How many streams have output. */
size_t tw_output_count(void);

#endif
