/* Getting a stream's output to its socket. output.h decides where it waits until then. */
#ifndef TW_SEND_H
#define TW_SEND_H

#include "stream/output_queue.h"
#include "stream/stream.h"

typedef struct tw_output {
    tw_stream *stream;
    tw_output_queue queue;
    tw_output_queue held; /* while a call runs: all that comes after it */
    tw_usage usage;
    bool calling;
    bool guarded; /* it has stalled, so closing the socket resets it until this output is sent */
    tw_link unflushed; /* in the batch that is to be sent next */
    tw_link stalled;   /* in the list of those whose sockets are full */
    tw_timer stall_timer;
    int quiet_checks;   /* how many checks in a row have found no progress */
    int unacknowledged; /* the bytes that the kernel held at the last one */
} tw_output;

/* The stream's output state, made if need be. NULL means that the stream has failed. */
tw_output *tw_output_of(tw_stream *stream);

/* Sends until the socket is full, a call is next or about `budget` bytes have gone. */
void tw_send(tw_stream *stream, int64_t budget);

/* True if sending stopped only because the budget ran out. */
bool tw_send_unfinished(const tw_stream *stream);

/* The stream that has gone longest without progress and holds spool files, or NULL. */
tw_stream *tw_send_longest_stalled(void);

/* Sends what the socket will take now, up to 1 MiB. */
void tw_output_send(tw_stream *stream);

/* Has the output sent with the next batch. */
void tw_output_flush_soon(tw_stream *stream);

/* Sends the batch if it has waited long, so that a slow handler does not hold up the others. */
void tw_output_flush_overdue(void);

/* True if the kernel has all the output; with `in_call`, all up to the end of the running call's.
 */
bool tw_output_flushed(const tw_stream *stream, bool in_call);

/* If a queued call is next and all output before it has left, its token; otherwise NULL. */
const int *tw_output_due_call(const tw_stream *stream);

void tw_output_discard(tw_stream *stream);

/* How many streams have output. */
size_t tw_output_count(void);

/* What the filters have made and the socket has not yet taken, or NULL. */
static inline tw_buf *tw_wire(const tw_stream *stream)
{
    tw_buf *wire = stream->filter ? &tw_filter_bottom(stream->filter)->output : NULL;
    return wire && wire->block ? wire : NULL;
}

#endif
