#include "stream/input.h"

#include "platform/transfer.h"
#include "stream/deadline.h"
#include "stream/output.h"
#include "stream/tap.h"

#include <errno.h>
#include <string.h>

enum {
    READ_AHEAD = 16 * 1024, /* with this much unread, more is read only when a reader needs it */
    SMALLEST_READ = 4 * 1024,
    LARGEST_READ = 1024 * 1024,
    LARGEST_FILTERED_READ = 128 * 1024,
    PROGRESS = 64 * 1024, /* a read that has begun gets its time anew for each so many bytes */
};

bool tw_input_available(const tw_stream *s)
{
    return !s->over && !s->eof && !s->connecting &&
           (s->watch.ready & TW_READ || (!s->closing && tw_filter_has_more(s->filter)));
}

bool tw_input_hungry(const tw_stream *s)
{
    return tw_input_available(s) && (s->closing || tw_buf_len(&s->in) < READ_AHEAD);
}

static void discard_rest_of_line(tw_stream *s)
{
    tw_slice in = tw_buf_bytes(&s->in);
    const char *end = memchr(in.data, '\n', in.len);
    tw_buf_consume(&s->in, end ? (size_t)(end - in.data) + 1 : in.len);
    if (end)
        s->skip = 0;
    else if (in.len < s->skip)
        s->skip -= (uint32_t)in.len;
    else
        tw_stream_fail(s, -EMSGSIZE);
}

__attribute__((cold, noinline)) static void screen(tw_stream *s, size_t len_before)
{
    tw_slice in = tw_buf_bytes(&s->in);
    size_t len = in.len - len_before;
    if (s->taps_input)
        tw_tap_note(s, false, (tw_slice){in.data + len_before, len}, len);
    if (s->skip)
        discard_rest_of_line(s);
}

/* Input has been added to `in`, which held `len_before` bytes. */
static void announce(tw_stream *s, size_t len_before)
{
    if (s->screened)
        screen(s, len_before);
    if (s->has_own_timeouts)
        s->own.heard = tw_recently();
    if (tw_buf_len(&s->in) <= len_before)
        return;
    if (tw_buf_len(&s->in) / PROGRESS > len_before / PROGRESS)
        s->in.block->mark = 0;
    s->fresh = true;
    tw_stream_touch(s);
}

void tw_input_decode(tw_stream *s)
{
    size_t before = tw_buf_len(&s->in);
    int rc = tw_filter_decode(s->filter, &s->in);
    announce(s, before);
    tw_filter *bottom = tw_filter_bottom(s->filter);
    if (rc < 0) {
        tw_stream_fail(s, rc);
        return;
    }
    if (bottom->ended && !tw_filter_has_more(s->filter))
        s->eof = true;
    if (s->shut)
        tw_buf_clear(&bottom->output);
    else if (bottom->output.block || s->out) /* a handshake message, or writes that awaited one */
        tw_output_flush_soon(s);
}

/* Where bytes from the socket go. */
static tw_buf *inlet(tw_stream *s)
{
    return s->filter && !s->closing ? &tw_filter_bottom(s->filter)->input : &s->in;
}

/* Does the part of a fill that needs no system call; true if `read` is then to be performed. */
static bool prepare(tw_stream *s, size_t expected, tw_transfer *read)
{
    if (s->closing) {
        tw_buf_clear(&s->in);
    } else if (tw_filter_has_more(s->filter)) {
        tw_input_decode(s);
        return false;
    }
    size_t largest = s->filter ? LARGEST_FILTERED_READ : LARGEST_READ;
    size_t len = expected ? (expected < largest ? expected : largest) : SMALLEST_READ;
    char *room = tw_buf_reserve(inlet(s), len);
    if (!room) {
        tw_stream_fail(s, -ENOMEM);
        return false;
    }
    *read = (tw_transfer){
        .fd = s->watch.fd, .is_socket = s->is_socket, .data = room, .len = tw_buf_room(inlet(s))};
    return true;
}

