/* A stream's life: how it opens, what its step does, and how it closes. */
#ifndef TW_STREAM_STEP_H
#define TW_STREAM_STEP_H

#include "stream/deadline.h"

enum { TW_PIPE, TW_ACCEPTED, TW_CONNECTING };

/* Starts a zeroed stream, which then owns `fd`. Returns 0, or a negative errno with `fd` closed. */
int tw_stream_open(tw_stream *stream, int fd, int origin, tw_policy *policy);

/* Puts a filter on top. Unread input goes to it; the output queue must be flushed. */
void tw_stream_push_filter(tw_stream *stream, tw_filter *filter);

/*
 * Sends the output, and then lingers: it discards input until the peer closes too, because closing
 * a socket that has unread input would reset it.
 */
void tw_stream_close(tw_stream *stream);

#endif
