#include "stream/send.h"

#include "platform/libc.h"
#include "platform/net.h"
#include "platform/transfer.h"
#include "stream/deadline.h"
#include "stream/tap.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    TURN_BUDGET = 1 << 20,
    PIECE = 64 * 1024, /* how much is encoded, or read from a file, at a time */
    STALL_CHECKS = 4,
    MAX_BATCH_SIZE = 4096,
    MAX_BATCH_GROWTH = 8 << 20, /* of all buffers, while one batch waits */
};

static const tw_time MAX_BATCH_AGE = TW_MS;

static tw_link batch = TW_LIST(batch);
static size_t batch_size, batch_max_total, output_count;
static tw_time batch_due;
static tw_link stalled = TW_LIST(stalled); /* longest without progress first */

/*
 * A socket becomes writable only after much of its buffer has left, which can take a slow reader
 * minutes. So a peer counts as stalled only if the kernel's count of unsent bytes stands still too.
 */
static void check_stall(tw_timer *timer);

static void schedule_stall_check(tw_output *out)
{
    tw_time timeout = out->stream->policy->limits.send_timeout;
    if (timeout != TW_NEVER)
        tw_timer_start(&out->stall_timer, tw_after(timeout / STALL_CHECKS), check_stall);
}

static void note_progress(tw_output *out)
{
    tw_unlink(&out->stalled);
    tw_list_append(&stalled, &out->stalled);
    out->quiet_checks = 0;
}

static void check_stall(tw_timer *timer)
{
    tw_output *out = TW_CONTAINER(timer, tw_output, stall_timer);
    int unacknowledged = tw_unacknowledged(out->stream->watch.fd);
    if (unacknowledged < out->unacknowledged)
        note_progress(out);
    out->unacknowledged = unacknowledged;
    if (out->quiet_checks++ < STALL_CHECKS)
        schedule_stall_check(out);
    else
        tw_stream_fail(out->stream, -ETIME);
}

static void begin_stall(tw_stream *s)
{
    tw_watch_want(&s->watch, TW_WRITE);
    if (tw_linked(&s->out->stalled))
        return;
    if (!s->out->guarded) /* if the process is killed now, the peer must see that output was lost */
        tw_socket_reset_on_close(s->watch.fd, true);
    s->out->guarded = true;
    note_progress(s->out);
    s->out->unacknowledged = 0;
    schedule_stall_check(s->out);
}

static void end_stall(tw_output *out)
{
    tw_unlink(&out->stalled);
    tw_timer_stop(&out->stall_timer);
}

tw_stream *tw_send_longest_stalled(void)
{
    tw_list_each (link, &stalled) {
        tw_output *out = TW_CONTAINER(link, tw_output, stalled);
        if (out->usage.disk > 0)
            return out->stream;
    }
    return NULL;
}

static void leave_batch(tw_output *out)
{
    batch_size -= tw_linked(&out->unflushed);
    tw_unlink(&out->unflushed);
}

size_t tw_output_count(void)
{
    return output_count;
}

tw_output *tw_output_of(tw_stream *s)
{
    if (s->over || s->out)
        return s->over ? NULL : s->out;
    tw_output *out = malloc(sizeof *out);
    if (!out) {
        tw_stream_abort(s, -ENOMEM);
        return NULL;
    }
    out->stream = s;
    tw_output_queue_init(&out->queue, &out->usage);
    tw_output_queue_init(&out->held, &out->usage);
    out->usage = (tw_usage){.release = s->policy->release};
    out->calling = out->guarded = false;
    out->unflushed = out->stalled = (tw_link){0};
    out->stall_timer.order = 0;
    output_count++;
    return s->out = out;
}

void tw_output_discard(tw_stream *s)
{
    tw_output *out = s->out;
    if (!out)
        return;
    if (out->guarded && !s->guarded && !s->over)
        tw_socket_reset_on_close(s->watch.fd, false);
    leave_batch(out);
    end_stall(out);
    tw_output_queue_clear(&out->queue);
    tw_output_queue_clear(&out->held);
    free(out);
    s->out = NULL;
    output_count--;
}

bool tw_output_flushed(const tw_stream *s, bool in_call)
{
    return !s->out ||
           (tw_output_queue_empty(&s->out->queue) && !tw_wire(s) && in_call == s->out->calling);
}