static void reach_end(tw_stream *s)
{
    s->eof = true;
    s->truncated = s->secure;
    if (s->handshaking)
        tw_stream_fail(s, -ECONNRESET);
    else if (s->closing && s->shut)
        s->over = true;
}

/*
 * Asks the poller for more input. It must be asked even if the socket is not `empty`, or a reset
 * that follows unread input or a FIN would go unseen.
 */
static void watch_input(tw_stream *s, bool empty)
{
    tw_watch_want(&s->watch, TW_READ);
    s->watch.ready |= empty ? 0 : TW_READ;
}

static void complete(tw_stream *s, const tw_transfer *read)
{
    size_t before = tw_buf_len(&s->in);
    tw_buf_commit(inlet(s), read->result > 0 ? (size_t)read->result : 0);
    if (read->result == -EAGAIN) {
        watch_input(s, true);
    } else if (read->result < 0) {
        tw_stream_fail(s, (int)read->result);
    } else if (read->result == 0) {
        if (s->is_socket && !s->closing)
            watch_input(s, false);
        reach_end(s);
    } else {
        /* A short read emptied the socket, which saves the read that would say so. */
        if (s->is_socket)
            watch_input(s, (size_t)read->result < read->len &&
                               !(s->watch.ready & (TW_HANGUP | TW_FAILED)));
        if (s->closing)
            tw_buf_clear(&s->in);
        else if (s->filter)
            tw_input_decode(s);
        else
            announce(s, before);
    }
}

void tw_input_fill(tw_stream *s, size_t expected)
{
    tw_transfer read;
    if (prepare(s, expected, &read)) {
        tw_transfer_all(&read, 1);
        complete(s, &read);
    }
}

void tw_input_fill_all(tw_stream **streams, size_t count)
{
    tw_transfer reads[TW_BATCH];
    size_t prepared = 0;
    for (size_t i = 0; i < count; i++)
        if (prepare(streams[i], 0, &reads[prepared]))
            streams[prepared++] = streams[i];
    tw_transfer_all(reads, prepared);
    for (size_t i = 0; i < prepared; i++)
        complete(streams[i], &reads[i]);
}

void tw_input_consume(tw_stream *s, size_t len)
{
    tw_buf_consume(&s->in, len);
    s->fresh = s->in.block != NULL;
    if (s->unheard) {
        s->unheard = s->opening = false;
        tw_stream_restart_deadline(s);
    }
    if (tw_input_hungry(s))
        tw_stream_requeue(s);
}

/* The buffer's mark holds when the wait began, in milliseconds, so the stream needs no field. */
tw_time tw_input_read_deadline(tw_stream *s)
{
    tw_time timeout = s->in.block ? tw_stream_timeout(s, TW_READ_TIMEOUT) : TW_NEVER;
    if (timeout == TW_NEVER)
        return TW_NEVER;
    tw_time now = (tw_now() + TW_MS - 1) / TW_MS; /* rounded up, so that it is never early */
    uint32_t stamp = (uint32_t)now + 1; /* 0 means no mark, and a virtual clock starts at 0 */
    if (!s->in.block->mark)
        s->in.block->mark = stamp;
    tw_time began = (now - (stamp - s->in.block->mark)) * TW_MS; /* even if stamps have wrapped */
    return timeout < TW_NEVER - began ? began + timeout : TW_NEVER;
}

void tw_input_skip_line(tw_stream *s)
{
    int64_t bound = s->policy->limits.max_skip;
    s->skip = bound < INT32_MAX ? (uint32_t)bound + 1 : INT32_MAX;
    discard_rest_of_line(s);
    s->fresh = s->in.block != NULL;
    if (s->skip && !s->opening)
        tw_stream_restart_deadline(s);
    if (tw_input_hungry(s))
        tw_stream_requeue(s);
}
