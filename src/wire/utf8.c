#include "wire/utf8.h"

#include <stdint.h>
#include <string.h>

/* The length of the multi-byte sequence at `at`, or 0 if it is malformed. */
static size_t sequence_length(const unsigned char *at, size_t left)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t len = at[0] >= 0xF0 ? 4 : at[0] >= 0xE0 ? 3 : 2;
    if (at[0] < 0xC0 || at[0] > 0xF4 || len > left)
        return 0;

    uint32_t point = at[0] & (0x7FU >> len);
    for (size_t i = 1; i < len; i++) {
        if ((at[i] & 0xC0) != 0x80)
            return 0;
        point = point << 6 | (at[i] & 0x3F);
    }
    if (point < least[len] || point > 0x10FFFF || (point >= 0xD800 && point <= 0xDFFF))
        return 0;
    return len;
}

size_t tw_utf8_span(const char *text, size_t len)
{
    const unsigned char *bytes = (const unsigned char *)text;
    size_t at = 0;
    for (uint64_t word; at < len;) {
        if (bytes[at] >= 0x80) {
            size_t step = sequence_length(bytes + at, len - at);
            if (step == 0)
                break;
            at += step;
        } else if (len - at >= sizeof word) {
            memcpy(&word, bytes + at, sizeof word);
            at += word & 0x8080808080808080 ? 1 : sizeof word;
        } else {
            at++;
        }
    }
    return at;
}
