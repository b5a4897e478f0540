#include "wire/http2/session.h"

#include <stdlib.h>

enum {
    CONNECTION_WINDOW = 16 << 20, /* given back on receipt: only the streams' own hold a client */
    MAX_WIDENED = 4,
    MAX_EXPANSION = 8, /* times max_head: up to this a block gets its 431 */
    MAX_QUEUED = 500,  /* frames; nghttp2 gives up at 1000 acknowledgements */
    MAX_REPLY_BLOCK = 1 << 20,
    PRIORITY_LENGTH = 5,
    SMALLEST_FRAME = 256, /* that is worth cutting from a body to fill the room */
};

/*
 * The guard's limits take the place of these. Distributions add them to old versions, so the
 * version does not say whether the library or its header has them.
 */
// NOLINTBEGIN(readability-redundant-declaration)
__attribute__((weak)) void nghttp2_option_set_max_continuations(nghttp2_option *, size_t);
__attribute__((weak)) void nghttp2_option_set_stream_reset_rate_limit(nghttp2_option *, uint64_t,
                                                                      uint64_t);
__attribute__((weak)) void nghttp2_option_set_glitch_rate_limit(nghttp2_option *, uint64_t,
                                                                uint64_t);
// NOLINTEND(readability-redundant-declaration)

void tw_h2_fail(tw_h2 *h2, uint32_t code, const char *problem)
{
    if (h2->state >= TW_H2_FAILING)
        return;
    h2->problem = problem;
    h2->state =
        nghttp2_session_terminate_session(h2->library, code) == 0 ? TW_H2_FAILING : TW_H2_BROKEN;
}

/* After a fatal error the library may not be asked for anything more. */
static void check(tw_h2 *h2, ssize_t result)
{
    if (result >= 0 || !nghttp2_is_fatal((int)result))
        return;
    h2->state = TW_H2_BROKEN;
    h2->problem = nghttp2_strerror((int)result);
}

static void calm(tw_h2 *h2, const char *excess)
{
    if (excess)
        tw_h2_fail(h2, NGHTTP2_ENHANCE_YOUR_CALM, excess);
}

static tw_h2_stream *stream_of(const tw_h2 *h2, int32_t id)
{
    return nghttp2_session_get_stream_user_data(h2->library, id);
}

static void forgive(tw_h2 *h2, int32_t id)
{
    h2->last_dropped = id > h2->last_dropped ? id : h2->last_dropped;
}

static bool is_request(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static bool ends_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
}

/*
 * Replies take turns unless a request's `priority` says otherwise (RFC 9218 section 10). Left to
 * itself, nghttp2 would finish each before it began the next.
 */
static int on_block(nghttp2_session *library, const nghttp2_frame *frame, void *data)
{
    static const nghttp2_extpri in_turns = {NGHTTP2_EXTPRI_DEFAULT_URGENCY, .inc = 1};
    if (is_request(frame))
        check(data, nghttp2_session_change_extpri_stream_priority(library, frame->hd.stream_id,
                                                                  &in_turns, 0));
    return 0;
}

