/*
 * A stream is a socket or pipe with buffered input, an output queue and deadlines. This file is its
 * state; step.h opens, steps and closes it.
 *
 * No call waits for the peer. Calls do block on the disk: spool files are written, and files are
 * read for sending, on the loop's thread, so a slow disk delays every stream.
 *
 * A failure is only noted where it happens. The stream lets go of its descriptor and its output
 * in its own next step, so no caller finds them gone in mid-call.
 */
#ifndef TW_STREAM_H
#define TW_STREAM_H

#include "reactor/reactor.h"
#include "stream/filter.h"
#include "stream/socket.h"

#include <errno.h>

/* The error of a stream that was dropped to free spool space. No socket or file gives this one. */
enum { TW_EVICTED = -EUSERS };

enum { TW_MAX_AHEAD = 7 }; /* the most that tw_stream's `ahead` can hold */

typedef struct tw_stream tw_stream;

typedef struct tw_limits {
    int64_t max_line, max_skip, memory_buffer, max_spool;
    tw_time idle_timeout, first_timeout, line_timeout, handshake_timeout, send_timeout,
        linger_timeout;
} tw_limits;

/* What the streams of one listener have in common. It must outlive them. */
typedef struct tw_policy {
    tw_limits limits;
    bool keeps_input; /* input that came before a reset can still be read after it */
    /* Called at the end of each step of the stream. It may free a stream that is gone. */
    void (*on_event)(tw_stream *stream);
    /* Asked at the idle deadline. If it returns true, the deadline starts again. */
    bool (*is_working)(tw_stream *stream);
    /* Drops a token: the owner's reference to pinned bytes, or to a queued call. */
    void (*release)(int token);
    tw_lane idle, first, skipping, linger; /* its streams' deadlines, a list for each length */
} tw_policy;

struct tw_stream {
    tw_watch watch;
    tw_policy *policy;
    tw_buf in;             /* decoded, unread input; the owner frees what is left at the end */
    struct tw_output *out; /* NULL unless output is waiting */
    tw_filter *filter;     /* the topmost of TLS and deflate, or NULL */
    union {
        tw_deadline deadline; /* in one of the policy's lanes */
        struct {              /* instead, with `has_own_timeouts` */
            struct tw_timeouts *timeouts;
            tw_time renewed, heard; /* when its deadline last started, and input last came */
        } own;
        const char *problem; /* once the stream is gone: static text about `error`, or NULL */
    };
    union {
        struct {
            uint32_t skip : 31;      /* how much more of an overlong line may be discarded */
            uint32_t taps_input : 1; /* a tap copies its input */
        };
        uint32_t screened; /* not 0 if either is set, so that ordinary input needs one test */
    };
    tw_peer peer;
    int error : 9;      /* a negative errno */
    uint32_t ahead : 3; /* how many bytes of the next write conn:probe has sent already */
    bool is_socket : 1;
    bool connecting : 1;
    bool handshaking : 1;
    bool secure : 1;
    bool unheard : 1;          /* the owner has not consumed any input yet */
    bool opening : 1;          /* first_timeout is running */
    bool fresh : 1;            /* input has come or been partly consumed; the owner clears this */
    bool eof : 1;              /* no input will follow what is in `in` */
    bool truncated : 1;        /* TLS ended without close_notify */
    bool wants_drain : 1;      /* the owner wants a step when output next makes progress */
    bool taps_output : 1;      /* a tap copies its output */
    bool shutting : 1;         /* the sending side is to end once the output has left */
    bool shut : 1;             /* the sending side has ended */
    bool closing : 1;          /* as `shutting`, and input is discarded */
    bool skips_linger : 1;     /* the peer has said that it will send nothing more */
    bool over : 1;             /* it has failed or finished, and its next step closes it */
    bool resets : 1;           /* closing it must send the peer a reset */
    bool mid_reply : 1;        /* set by the owner while a failure would cut a reply short */
    bool held : 1;             /* the debugger has paused its deadlines */
    bool guarded : 1;          /* until the sending side has ended, any close is a reset */
    bool has_own_timeouts : 1; /* they take the place of the policy's */
    bool heartbeat_due : 1;    /* the owner clears this */
    uint32_t opened : 30;      /* when, in units of 67 ms; it wraps after two years */
};

/* True once its descriptor has been closed. */
static inline bool tw_stream_gone(const tw_stream *stream)
{
    return stream->watch.fd < 0;
}

static inline void tw_stream_requeue(tw_stream *stream)
{
    tw_requeue(&stream->watch.task);
}

/* True if all output has been delivered, so that nothing which happens now is a failure. */
static inline bool tw_stream_lingers(const tw_stream *stream)
{
    return stream->closing && stream->shut;
}

/* Ends the stream without sending what is queued. Only the first error counts. */
void tw_stream_fail(tw_stream *stream, int error);

/* The same, and the peer sees a reset, unless it already has all of the output and its end. */
void tw_stream_abort(tw_stream *stream, int error);

/* Static text that says more than `error` does, or NULL. */
const char *tw_stream_problem(const tw_stream *stream);

/* Ends the sending side once the output has left. */
void tw_stream_shutdown(tw_stream *stream);

/* Until the sending side is ended properly, any close is a reset, even if the process is killed. */
void tw_stream_guard_end(tw_stream *stream);

#endif
