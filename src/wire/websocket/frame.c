#include "wire/websocket/frame.h"

#include "support/utf8.h"

#include <string.h>

enum {
    RESERVED = 0x30,
    MASKED = 0x80,
    TWO_BYTE_LENGTH = 126,
    EIGHT_BYTE_LENGTH = 127,
    LONGEST_CHARACTER = 4,
    MAX_EMPTY_FRAMES = 1024, /* of one message, which they would never bring to its limit */
    INCOMPLETE = -1,
};

void tw_ws_mask(char *to, tw_slice from, const uint8_t *mask)
{
    uint32_t half;
    memcpy(&half, mask, sizeof half);
    uint64_t key = (uint64_t)half << 32 | half, words[2];
    size_t at = 0;
    for (; at + sizeof words <= from.len; at += sizeof words) {
        memcpy(words, from.data + at, sizeof words);
        words[0] ^= key;
        words[1] ^= key;
        memcpy(to + at, words, sizeof words);
    }
    for (; at < from.len; at++)
        to[at] = (char)(from.data[at] ^ mask[at % TW_WS_MASK_SIZE]);
}

static bool is_control(uint8_t first)
{
    return first & TW_WS_CLOSE;
}

static bool may_come_next(const tw_ws_reader *reader, uint8_t first, uint8_t second)
{
    int opcode = first & TW_WS_OPCODE;
    if (first & RESERVED || !(second & MASKED) == reader->expects_masks)
        return false;
    if (is_control(first))
        return opcode <= TW_WS_PONG && first == (TW_WS_FINAL | opcode) &&
               (second & ~MASKED) <= TW_WS_MAX_CONTROL;
    if (reader->kind)
        return opcode == TW_WS_CONTINUATION && !(first & TW_WS_COMPRESSED);
    return (opcode == TW_WS_TEXT || opcode == TW_WS_BINARY) &&
           (reader->allows_compressed || !(first & TW_WS_COMPRESSED));
}

bool tw_ws_parse_header(tw_slice in, tw_ws_header *h)
{
    const uint8_t *bytes = (const uint8_t *)in.data;
    if (in.len < 2)
        return false;
    uint8_t length = bytes[1] & ~MASKED;
    bool masked = bytes[1] & MASKED;
    size_t digits = length == EIGHT_BYTE_LENGTH ? 8 : length == TWO_BYTE_LENGTH ? 2 : 0;
    *h = (tw_ws_header){.first = bytes[0],
                        .size = 2 + digits + (masked ? TW_WS_MASK_SIZE : 0),
                        .length = digits ? 0 : length};
    if (in.len < h->size)
        return false;
    for (size_t i = 0; i < digits; i++)
        h->length = h->length << 8 | bytes[2 + i];
    if (masked)
        memcpy(h->mask, bytes + 2 + digits, TW_WS_MASK_SIZE);
    return true;
}

static int read_control(tw_slice *in, const tw_ws_header *h, tw_ws_control *control)
{
    if (in->len < h->size + h->length)
        return INCOMPLETE;
    control->opcode = h->first & TW_WS_OPCODE;
    control->len = (uint8_t)h->length;
    tw_ws_mask(control->payload, (tw_slice){in->data + h->size, control->len}, h->mask);
    *in = tw_slice_from(*in, h->size + control->len);
    return 0;
}

static int begin_frame(tw_ws_reader *reader, const tw_ws_header *h)
{
    reader->kind |= h->first & (TW_WS_OPCODE | TW_WS_COMPRESSED);
    uint64_t most = reader->max_message;
    if (reader->kind & TW_WS_COMPRESSED) /* compressing makes some messages longer */
        most += most / 4 + TW_WS_MAX_CONTROL;
    if (h->length > most - tw_buf_len(&reader->message) ||
        (h->length == 0 && ++reader->empty_frames > MAX_EMPTY_FRAMES))
        return TW_WS_TOO_BIG;
    reader->in_last_frame = h->first & TW_WS_FINAL;
    reader->left = (uint32_t)h->length;
    memcpy(reader->mask, h->mask, TW_WS_MASK_SIZE);
    return 0;
}