const int *tw_output_due_call(const tw_stream *s)
{
    if (!s->out || s->out->calling || s->over || s->connecting || s->handshaking || tw_wire(s))
        return NULL;
    const tw_chunk *first = tw_output_queue_first(&s->out->queue);
    return first && first->kind == TW_CALL ? &first->token : NULL;
}

static bool can_send(const tw_stream *s)
{
    return s->watch.ready & TW_WRITE && !s->over && !s->connecting;
}

static const tw_chunk *file_at_front(const tw_stream *s)
{
    const tw_chunk *first = tw_output_queue_first(&s->out->queue);
    return first && (first->kind == TW_FILE || first->kind == TW_SPOOL) ? first : NULL;
}

static size_t at_most(int64_t len, size_t most)
{
    return len < (int64_t)most ? (size_t)len : most;
}

/* The bytes last until the next call. A file that has shrunk fails the stream. */
static tw_slice read_piece(tw_stream *s, const tw_chunk *file)
{
    static char piece[PIECE];
    ssize_t got = pread(file->fd, piece, at_most(file->end - file->offset, PIECE), file->offset);
    if (got <= 0)
        tw_stream_fail(s, got < 0 ? -errno : -ENODATA);
    return (tw_slice){piece, got > 0 ? (size_t)got : 0};
}

/* Encoding waits until the last moment, so that file ranges and calls keep their order. */
static void encode_piece(tw_stream *s)
{
    bool more;
    const tw_chunk *file = file_at_front(s);
    tw_slice plain = file ? read_piece(s, file) : tw_output_queue_front(&s->out->queue, &more);
    if (plain.len == 0)
        return;
    plain.len = at_most((int64_t)plain.len, PIECE);
    if (s->taps_output)
        tw_tap_note(s, true, plain, plain.len);
    int rc = tw_filter_encode(s->filter, plain);
    if (rc < 0)
        tw_stream_abort(s, rc);
    tw_output_queue_consume(&s->out->queue, plain.len);
}

/* Describes the next send from memory; false if there is none to make. */
static bool prepare(tw_stream *s, tw_transfer *send)
{
    if (!can_send(s))
        return false;
    if (s->filter && !s->handshaking && !tw_wire(s))
        encode_piece(s);

    bool more;
    tw_slice bytes = tw_output_queue_front(&s->out->queue, &more);
    if (s->filter) {
        more = !s->handshaking && (bytes.len > 0 || file_at_front(s));
        bytes = tw_buf_bytes(&tw_filter_bottom(s->filter)->output);
    }
    /* The last bytes of a connection share a packet with its FIN. */
    more |= s->shutting && !s->shut && !s->handshaking && !s->out->calling && !s->out->usage.calls;
    *send = (tw_transfer){.fd = s->watch.fd,
                          .is_socket = s->is_socket,
                          .is_send = true,
                          .more = more,
                          .data = (char *)bytes.data,
                          .len = at_most((int64_t)bytes.len, TW_BUF_MAX)};
    return bytes.len > 0 && !s->over;
}

/* Tells taps and waiting writers that `len` bytes have left. They are not yet off the queue. */
__attribute__((cold, noinline)) static void announce(tw_stream *s, size_t len)
{
    if (s->taps_output && !s->filter) {
        bool more;
        const tw_chunk *file = file_at_front(s);
        tw_tap_note(s, true,
                    file ? read_piece(s, file) : tw_output_queue_front(&s->out->queue, &more), len);
    }
    if (s->wants_drain)
        tw_stream_requeue(s);
    s->wants_drain = false;
}

static void complete(tw_stream *s, ssize_t result, bool was_short)
{
    if (result > 0) {
        if (s->wants_drain || s->taps_output)
            announce(s, (size_t)result);
        if (s->filter)
            tw_buf_consume(tw_wire(s), (size_t)result);
        else
            tw_output_queue_consume(&s->out->queue, (size_t)result);
        end_stall(s->out);
        tw_stream_touch(s);
    }
    if (result < 0 && result != -EAGAIN)
        tw_stream_fail(s, (int)result);
    else if (result < 0 || was_short)
        begin_stall(s);
}

