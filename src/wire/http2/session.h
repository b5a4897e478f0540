/* The server's side of HTTP/2 (RFC 9113), on nghttp2. Bytes go in and out; there is no I/O here. */
#ifndef TW_WIRE_HTTP2_SESSION_H
#define TW_WIRE_HTTP2_SESSION_H

#include "wire/http2/guard.h"
#include "wire/http2/head.h"

/* Its owner keeps it, zeroed at first, from tw_h2_accept until it is `closed`. */
typedef struct tw_h2_stream {
    int32_t id;
    tw_buf in;      /* of the request's body; the client sends more as this is taken */
    int64_t unsent; /* of the reply's body */
    bool in_ended : 1;
    bool in_unwanted : 1;
    bool widened : 1;
    bool starved : 1;   /* nghttp2 has asked for more of the reply than there was */
    bool out_ended : 1; /* `unsent` is the last of the reply */
    bool delivered : 1; /* and it has been framed */
    bool holds_end : 1; /* the reply is not to end before the request does */
    bool abandoned : 1; /* by us */
    bool closed : 1;
} tw_h2_stream;

typedef struct tw_h2_settings {
    tw_http_limits head;
    uint32_t max_streams, upload_window, max_resets, max_idle_frames, max_continuations;
    /* These run inside nghttp2, so they only take note. */
    void (*on_input)(tw_h2_stream *stream);
    void (*on_close)(tw_h2_stream *stream);
    /* Moves the next `len` bytes of the reply's body to `out`. False resets the stream. */
    bool (*fill)(tw_h2_stream *stream, char *out, size_t len);
} tw_h2_settings;

typedef struct tw_h2 {
    nghttp2_session *library;
    void *late_free; /* a block that is kept until the session ends: see `deallocate` */
    bool realloc_failed;
    tw_h2_settings settings;
    tw_h2_guard guard;
    size_t frame_left; /* of the frame, or the preface, that is being received */
    bool frame_is_fields;
    bool paused;                                     /* input was left, as there is much to send */
    int32_t last_begun, last_accepted, last_dropped; /* stream numbers */

    tw_h2_head head;
    size_t block_size; /* decoded */
    int32_t arrived;   /* the stream whose head is complete, or 0 */
    bool arrived_whole;
    unsigned widened;

    char *out;
    size_t out_room;
    enum { TW_H2_OPEN, TW_H2_WARNED, TW_H2_CLOSING, TW_H2_FAILING, TW_H2_BROKEN } state;
    const char *problem; /* static text, once it is failing */
} tw_h2;

/* Starts a zeroed session. Without the memory for that, it is over at once. */
void tw_h2_open(tw_h2 *h2, const tw_h2_settings *settings);

/* Calls no hook. Harmless on a session that is not open. */
void tw_h2_close(tw_h2 *h2);

/*
 * Returns how much of `in` it has used. It stops when a request has `arrived`, which must then be
 * accepted, or when it has `paused`.
 */
size_t tw_h2_receive(tw_h2 *h2, tw_slice in, tw_time now);

/* Ties `stream` to the request that has arrived, and clears `head`. */
void tw_h2_accept(tw_h2 *h2, tw_h2_stream *stream);

/* True between the first and the last byte of a field block. */
bool tw_h2_in_block(const tw_h2 *h2);

/* Frames what there is to send, and returns its length. `full` says that more may follow. */
size_t tw_h2_send(tw_h2 *h2, char *out, size_t room, bool *full);

/* The two steps of going away (section 6.8). The client's answer to the first brings the second. */
void tw_h2_warn(tw_h2 *h2);
void tw_h2_refuse_more(tw_h2 *h2);

/* Ends the session with a GOAWAY, whatever its streams are doing. */
void tw_h2_fail(tw_h2 *h2, uint32_t code, const char *problem);

/* True if there is nothing more to send or to wait for. */
bool tw_h2_is_over(const tw_h2 *h2);

/* The rest take a stream that is not closed, except for the first two. */

/* Drops bytes from `in`, so that the client may send as many more. */
void tw_h2_take(tw_h2 *h2, tw_h2_stream *stream, size_t len);
void tw_h2_ignore_input(tw_h2 *h2, tw_h2_stream *stream);

void tw_h2_invite(tw_h2 *h2, tw_h2_stream *stream);

/* `head` is a reply's, as HTTP/1.1 has it. */
void tw_h2_reply(tw_h2 *h2, tw_h2_stream *stream, tw_slice head, bool has_body);

/* Says that `len` more bytes are ready for `fill`. */
void tw_h2_offer(tw_h2 *h2, tw_h2_stream *stream, int64_t len, bool last);

/* Lets the reply end, whether or not the request has. */
void tw_h2_release_end(tw_h2 *h2, tw_h2_stream *stream);

void tw_h2_abandon(tw_h2 *h2, tw_h2_stream *stream, uint32_t code);

/* How much the client will take on a stream or, with NULL, on the connection. */
int32_t tw_h2_window(const tw_h2 *h2, const tw_h2_stream *stream);

#endif
