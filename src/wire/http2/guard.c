#include "wire/http2/guard.h"

#include <nghttp2/nghttp2.h>

enum { DRAIN_MS = 30000, MAX_PADDING = 256, FRAMES_PER_REQUEST = 6, RECEIPTS_PER_DATA = 3 };

static void lower(double *level, double amount)
{
    *level = *level > amount ? *level - amount : 0;
}

void tw_h2_guard_pass_time(tw_h2_guard *guard, tw_time now)
{
    double share = (double)(now - guard->drained_at) / (double)(DRAIN_MS * TW_MS);
    guard->drained_at = now;
    lower(&guard->resets, share * guard->max_resets);
    lower(&guard->idle_frames, share * guard->max_idle_frames);
}

const char *tw_h2_guard_frame(tw_h2_guard *guard, const uint8_t *header, size_t length)
{
    int type = header[3], flags = header[4];
    if (type == NGHTTP2_HEADERS || type == NGHTTP2_CONTINUATION) {
        guard->in_block = !(flags & NGHTTP2_FLAG_END_HEADERS);
        guard->continuations = type == NGHTTP2_HEADERS ? 0 : guard->continuations + 1;
        if (guard->continuations > guard->max_continuations)
            return "too many CONTINUATION frames";
    }
    if (type == NGHTTP2_DATA && length > (flags & NGHTTP2_FLAG_PADDED ? MAX_PADDING : 0))
        return NULL;
    if ((type == NGHTTP2_WINDOW_UPDATE || type == NGHTTP2_PING) && guard->receipts > 0) {
        guard->receipts--;
        return NULL;
    }
    return ++guard->idle_frames > guard->max_idle_frames ? "too many idle frames" : NULL;
}

const char *tw_h2_guard_reset(tw_h2_guard *guard)
{
    return ++guard->resets > guard->max_resets ? "too many reset streams" : NULL;
}

void tw_h2_guard_request(tw_h2_guard *guard)
{
    lower(&guard->idle_frames, FRAMES_PER_REQUEST);
}

void tw_h2_guard_data_received(tw_h2_guard *guard)
{
    lower(&guard->idle_frames, 1);
}

void tw_h2_guard_data_sent(tw_h2_guard *guard)
{
    guard->receipts += RECEIPTS_PER_DATA;
}
