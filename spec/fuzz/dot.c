/* Splitting changes neither direction, and a text comes back with CRLF line ends. */
#include "wire/mail/dot.h"
#include "fuzz.h"

#include "stream/buf.h"

static tw_buf encode(tw_slice in, size_t step)
{
    tw_buf block = {0};
    tw_dot_encoder encoder = {0};
    for (size_t at = 0, len; at < in.len; at += len) {
        len = arrive(in, at, step) - at;
        char *out = room_for(2 * len);
        tw_buf_append(&block, out, tw_dot_encode(&encoder, in.data + at, len, out));
        free(out);
    }
    char end[2];
    tw_buf_append(&block, end, tw_dot_end_line(&encoder, end));
    tw_buf_append(&block, ".\r\n", 3);
    return block;
}

/* Returns the digest of the text, and of how much input it took. */
static uint64_t decode(tw_slice in, size_t step)
{
    uint64_t digest = 1;
    tw_dot_state state = TW_DOT_LINE_START;
    size_t at = 0;
    for (size_t used; at < in.len && state != TW_DOT_DONE; at += used) {
        size_t len = arrive(in, at, step) - at;
        char *out = room_for(len + 1);
        note(&digest, (tw_slice){out, tw_dot_decode(&state, in.data + at, len, out, &used)});
        free(out);
    }
    note_number(&digest, at);
    return digest;
}

static uint64_t with_crlf(tw_slice text)
{
    uint64_t digest = 1;
    char last = '\n';
    for (size_t i = 0; i < text.len; last = text.data[i++]) {
        if (text.data[i] == '\n' && last != '\r')
            note(&digest, TW_SLICE("\r"));
        note(&digest, (tw_slice){text.data + i, 1});
    }
    if (last != '\n')
        note(&digest, last == '\r' ? TW_SLICE("\n") : TW_SLICE("\r\n"));
    return digest;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tw_slice in = {(const char *)data, size};
    size_t step = 1 + take_byte(&in);
    assert(decode(in, step) == decode(in, SIZE_MAX));

    tw_buf whole = encode(in, SIZE_MAX), split = encode(in, step);
    assert(tw_slice_is(tw_buf_bytes(&whole), tw_buf_bytes(&split)));
    uint64_t expected = with_crlf(in);
    note_number(&expected, tw_buf_len(&whole));
    assert(decode(tw_buf_bytes(&whole), step) == expected);
    tw_buf_clear(&whole);
    tw_buf_clear(&split);
    return 0;
}
