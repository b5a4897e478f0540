/* Frames give the same messages however they are split, and what is written is read back. */
#include "fuzz.h"
#include "wire/websocket/frame.h"

static uint64_t read_all(tw_ws_reader reader, tw_slice in, size_t step)
{
    uint64_t digest = 1;
    tw_slice unread = {in.data, 0};
    int code = 0;
    for (size_t arrived = 0; code == 0;) {
        tw_ws_control control;
        code = tw_ws_read(&reader, &unread, &control);
        if (control.opcode) {
            note_number(&digest, control.opcode);
            note(&digest, (tw_slice){control.payload, control.len});
        } else if (tw_ws_has_message(&reader)) {
            note_number(&digest, reader.kind);
            note(&digest, tw_buf_bytes(&reader.message));
            tw_ws_forget(&reader);
        } else if (arrived < in.len) {
            arrived = arrive(in, arrived, step);
            unread.len = (size_t)(in.data + arrived - unread.data);
        } else {
            break;
        }
    }
    note_number(&digest, (size_t)code);
    tw_ws_forget(&reader);
    return digest;
}

static void check_round_trip(tw_slice payload, const uint8_t *mask)
{
    char *frame = room_for(payload.len + TW_WS_MAX_HEADER);
    size_t size = tw_ws_write_header(frame, TW_WS_FINAL | TW_WS_BINARY, payload.len, mask);
    tw_ws_mask(frame + size, payload, mask ? mask : (uint8_t[TW_WS_MASK_SIZE]){0});
    tw_slice in = {frame, size + payload.len};
    tw_ws_reader reader = {.max_message = (uint32_t)payload.len, .expects_masks = mask != NULL};
    tw_ws_control control;
    int code = tw_ws_read(&reader, &in, &control);
    assert(code == 0 && in.len == 0 && tw_ws_has_message(&reader));
    assert(tw_slice_is(tw_buf_bytes(&reader.message), payload));
    tw_ws_forget(&reader);
    free(frame);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tw_slice in = {(const char *)data, size};
    size_t step = 1 + take_byte(&in), flags = take_byte(&in);
    tw_ws_reader reader = {
        .max_message = 300, .expects_masks = flags & 1, .allows_compressed = flags & 2};
    assert(read_all(reader, in, step) == read_all(reader, in, SIZE_MAX));
    check_round_trip(in, reader.expects_masks && size >= TW_WS_MASK_SIZE ? data : NULL);
    assert(tw_buf_total() == 0);
    return 0;
}
