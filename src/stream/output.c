#include "stream/output.h"

#include "stream/spool.h"

#include <errno.h>

enum {
    MAX_FILES = 32, /* each is a descriptor */
    MAX_CALLS = 4096,
    DIRECT_SEND_BUDGET = 8 << 20,
};

static tw_output_queue *queue_for(tw_output *out, bool in_call)
{
    return out->calling && !in_call ? &out->held : &out->queue;
}

static int64_t quota_of(const tw_stream *s)
{
    return tw_spool_quota(s->policy->limits.max_spool);
}

static bool fits_memory(const tw_stream *s, size_t len)
{
    return s->out->usage.memory + (int64_t)len <= s->policy->limits.memory_buffer;
}

static bool fits_quota(const tw_stream *s, const tw_output_queue *queue, size_t len)
{
    return tw_output_queue_fits_quota(queue, len, s->policy->limits.max_spool);
}

bool tw_output_behind_own_call(const tw_stream *s, bool in_call)
{
    const tw_chunk *first = in_call && s->out ? tw_output_queue_first(&s->out->queue) : NULL;
    return first && first->kind == TW_CALL;
}

static bool has_room(const tw_stream *s, size_t len, bool in_call)
{
    if (!s->out || (len > 0 && fits_memory(s, len)))
        return true;
    const tw_output_queue *queue = queue_for(s->out, in_call);
    const tw_usage *usage = &s->out->usage;
    /*
     * With no earlier output to wait for, any write is accepted. What exceeds the quota is pinned.
     */
    if (in_call ? tw_output_queue_empty(queue) : usage->unsent == 0 && usage->calls < MAX_CALLS)
        return true;
    /*
     * A call that has queued another cannot wait for room, and the output behind it may have used
     * the whole quota. So it is allowed a second quota.
     */
    if (tw_output_behind_own_call(s, in_call))
        return len > 0 ? usage->overdraft <= quota_of(s)
                       : usage->files < 2 * MAX_FILES && usage->calls < 2 * MAX_CALLS;
    return usage->pins == 0 && usage->files < MAX_FILES && usage->calls < MAX_CALLS &&
           (len == 0 || fits_quota(s, queue, len));
}

bool tw_output_has_room(tw_stream *s, size_t len, bool in_call)
{
    if (has_room(s, len, in_call))
        return true;
    tw_output_send(s);
    return has_room(s, len, in_call);
}

/* Drops streams that have been stalled longer than `s` until the worker's quota has room. */
static bool make_spool_room(const tw_stream *s, size_t len)
{
    while (!tw_spool_has_room((int64_t)len)) {
        tw_stream *victim = tw_send_longest_stalled();
        if (!victim || victim == s)
            return false;
        tw_stream_abort(victim, TW_EVICTED);
        tw_output_discard(victim);
    }
    return true;
}

/*
 * Keeps the bytes in memory or in the spool. What exceeds the quota or the disk stays in `bytes`.
 */
static int store(tw_stream *s, tw_output_queue *queue, tw_slice *bytes)
{
    tw_slice all = *bytes;
    if (fits_memory(s, all.len)) {
        bytes->len = 0;
        return tw_output_queue_append(queue, all);
    }
    if (fits_quota(s, queue, all.len) && make_spool_room(s, tw_buf_len(&queue->tail) + all.len))
        tw_output_queue_spill(queue, bytes, s->policy->limits.max_spool);
    return 0;
}

void tw_output_write(tw_stream *s, tw_slice *bytes, bool in_call)
{
    tw_output *out = tw_output_of(s);
    if (!out) {
        bytes->len = 0;
        return;
    }
    for (; s->ahead > 0 && bytes->len > 0; s->ahead--)
        *bytes = (tw_slice){bytes->data + 1, bytes->len - 1};
    tw_output_queue *queue = queue_for(out, in_call);
    if (!fits_memory(s, bytes->len)) {
        queue->lent = *bytes;
        tw_send(s, DIRECT_SEND_BUDGET);
        *bytes = queue->lent;
        queue->lent.len = 0;
    }
    if (s->over)
        bytes->len = 0;
    int rc = bytes->len > 0 ? store(s, queue, bytes) : 0;
    if (rc < 0)
        tw_stream_abort(s, rc);
    tw_output_flush_soon(s);
}

void tw_output_add(tw_stream *s, tw_chunk chunk, bool in_call)
{
    tw_output *out = tw_output_of(s);
    chunk.overdrawn = chunk.kind == TW_PINNED && tw_output_behind_own_call(s, in_call);
    if (!out)
        tw_chunk_release(&chunk, s->policy->release);
    else if (tw_output_queue_add(queue_for(out, in_call), chunk) < 0)
        tw_stream_abort(s, -ENOMEM);
    tw_output_flush_soon(s);
}

bool tw_output_call_caught_up(const tw_stream *s)
{
    return !s->out || (!tw_output_queue_can_send(&s->out->queue) && !tw_wire(s));
}

bool tw_output_stuck(const tw_stream *s)
{
    return s->out && (!(s->watch.ready & TW_WRITE) || s->out->calling ||
                      tw_output_queue_first(&s->out->queue));
}

int64_t tw_output_unsent(const tw_stream *s)
{
    const tw_buf *wire = tw_wire(s);
    return s->out ? s->out->usage.unsent + (wire ? (int64_t)tw_buf_len(wire) : 0) : 0;
}

void tw_output_begin_call(tw_stream *s)
{
    tw_output_queue_consume(&s->out->queue, 0);
    tw_output_queue_join(&s->out->held, &s->out->queue); /* cannot fail: `held` is empty */
    s->out->calling = true;
}

void tw_output_end_call(tw_stream *s)
{
    tw_output *out = s->out;
    if (!out)
        return;
    out->calling = false;
    if (tw_output_queue_join(&out->queue, &out->held) < 0)
        tw_stream_abort(s, -ENOMEM);
    tw_output_flush_soon(s);
}
