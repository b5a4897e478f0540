#include "support/utf8.h"

#include <stdint.h>
#include <string.h>

/*
 * The grammar of RFC 3629 section 4 as a machine without branches, which mixed scripts would
 * mispredict. A byte's row holds the next state for each state, and a state is its place in a row.
 */
enum {
    BAD = 0,
    WHOLE = 6,
    ONE_MORE = 12,
    TWO_MORE = 18,
    THREE_MORE = 24,
    AFTER_E0 = 30, /* these four narrow the range of the second byte */
    AFTER_ED = 36,
    AFTER_F0 = 42,
    AFTER_F4 = 48,
    STATE_BITS = 63,
};

enum { RUN = 16 }; /* bytes between two looks for ASCII */

#define GO(from, to) ((uint64_t)(to) << (from))
#define TAIL (GO(ONE_MORE, WHOLE) | GO(TWO_MORE, ONE_MORE) | GO(THREE_MORE, TWO_MORE))

static const uint64_t rows[256] = {
    [0x00 ... 0x7F] = GO(WHOLE, WHOLE),
    [0x80 ... 0x8F] = TAIL | GO(AFTER_ED, ONE_MORE) | GO(AFTER_F4, TWO_MORE),
    [0x90 ... 0x9F] = TAIL | GO(AFTER_ED, ONE_MORE) | GO(AFTER_F0, TWO_MORE),
    [0xA0 ... 0xBF] = TAIL | GO(AFTER_E0, ONE_MORE) | GO(AFTER_F0, TWO_MORE),
    [0xC2 ... 0xDF] = GO(WHOLE, ONE_MORE),
    [0xE0] = GO(WHOLE, AFTER_E0),
    [0xE1 ... 0xEC] = GO(WHOLE, TWO_MORE),
    [0xED] = GO(WHOLE, AFTER_ED),
    [0xEE ... 0xEF] = GO(WHOLE, TWO_MORE),
    [0xF0] = GO(WHOLE, AFTER_F0),
    [0xF1 ... 0xF3] = GO(WHOLE, THREE_MORE),
    [0xF4] = GO(WHOLE, AFTER_F4),
};

static size_t skip_ascii(const unsigned char *bytes, size_t at, size_t len)
{
    for (uint64_t words[2]; len - at >= sizeof words; at += sizeof words) {
        memcpy(words, bytes + at, sizeof words);
        if ((words[0] | words[1]) & 0x8080808080808080)
            return at;
    }
    while (at < len && bytes[at] < 0x80)
        at++;
    return at;
}

size_t tw_utf8_span(const char *text, size_t len)
{
    const unsigned char *bytes = (const unsigned char *)text;
    size_t at = 0, valid = 0;
    for (uint64_t state = WHOLE; at < len && state != BAD;) {
        if (state == WHOLE)
            valid = at = skip_ascii(bytes, at, len);
        for (size_t end = len - at < RUN ? len : at + RUN; at < end;) {
            state = rows[bytes[at++]] >> (state & STATE_BITS);
            valid = (state & STATE_BITS) == WHOLE ? at : valid;
        }
        state &= STATE_BITS;
    }
    return valid;
}
