/* WebSocket frames (RFC 6455 section 5). */
#ifndef TW_WIRE_WEBSOCKET_FRAME_H
#define TW_WIRE_WEBSOCKET_FRAME_H

#include "stream/buf.h"

/* The parts of a frame's first byte. */
enum {
    TW_WS_CONTINUATION = 0,
    TW_WS_TEXT = 1,
    TW_WS_BINARY = 2,
    TW_WS_CLOSE = 8,
    TW_WS_PING = 9,
    TW_WS_PONG = 10,
    TW_WS_OPCODE = 0x0f,
    TW_WS_COMPRESSED = 0x40, /* RFC 7692 section 6 */
    TW_WS_FINAL = 0x80,
};

/* Close codes (section 7.4.1). */
enum {
    TW_WS_PROTOCOL_ERROR = 1002,
    TW_WS_BAD_TEXT = 1007,
    TW_WS_TOO_BIG = 1009,
    TW_WS_INTERNAL_ERROR = 1011,
};

enum { TW_WS_MASK_SIZE = 4, TW_WS_MAX_HEADER = 14, TW_WS_MAX_CONTROL = 125 };

typedef struct tw_ws_header {
    uint8_t first, mask[TW_WS_MASK_SIZE]; /* a frame without a mask has one of zeros */
    size_t size;                          /* of the header */
    uint64_t length;                      /* of the payload */
} tw_ws_header;

/* Reads the header that `in` starts with, without judging it. False if it is not yet whole. */
bool tw_ws_parse_header(tw_slice in, tw_ws_header *h);

/* Puts messages together. Zero it, then set the first three. */
typedef struct tw_ws_reader {
    uint32_t max_message;
    bool expects_masks, allows_compressed;

    uint8_t kind; /* of the message under way: its opcode and TW_WS_COMPRESSED; or 0 */
    bool in_last_frame;
    uint8_t mask[TW_WS_MASK_SIZE]; /* turned so that it starts at the next byte */
    uint32_t left;                 /* of the frame's payload */
    uint32_t checked;              /* so much of the message is known to be UTF-8 */
    uint32_t empty_frames;
    tw_buf message;
} tw_ws_reader;

typedef struct tw_ws_control {
    uint8_t opcode; /* 0 if there was none */
    uint8_t len;
    char payload[TW_WS_MAX_CONTROL];
} tw_ws_control;

/*
 * Takes bytes off `in` until a message is whole, a control frame has been read, or more are needed.
 * Returns 0, or the close code to fail the connection with.
 */
int tw_ws_read(tw_ws_reader *reader, tw_slice *in, tw_ws_control *control);

static inline bool tw_ws_has_message(const tw_ws_reader *reader)
{
    return reader->kind && reader->in_last_frame && reader->left == 0;
}

/* Frees the message, whole or not, and expects the next. */
void tw_ws_forget(tw_ws_reader *reader);

/* Returns the header's size, at most TW_WS_MAX_HEADER. `mask` may be NULL. */
size_t tw_ws_write_header(char *out, uint8_t first, size_t len, const uint8_t *mask);

/* Copies a payload, putting the mask on or taking it off. */
void tw_ws_mask(char *to, tw_slice from, const uint8_t *mask);

#endif
