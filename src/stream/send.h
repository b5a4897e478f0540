/* Shared by output.c, which decides where output waits, and send.c, which gets it out. */
#ifndef TW_SEND_H
#define TW_SEND_H

#include "stream/output.h"

/* The stream's output state, made if need be. NULL means that the stream has failed. */
tw_output *tw_output_of(tw_stream *stream);

/* Sends until the socket is full, a call is next or about `budget` bytes have gone. */
void tw_send(tw_stream *stream, int64_t budget);

/* True if sending stopped only because the budget ran out. */
bool tw_send_unfinished(const tw_stream *stream);

/* The stream that has gone longest without progress and holds spool files, or NULL. */
tw_stream *tw_send_longest_stalled(void);

/* Takes the output off the batch and the stall list. */
void tw_send_forget(tw_output *out);

/* What the filters have made and the socket has not yet taken, or NULL. */
static inline tw_buf *tw_wire(const tw_stream *stream)
{
    tw_buf *wire = stream->filter ? &tw_filter_bottom(stream->filter)->output : NULL;
    return wire && wire->block ? wire : NULL;
}

#endif
