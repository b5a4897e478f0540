/*
 * The writing side of a stream. Writes gather in memory during a turn and leave in batches. What
 * the socket will not take stays in memory up to the stream's allowance, then goes to spool
 * files up to its quota; after that there is no room and the writer has to wait.
 */
#ifndef TW_OUTPUT_H
#define TW_OUTPUT_H

#include "stream/send.h"

/*
 * `in_call` is true if the writer is the queued call that is running. What it writes takes the
 * call's place in the order, so it neither waits for the output behind that place nor counts it.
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

/* True if the kernel has all that can leave before the running call ends. */
bool tw_output_call_caught_up(const tw_stream *stream);

/* True if output waits for the peer, a file or a call, so that the next batch will not clear it. */
bool tw_output_stuck(const tw_stream *stream);

int64_t tw_output_unsent(const tw_stream *stream);

/* Between these two the due call runs, and the output behind it is held back. */
void tw_output_begin_call(tw_stream *stream);
void tw_output_end_call(tw_stream *stream);

#endif