static ssize_t send_file(tw_stream *s, const tw_chunk *file, size_t most)
{
    /* sendfile has no MSG_MORE, and without it a long file leaves in many short segments. */
    bool corks = s->is_socket && file->kind == TW_FILE && file->end > TURN_BUDGET;
    if (corks)
        tw_cork(s->watch.fd, true);
    int64_t left = file->end - file->offset;
    ssize_t sent = tw_send_file(s->watch.fd, file->fd, file->offset, at_most(left, most));
    if (corks && sent == left)
        tw_cork(s->watch.fd, false);
    return sent != 0 ? sent : -ENODATA;
}

void tw_send(tw_stream *s, int64_t budget)
{
    while (budget > 0) {
        tw_transfer send;
        if (prepare(s, &send)) {
            tw_transfer_all(&send, 1);
            complete(s, send.result, (size_t)send.result < send.len);
        } else if (can_send(s) && !s->filter && file_at_front(s)) {
            send.result = send_file(s, file_at_front(s), (size_t)budget);
            complete(s, send.result, false);
        } else {
            return;
        }
        budget -= send.result > 0 ? send.result : 0;
    }
    tw_stream_requeue(s);
}

bool tw_send_unfinished(const tw_stream *s)
{
    if (!s->out || tw_linked(&s->out->unflushed) || !can_send(s))
        return false;
    return tw_wire(s) || (tw_output_queue_can_send(&s->out->queue) && !s->handshaking);
}

void tw_output_send(tw_stream *s)
{
    if (!s->out || s->over)
        return;
    tw_send(s, TURN_BUDGET);
    if (tw_output_flushed(s, false))
        tw_output_discard(s);
    else if (!(s->watch.ready & TW_WRITE))
        tw_buf_trim(&s->out->queue.tail);
    if ((s->shutting && !s->out) || tw_output_due_call(s))
        tw_stream_requeue(s);
}

static void send_part_of_batch(void)
{
    tw_stream *streams[TW_BATCH], *senders[TW_BATCH];
    tw_transfer sends[TW_BATCH];
    size_t count = 0, sending = 0;
    while (count < TW_BATCH && !tw_list_empty(&batch)) {
        tw_output *out = TW_CONTAINER(batch.next, tw_output, unflushed);
        leave_batch(out);
        streams[count++] = out->stream;
        if (prepare(out->stream, &sends[sending]))
            senders[sending++] = out->stream;
    }
    tw_transfer_all(sends, sending);
    for (size_t i = 0; i < sending; i++)
        complete(senders[i], sends[i].result, (size_t)sends[i].result < sends[i].len);
    for (size_t i = 0; i < count; i++)
        tw_output_send(streams[i]);
}

static void send_batch(void)
{
    for (size_t parts = (batch_size + TW_BATCH - 1) / TW_BATCH; parts > 0; parts--)
        send_part_of_batch();
}

static void send_batch_step(tw_task *task)
{
    (void)task;
    send_batch();
}

static void join_batch(tw_output *out)
{
    static tw_task task = {.event_step = send_batch_step};
    if (batch_size++ == 0) {
        batch_due = tw_recently() + MAX_BATCH_AGE;
        batch_max_total = tw_buf_total() + MAX_BATCH_GROWTH;
    }
    tw_list_append(&batch, &out->unflushed);
    tw_after_pass(&task);
}

void tw_output_flush_soon(tw_stream *s)
{
    tw_output *out = tw_output_of(s);
    if (!out)
        return;
    /*
     * A handler that writes to many connections may well do so again for its next message. So the
     * batch can outgrow one submission, and then each connection gets those messages in one send.
     */
    if (batch_size > TW_BATCH &&
        (batch_size > MAX_BATCH_SIZE || tw_buf_total() > batch_max_total)) {
        leave_batch(out); /* the caller is still using it */
        send_batch();
    }
    if (!tw_linked(&out->unflushed))
        join_batch(out);
    /* Output too large for a pooled buffer goes at once, so that the next write reuses its pages.
     */
    if (out->usage.memory > TW_BUF_BLOCK)
        batch_due = 0;
}

void tw_output_flush_overdue(void)
{
    tw_time now = tw_now();
    if (batch_size >= TW_BATCH || (batch_size > 0 && now >= batch_due))
        send_batch();
}