static int on_field(nghttp2_session *library, const nghttp2_frame *frame, nghttp2_rcbuf *name,
                    nghttp2_rcbuf *value, uint8_t flags, void *data)
{
    (void)library, (void)flags;
    tw_h2 *h2 = data;
    h2->block_size += nghttp2_rcbuf_get_buf(name).len + nghttp2_rcbuf_get_buf(value).len;
    if (h2->block_size / MAX_EXPANSION > h2->settings.head.max_head) {
        calm(h2, "a field block expands too far");
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    if (is_request(frame))
        tw_h2_head_add(&h2->head, &h2->settings.head, name, value);
    return 0;
}

/* Left to itself, nghttp2 would drop the field and pass the request (section 8.2.1). */
static int on_bad_field(nghttp2_session *library, const nghttp2_frame *frame, nghttp2_rcbuf *name,
                        nghttp2_rcbuf *value, uint8_t flags, void *data)
{
    (void)library, (void)frame, (void)name, (void)value, (void)flags, (void)data;
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int on_frame(nghttp2_session *library, const nghttp2_frame *frame, void *data)
{
    (void)library;
    tw_h2 *h2 = data;
    if (is_request(frame)) {
        tw_h2_head_end(&h2->head, &h2->settings.head);
        h2->arrived = frame->hd.stream_id;
        h2->arrived_whole = ends_stream(frame);
    } else if (ends_stream(frame)) {
        tw_h2_stream *stream = stream_of(h2, frame->hd.stream_id);
        if (stream) {
            stream->in_ended = true;
            tw_h2_release_end(h2, stream);
            h2->settings.on_input(stream);
        }
    } else if (frame->hd.type == NGHTTP2_PING && frame->hd.flags & NGHTTP2_FLAG_ACK &&
               h2->state == TW_H2_WARNED) {
        tw_h2_refuse_more(h2);
    }
    return 0;
}

static int on_data(nghttp2_session *library, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t len, void *data)
{
    (void)flags;
    tw_h2 *h2 = data;
    tw_h2_stream *stream = stream_of(h2, id);
    tw_h2_guard_data_received(&h2->guard);
    if (!stream || stream->in_unwanted)
        return nghttp2_session_consume(library, id, len);
    if (tw_buf_append(&stream->in, bytes, len) < 0)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    h2->settings.on_input(stream);
    return nghttp2_session_consume_connection(library, len);
}

static int on_close(nghttp2_session *library, int32_t id, uint32_t code, void *data)
{
    (void)library, (void)code;
    tw_h2 *h2 = data;
    tw_h2_stream *stream = stream_of(h2, id);
    /* A client can have us reset its streams, by breaking a rule, as fast as it can itself. */
    if (!stream || !(stream->delivered || stream->abandoned))
        calm(h2, tw_h2_guard_reset(&h2->guard));
    if (stream) {
        h2->widened -= stream->widened;
        stream->closed = true;
        h2->settings.on_close(stream);
    }
    return 0;
}

static int on_frame_sent(nghttp2_session *library, const nghttp2_frame *frame, void *data)
{
    tw_h2 *h2 = data;
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code && !h2->problem) {
        h2->state = TW_H2_FAILING;
        h2->problem = nghttp2_http2_strerror(frame->goaway.error_code);
    }
    /* Only now, as a PING would overtake the warning that it is to follow. */
    if (frame->hd.type == NGHTTP2_GOAWAY && h2->state == TW_H2_WARNED)
        check(h2, nghttp2_submit_ping(library, 0, NULL));
    if (frame->hd.type == NGHTTP2_RST_STREAM)
        forgive(h2, frame->hd.stream_id);
    tw_h2_stream *stream = ends_stream(frame) ? stream_of(h2, frame->hd.stream_id) : NULL;
    if (stream)
        stream->delivered = true;
    return 0;
}

static char *claim_room(tw_h2 *h2, size_t len)
{
    h2->out_room -= len;
    h2->out += len;
    return h2->out - len;
}

static ssize_t copy_frame(nghttp2_session *library, const uint8_t *bytes, size_t len, int flags,
                          void *data)
{
    (void)library, (void)flags;
    tw_h2 *h2 = data;
    len = len < h2->out_room ? len : h2->out_room;
    memcpy(claim_room(h2, len), bytes, len);
    return len > 0 ? (ssize_t)len : NGHTTP2_ERR_WOULDBLOCK;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the type is nghttp2's
static ssize_t measure_data(nghttp2_session *library, int32_t id, uint8_t *buffer, size_t most,
                            uint32_t *flags, nghttp2_data_source *source, void *data)
{
    (void)library, (void)id, (void)buffer;
    const tw_h2 *h2 = data;
    tw_h2_stream *stream = source->ptr;
    bool ends = stream->out_ended && !stream->holds_end;
    stream->starved = stream->unsent == 0 && !ends;
    if (stream->starved)
        return NGHTTP2_ERR_DEFERRED;
    if (h2->out_room >= SMALLEST_FRAME && h2->out_room - TW_H2_FRAME_HEADER < most)
        most = h2->out_room - TW_H2_FRAME_HEADER;
    bool all = stream->unsent <= (int64_t)most;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY | (all && ends ? NGHTTP2_DATA_FLAG_EOF : 0);
    return all ? (ssize_t)stream->unsent : (ssize_t)most;
}

static int copy_data(nghttp2_session *library, nghttp2_frame *frame, const uint8_t *header,
                     size_t len, nghttp2_data_source *source, void *data)
{
    (void)library, (void)frame;
    tw_h2 *h2 = data;
    tw_h2_stream *stream = source->ptr;
    if (TW_H2_FRAME_HEADER + len > h2->out_room)
        return NGHTTP2_ERR_WOULDBLOCK;
    stream->unsent -= (int64_t)len;
    if (!h2->settings.fill(stream, h2->out + TW_H2_FRAME_HEADER, len)) {
        stream->abandoned = true;
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    memcpy(claim_room(h2, TW_H2_FRAME_HEADER + len), header, TW_H2_FRAME_HEADER);
    tw_h2_guard_data_sent(&h2->guard);
    return 0;
}

static const nghttp2_session_callbacks *callbacks(void)
{
    static nghttp2_session_callbacks *all;
    if (all || nghttp2_session_callbacks_new(&all) != 0)
        return all;
    nghttp2_session_callbacks_set_on_begin_headers_callback(all, on_block);
    nghttp2_session_callbacks_set_on_header_callback2(all, on_field);
    nghttp2_session_callbacks_set_on_invalid_header_callback2(all, on_bad_field);
    nghttp2_session_callbacks_set_on_frame_recv_callback(all, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(all, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(all, on_close);
    nghttp2_session_callbacks_set_on_frame_send_callback(all, on_frame_sent);
    nghttp2_session_callbacks_set_send_callback(all, copy_frame);
    nghttp2_session_callbacks_set_send_data_callback(all, copy_data);
    return all;
}

static const nghttp2_option *options(void)
{
    static nghttp2_option *all;
    if (all || nghttp2_option_new(&all) != 0)
        return all;
    nghttp2_option_set_no_auto_window_update(all, 1);
    nghttp2_option_set_no_closed_streams(all, 1);
    nghttp2_option_set_max_send_header_block_length(all, MAX_REPLY_BLOCK);
    if (nghttp2_option_set_max_continuations)
        nghttp2_option_set_max_continuations(all, SIZE_MAX);
    if (nghttp2_option_set_stream_reset_rate_limit)
        nghttp2_option_set_stream_reset_rate_limit(all, INT32_MAX, INT32_MAX);
    if (nghttp2_option_set_glitch_rate_limit)
        nghttp2_option_set_glitch_rate_limit(all, INT32_MAX, INT32_MAX);
    return all;
}

static void *allocate(size_t size, void *data)
{
    (void)data;
    return malloc(size);
}

static void *allocate_zeroed(size_t count, size_t size, void *data)
{
    (void)data;
    return calloc(count, size);
}

static void *reallocate(void *block, size_t size, void *data)
{
    void *moved = realloc(block, size);
    ((tw_h2 *)data)->realloc_failed |= !moved;
    return moved;
}

/*
 * When memory runs out as it queues a DATA frame, nghttp2 1.52 frees the frame, but later reads and
 * frees it again. So the first block that it frees after a failed realloc is kept until the end.
 */
static void deallocate(void *block, void *data)
{
    tw_h2 *h2 = data;
    if (h2->realloc_failed && !h2->late_free)
        h2->late_free = block;
    if (block != h2->late_free)
        free(block);
}

void tw_h2_open(tw_h2 *h2, const tw_h2_settings *settings)
{
    h2->settings = *settings;
    h2->guard = (tw_h2_guard){.max_resets = settings->max_resets,
                              .max_idle_frames = settings->max_idle_frames,
                              .max_continuations = settings->max_continuations};
    h2->frame_left = NGHTTP2_CLIENT_MAGIC_LEN;
    const nghttp2_settings_entry ours[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, settings->max_streams},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1}};
    nghttp2_mem hooks = {h2, allocate, deallocate, allocate_zeroed, reallocate};
    bool made = callbacks() && options() &&
                nghttp2_session_server_new3(&h2->library, callbacks(), h2, options(), &hooks) == 0;
    if (!made) {
        h2->library = NULL;
        check(h2, NGHTTP2_ERR_NOMEM);
        return;
    }
    check(h2, nghttp2_submit_settings(h2->library, 0, ours, sizeof ours / sizeof *ours));
    check(h2, nghttp2_session_set_local_window_size(h2->library, 0, 0, CONNECTION_WINDOW));
}

void tw_h2_close(tw_h2 *h2)
{
    tw_h2_head_clear(&h2->head);
    nghttp2_session_del(h2->library);
    free(h2->late_free);
    h2->late_free = NULL;
    h2->library = NULL;
    h2->state = TW_H2_BROKEN;
}

/*
 * Sections 5.1.1 and 6.1. nghttp2 ignores frames for any stream that it no longer knows, but only
 * one that we have dropped can still have some on their way.
 */
static void check_stream(tw_h2 *h2, int type, int32_t id)
{
    if (type == NGHTTP2_HEADERS && id > h2->last_begun) {
        h2->last_begun = id;
        return;
    }
    if (id > h2->last_begun || id <= h2->last_dropped || stream_of(h2, id))
        return;
    if (type == NGHTTP2_DATA) {
        forgive(h2, id);
        check(h2, nghttp2_submit_rst_stream(h2->library, 0, id, NGHTTP2_STREAM_CLOSED));
    } else {
        tw_h2_fail(h2, id == h2->last_begun ? NGHTTP2_STREAM_CLOSED : NGHTTP2_PROTOCOL_ERROR,
                   "a stream was begun twice, or out of order");
    }
}

static int32_t stream_number(const uint8_t *at)
{
    return (at[0] & 0x7f) << 24 | at[1] << 16 | at[2] << 8 | at[3];
}

static size_t payload_length(const uint8_t *header)
{
    return (size_t)header[0] << 16 | (size_t)header[1] << 8 | header[2];
}

static bool is_priority(const uint8_t *header)
{
    return header[3] == NGHTTP2_PRIORITY && payload_length(header) == PRIORITY_LENGTH;
}

/* Whether there is as much of a frame as begin_frame reads. */
static bool can_begin(const uint8_t *frame, size_t len)
{
    return len >= TW_H2_FRAME_HEADER &&
           (!is_priority(frame) || len >= TW_H2_FRAME_HEADER + PRIORITY_LENGTH);
}

static void begin_frame(tw_h2 *h2, const uint8_t *header)
{
    size_t length = payload_length(header);
    int32_t id = stream_number(header + 5);
    h2->frame_left = TW_H2_FRAME_HEADER + length;
    h2->frame_is_fields = header[3] == NGHTTP2_HEADERS || header[3] == NGHTTP2_CONTINUATION;
    calm(h2, tw_h2_guard_frame(&h2->guard, header, length));
    if (header[3] == NGHTTP2_HEADERS || header[3] == NGHTTP2_DATA)
        check_stream(h2, header[3], id);
    /* Section 6.3. nghttp2 skips these frames unread. */
    if (is_priority(header) && (id == 0 || id == stream_number(header + TW_H2_FRAME_HEADER)))
        tw_h2_fail(h2, NGHTTP2_PROTOCOL_ERROR, "a PRIORITY frame names the wrong stream");
}

bool tw_h2_in_block(const tw_h2 *h2)
{
    return h2->guard.in_block || (h2->frame_left > 0 && h2->frame_is_fields);
}

static void end_block(tw_h2 *h2)
{
    h2->block_size = 0;
    if (h2->arrived)
        return;
    tw_h2_head_clear(&h2->head);
    if (h2->last_accepted < h2->last_begun) /* it was refused, malformed or too late */
        forgive(h2, h2->last_begun);
}

/* A frame at a time, so that the guard sees each one first. */
size_t tw_h2_receive(tw_h2 *h2, tw_slice in, tw_time now)
{
    const uint8_t *bytes = (const uint8_t *)in.data;
    size_t used = 0;
    h2->paused = false;
    tw_h2_guard_pass_time(&h2->guard, now);
    while (!h2->arrived &&
           (h2->frame_left ? used < in.len : can_begin(bytes + used, in.len - used))) {
        if (h2->state < TW_H2_FAILING && h2->frame_left == 0) {
            h2->paused = nghttp2_session_get_outbound_queue_size(h2->library) >= MAX_QUEUED;
            if (h2->paused)
                break;
            begin_frame(h2, bytes + used);
        }
        if (h2->state >= TW_H2_FAILING)
            return in.len;
        size_t len = in.len - used < h2->frame_left ? in.len - used : h2->frame_left;
        check(h2, nghttp2_session_mem_recv(h2->library, bytes + used, len));
        h2->frame_left -= len;
        used += len;
        if (h2->frame_is_fields && !tw_h2_in_block(h2))
            end_block(h2);
    }
    return used;
}

void tw_h2_accept(tw_h2 *h2, tw_h2_stream *stream)
{
    stream->id = h2->last_accepted = h2->arrived;
    stream->in_ended = h2->arrived_whole;
    nghttp2_session_set_stream_user_data(h2->library, stream->id, stream);
    h2->arrived = 0;
    tw_h2_head_clear(&h2->head);
    tw_h2_guard_request(&h2->guard);
}

size_t tw_h2_send(tw_h2 *h2, char *out, size_t room, bool *full)
{
    h2->out = out;
    h2->out_room = room;
    if (h2->state != TW_H2_BROKEN)
        check(h2, nghttp2_session_send(h2->library));
    *full = h2->out_room < SMALLEST_FRAME;
    return room - h2->out_room;
}

void tw_h2_warn(tw_h2 *h2)
{
    if (h2->state != TW_H2_OPEN)
        return;
    h2->state = TW_H2_WARNED;
    check(h2, nghttp2_submit_shutdown_notice(h2->library));
}

void tw_h2_refuse_more(tw_h2 *h2)
{
    if (h2->state >= TW_H2_CLOSING)
        return;
    h2->state = TW_H2_CLOSING;
    int32_t last = nghttp2_session_get_last_proc_stream_id(h2->library);
    check(h2, nghttp2_submit_goaway(h2->library, 0, last, NGHTTP2_NO_ERROR, NULL, 0));
}

bool tw_h2_is_over(const tw_h2 *h2)
{
    return h2->state == TW_H2_BROKEN ||
           (!nghttp2_session_want_read(h2->library) && !nghttp2_session_want_write(h2->library));
}

/* A stream that is being read gets a window that fills a long link, if few others have one. */
void tw_h2_take(tw_h2 *h2, tw_h2_stream *stream, size_t len)
{
    tw_buf_consume(&stream->in, len);
    if (stream->in_ended || stream->closed || h2->state == TW_H2_BROKEN)
        return;
    check(h2, nghttp2_session_consume_stream(h2->library, stream->id, len));
    if (stream->widened || h2->widened == MAX_WIDENED ||
        h2->settings.upload_window <= NGHTTP2_INITIAL_WINDOW_SIZE)
        return;
    stream->widened = true;
    h2->widened++;
    check(h2, nghttp2_session_set_local_window_size(h2->library, 0, stream->id,
                                                    (int32_t)h2->settings.upload_window));
}

/* Some clients stop reading once they have their reply, and would wait for ever for a window. */
void tw_h2_ignore_input(tw_h2 *h2, tw_h2_stream *stream)
{
    stream->in_unwanted = true;
    tw_buf_clear(&stream->in);
    if (!stream->in_ended && h2->state != TW_H2_BROKEN)
        check(h2, nghttp2_session_set_local_window_size(h2->library, 0, stream->id, INT32_MAX));
}

void tw_h2_invite(tw_h2 *h2, tw_h2_stream *stream)
{
    size_t count;
    const nghttp2_nv *fields = tw_h2_reply_fields(TW_SLICE("HTTP/1.1 100 \r\n\r\n"), &count);
    check(h2, fields ? nghttp2_submit_headers(h2->library, 0, stream->id, NULL, fields, count, NULL)
                     : NGHTTP2_ERR_NOMEM);
}

void tw_h2_reply(tw_h2 *h2, tw_h2_stream *stream, tw_slice head, bool has_body)
{
    size_t count;
    const nghttp2_nv *fields = tw_h2_reply_fields(head, &count);
    const nghttp2_data_provider body = {{.ptr = stream}, measure_data};
    stream->out_ended = !has_body;
    check(h2, fields ? nghttp2_submit_response(h2->library, stream->id, fields, count,
                                               has_body || stream->holds_end ? &body : NULL)
                     : NGHTTP2_ERR_NOMEM);
}

void tw_h2_offer(tw_h2 *h2, tw_h2_stream *stream, int64_t len, bool last)
{
    stream->unsent += len;
    stream->out_ended = last;
    if (stream->starved)
        check(h2, nghttp2_session_resume_data(h2->library, stream->id));
    stream->starved = false;
}

void tw_h2_release_end(tw_h2 *h2, tw_h2_stream *stream)
{
    stream->holds_end = false;
    tw_h2_offer(h2, stream, 0, stream->out_ended);
}

void tw_h2_abandon(tw_h2 *h2, tw_h2_stream *stream, uint32_t code)
{
    if (!stream->abandoned && h2->state != TW_H2_BROKEN)
        check(h2, nghttp2_submit_rst_stream(h2->library, 0, stream->id, code));
    stream->abandoned = true;
}

int32_t tw_h2_window(const tw_h2 *h2, const tw_h2_stream *stream)
{
    return stream ? nghttp2_session_get_stream_remote_window_size(h2->library, stream->id)
                  : nghttp2_session_get_remote_window_size(h2->library);
}
