/* Copies of a stream's plain traffic. A tap that is full counts what it misses, and never waits. */
#ifndef TW_TAP_H
#define TW_TAP_H

#include "stream/stream.h"

/* In `records`, each is followed by its `kept` bytes. */
typedef struct tw_tap_record {
    size_t len, kept;
    bool outgoing;
} tw_tap_record;

typedef struct tw_tap {
    tw_link link;
    tw_stream *stream; /* its memory must outlive the tap */
    tw_buf records;
    size_t dropped; /* bytes */
} tw_tap;

/* Starts a zeroed tap. */
void tw_tap_start(tw_tap *tap, tw_stream *stream);

/* Harmless on one that has stopped. */
void tw_tap_stop(tw_tap *tap);

/* `len` bytes have passed, of which `start` is the beginning. */
void tw_tap_note(const tw_stream *stream, bool outgoing, tw_slice start, size_t len);

#endif
