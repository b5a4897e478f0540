/*
 * When a stream times out. Its state decides which deadline applies: the first read, idleness, the
 * end of a line that is being skipped, or lingering.
 *
 * Ordinarily the deadline is in one of its policy's lanes, and costs no memory. A stream that is
 * given timeouts of its own gets a record with one timer instead. Traffic only notes the time; the
 * timer, when it fires, works out what is due and sets itself again.
 */
#ifndef TW_STREAM_DEADLINE_H
#define TW_STREAM_DEADLINE_H

#include "stream/stream.h"

/* Call it once the policy's limits are filled in. */
void tw_policy_init(tw_policy *policy);

/* Gives a stream a policy, and starts its deadlines as if nothing had been read yet. */
void tw_stream_begin(tw_stream *stream, tw_policy *policy);

/* Starts the deadline that the stream's state calls for. Call it when that state has changed. */
void tw_stream_restart_deadline(tw_stream *stream);

/* Notes traffic: the idle deadline starts again. */
void tw_stream_touch(tw_stream *stream);

/* Stops the deadlines and the heartbeat, and forgets the stream's own timeouts. */
void tw_stream_stop_deadlines(tw_stream *stream);

/* Pauses the stream's deadlines, or starts them again. */
void tw_stream_hold(tw_stream *stream, bool held);

typedef enum tw_timeout {
    TW_IDLE_TIMEOUT,    /* with no traffic either way */
    TW_READ_TIMEOUT,    /* to finish a read that has begun */
    TW_SILENCE_TIMEOUT, /* with no input */
    TW_HEARTBEAT,       /* until `heartbeat_due` is set, once, and the stream is stepped */
    TW_TIMEOUTS,
} tw_timeout;

/* Gives an open stream its own value, which counts from now. Returns 0 or -ENOMEM. */
int tw_stream_set_timeout(tw_stream *stream, tw_timeout which, tw_time length);

/* Its own value, or else the policy's. */
tw_time tw_stream_timeout(const tw_stream *stream, tw_timeout which);

/* Starts another interval of the heartbeat, unless one is running or a heartbeat is due. */
void tw_stream_next_heartbeat(tw_stream *stream);

/* When first_timeout ends, or did. It is up to 67 ms late, and never early. */
tw_time tw_stream_first_deadline(const tw_stream *stream);

/* When the deadline of a stream that is not over was last started. */
tw_time tw_stream_renewed(const tw_stream *stream);

/* How long the stream has been open, to within 67 ms. */
tw_time tw_stream_age(const tw_stream *stream);

#endif