/* Whether more bytes could make a character of `start`. Only a second byte has a narrower range
 * than 80 to BF, and it always includes one of those two. */
static bool could_be_character(tw_slice start)
{
    char low[] = "\x80\x80\x80\x80", high[] = "\xbf\xbf\xbf\xbf";
    if (start.len >= LONGEST_CHARACTER)
        return false;
    memcpy(low, start.data, start.len);
    memcpy(high, start.data, start.len);
    return tw_utf8_span(low, LONGEST_CHARACTER) || tw_utf8_span(high, LONGEST_CHARACTER);
}

static int check_text(tw_ws_reader *reader)
{
    tw_slice rest = tw_slice_from(tw_buf_bytes(&reader->message), reader->checked);
    size_t valid = tw_utf8_span(rest.data, rest.len);
    reader->checked += (uint32_t)valid;
    if (valid == rest.len)
        return 0;
    bool may_go_on = !tw_ws_has_message(reader) && could_be_character(tw_slice_from(rest, valid));
    return may_go_on ? 0 : TW_WS_BAD_TEXT;
}

static int read_payload(tw_ws_reader *reader, tw_slice *in)
{
    size_t len = in->len < reader->left ? in->len : reader->left;
    if (len > 0) {
        char *room = tw_buf_reserve(&reader->message, len);
        if (!room)
            return TW_WS_INTERNAL_ERROR;
        tw_ws_mask(room, (tw_slice){in->data, len}, reader->mask);
        tw_buf_commit(&reader->message, len);
        *in = tw_slice_from(*in, len);
        reader->left -= (uint32_t)len;
    }
    if (reader->left > 0) {
        uint8_t turned[TW_WS_MASK_SIZE];
        for (size_t i = 0; i < TW_WS_MASK_SIZE; i++)
            turned[i] = reader->mask[(i + len) % TW_WS_MASK_SIZE];
        memcpy(reader->mask, turned, TW_WS_MASK_SIZE);
    }
    return reader->kind == TW_WS_TEXT ? check_text(reader) : 0;
}

static int read_frame(tw_ws_reader *reader, tw_slice *in, tw_ws_control *control)
{
    if (reader->left > 0)
        return read_payload(reader, in);
    if (in->len >= 2 && !may_come_next(reader, (uint8_t)in->data[0], (uint8_t)in->data[1]))
        return TW_WS_PROTOCOL_ERROR;
    tw_ws_header h;
    if (!tw_ws_parse_header(*in, &h))
        return INCOMPLETE;
    if (is_control(h.first))
        return read_control(in, &h, control);
    *in = tw_slice_from(*in, h.size);
    int rc = begin_frame(reader, &h);
    return rc ? rc : read_payload(reader, in);
}

int tw_ws_read(tw_ws_reader *reader, tw_slice *in, tw_ws_control *control)
{
    int rc = control->opcode = 0;
    while (rc == 0 && in->len > 0 && !control->opcode && !tw_ws_has_message(reader))
        rc = read_frame(reader, in, control);
    if (rc > 0)
        tw_ws_forget(reader);
    else if (!tw_ws_has_message(reader))
        tw_buf_trim(&reader->message);
    return rc == INCOMPLETE ? 0 : rc;
}

void tw_ws_forget(tw_ws_reader *reader)
{
    tw_buf_clear(&reader->message);
    reader->kind = 0;
    reader->left = reader->checked = reader->empty_frames = 0;
}

size_t tw_ws_write_header(char *out, uint8_t first, size_t len, const uint8_t *mask)
{
    size_t digits = len > UINT16_MAX ? 8 : len >= TWO_BYTE_LENGTH ? 2 : 0;
    size_t length = digits == 8 ? EIGHT_BYTE_LENGTH : digits ? TWO_BYTE_LENGTH : len;
    char *at = out;
    *at++ = (char)first;
    *at++ = (char)(length | (mask ? MASKED : 0));
    while (digits-- > 0)
        *at++ = (char)((uint64_t)len >> 8 * digits);
    if (mask) {
        memcpy(at, mask, TW_WS_MASK_SIZE);
        at += TW_WS_MASK_SIZE;
    }
    return (size_t)(at - out);
}
