/*
 * A socket or pipe with buffered input, queued output and deadlines. Nothing here blocks.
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

/* The error of a stream whose spool space went to others. No socket or file gives this one. */
enum { TW_EVICTED = -EUSERS };

enum { TW_MAX_AHEAD = 7 };

typedef struct tw_stream tw_stream;

typedef struct tw_limits {
    int64_t max_line, max_skip, memory_buffer, max_spool;
    tw_time idle_timeout, first_timeout, line_timeout, handshake_timeout, send_timeout,
        linger_timeout;
} tw_limits;

/* What the streams of one listener have in common. It must outlive them. */
typedef struct tw_policy {
    tw_limits limits;
    bool keeps_input; /* what came before a reset is still to be read */
    /* Ends each step of the stream. It may free one that is gone. */
    void (*on_event)(tw_stream *stream);
    /* Asked at the idle deadline; true renews it. */
    bool (*is_working)(tw_stream *stream);
    /* Pinned bytes and calls are known by the owner's tokens. */
    void (*release)(int token);
    tw_lane idle, first, skipping, linger;
} tw_policy;

struct tw_stream {
    tw_watch watch;
    tw_policy *policy;
    tw_buf in;             /* plain bytes; the owner frees what is left at the end */
    struct tw_output *out; /* only while there is output */
    tw_filter *filter;
    union {
        tw_deadline deadline;
        const char *problem; /* once the stream is gone: static text about `error`, or NULL */
    };
    union {
        struct {
            uint32_t skip : 31; /* how much more of an overlong line will be discarded */
            uint32_t taps_input : 1;
        };
        uint32_t screened; /* either of them, in one test */
    };
    tw_peer peer;
    int error : 9;      /* a negative errno */
    uint32_t ahead : 3; /* so many bytes at the start of the next write have been sent already */
    bool is_socket : 1;
    bool connecting : 1;
    bool handshaking : 1;
    bool secure : 1;
    bool unheard : 1;      /* nothing has been read yet */
    bool opening : 1;      /* and first_timeout runs */
    bool fresh : 1;        /* input has come or been partly consumed; the owner clears this */
    bool eof : 1;          /* nothing follows `in` */
    bool truncated : 1;    /* TLS ended without close_notify */
    bool wants_drain : 1;  /* the owner asks for a step when output next makes progress */
    bool taps_output : 1;  /* beside that, so that one instruction tests both */
    bool shutting : 1;     /* the sending side ends after the queue */
    bool shut : 1;         /* and now it has */
    bool closing : 1;      /* as `shutting`, and input is discarded */
    bool skips_linger : 1; /* the peer has said that it will send nothing more */
    bool over : 1;         /* failed or finished; gone at the next step */
    bool resets : 1;       /* the peer must see a reset */
    bool mid_reply : 1;    /* and so it must if the stream fails now; the owner keeps this */
    bool held : 1;         /* its deadline does not strike */
    bool guarded : 1;      /* until the sending side has ended, any close is a reset */
    uint32_t opened : 30;  /* the clock then, coarsely; it wraps after two years */
};

/* Call it once the limits and callbacks are filled in. */
void tw_policy_init(tw_policy *policy);

enum { TW_PIPE, TW_ACCEPTED, TW_CONNECTING };

/* Starts a zeroed stream, which then owns `fd`. Returns 0, or a negative errno with `fd` closed. */
int tw_stream_open(tw_stream *stream, int fd, int origin, tw_policy *policy);

/* Gives an open stream a policy, whose deadlines start as if nothing had been read yet. */
void tw_stream_begin(tw_stream *stream, tw_policy *policy);

static inline bool tw_stream_gone(const tw_stream *stream)
{
    return stream->watch.fd < 0;
}

static inline void tw_stream_requeue(tw_stream *stream)
{
    tw_requeue(&stream->watch.task);
}

/* Ends the stream without sending what is queued. Only the first error counts. */
void tw_stream_fail(tw_stream *stream, int error);

/* The same, and the peer sees a reset, unless it already has all of the output and its end. */
void tw_stream_abort(tw_stream *stream, int error);

/* Static text that says more than `error` does, or NULL. */
const char *tw_stream_problem(const tw_stream *stream);

/* Ends the sending side once the queue has drained. */
void tw_stream_shutdown(tw_stream *stream);

/* From now on the peer sees a reset, even if the process is killed, unless the queue is ended. */
void tw_stream_guard_end(tw_stream *stream);

/* Drains, then lingers so that unread input cannot turn into a reset, then closes. */
void tw_stream_close(tw_stream *stream);

/* Puts a filter on top. Unread input goes to it; the output queue must be flushed. */
void tw_stream_push_filter(tw_stream *stream, tw_filter *filter);

/* Holds the stream's deadline, or lets it start again. */
void tw_stream_hold(tw_stream *stream, bool held);

/* How long the stream has been open, and how long since its deadline was renewed. */
tw_time tw_stream_age(const tw_stream *stream);
tw_time tw_stream_idle_time(const tw_stream *stream);

/* Notes traffic: the idle deadline starts again. */
void tw_stream_touch(tw_stream *stream);

#endif
