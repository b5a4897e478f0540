/*
 * What an HTTP/2 client may ask of us without asking for anything (RFC 9113 section 10.5). It sees
 * each frame's header before nghttp2 does, which keeps the frames that it ignores to itself.
 * Checks return NULL, or what the client has overdone.
 */
#ifndef TW_WIRE_HTTP2_GUARD_H
#define TW_WIRE_HTTP2_GUARD_H

#include "reactor/timer.h"

enum { TW_H2_FRAME_HEADER = 9 };

typedef struct tw_h2_guard {
    uint32_t max_resets, max_idle_frames, max_continuations;
    double resets, idle_frames; /* each drains from its maximum in half a minute */
    tw_time drained_at;
    uint64_t receipts; /* WINDOW_UPDATE and PING frames that our DATA has called for */
    uint32_t continuations;
    bool in_block; /* a field block has begun, and the frame that ends it has not */
} tw_h2_guard;

void tw_h2_guard_pass_time(tw_h2_guard *guard, tw_time now);
const char *tw_h2_guard_frame(tw_h2_guard *guard, const uint8_t *header, size_t length);
const char *tw_h2_guard_reset(tw_h2_guard *guard);

/* Real work makes up for the frames that go with it. */
void tw_h2_guard_request(tw_h2_guard *guard);
void tw_h2_guard_data_received(tw_h2_guard *guard);
void tw_h2_guard_data_sent(tw_h2_guard *guard);

#endif
