/* The reading side of a stream. */
#ifndef TW_INPUT_H
#define TW_INPUT_H

#include "stream/stream.h"

/* True if tw_input_fill might get more: the socket is readable, or a filter holds input. */
bool tw_input_available(const tw_stream *stream);

/* True if it might, and so little is unread that the stream should read ahead by itself. */
bool tw_input_hungry(const tw_stream *stream);

/* Reads or decodes once. `expected` is how many more bytes the reader knows it needs, or 0. */
void tw_input_fill(tw_stream *stream, size_t expected);

/* The same for up to TW_BATCH streams, in one system call where io_uring allows it. */
void tw_input_fill_all(tw_stream **streams, size_t count);

/* Runs the filters over what they hold. */
void tw_input_decode(tw_stream *stream);

void tw_input_consume(tw_stream *stream, size_t len);

/*
 * When a read that has begun must be complete; TW_NEVER if there is no unread input. The time
 * counts from the first call since input was last consumed, and starts again with each 64 KiB that
 * comes.
 */
tw_time tw_input_read_deadline(tw_stream *stream);

/* Discards up to the next LF, now and as it comes, within max_skip and line_timeout. */
void tw_input_skip_line(tw_stream *stream);

#endif
