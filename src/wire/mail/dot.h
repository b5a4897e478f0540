/* Dot-stuffed blocks (RFC 3977 section 3.1.1), in chunks that may be cut anywhere. */
#ifndef TW_WIRE_MAIL_DOT_H
#define TW_WIRE_MAIL_DOT_H

#include <stdbool.h>
#include <stddef.h>

/* Zeroed, it stands at the start of a block. */
typedef struct tw_dot_encoder {
    size_t size;  /* bytes written, less the added dots */
    size_t lines; /* lines ended */
    bool in_line, after_cr;
} tw_dot_encoder;

/* Turns bare LF into CRLF and doubles leading dots. `out` holds 2 * len. Returns its length. */
size_t tw_dot_encode(tw_dot_encoder *encoder, const char *in, size_t len, char *out);

/* Ends an unfinished last line. `out` holds 2. Returns its length. */
size_t tw_dot_end_line(tw_dot_encoder *encoder, char *out);

typedef enum tw_dot_state {
    TW_DOT_LINE_START, /* also the start of a block */
    TW_DOT_AFTER_LF,   /* a bare LF: a line starts, but it cannot be the terminator */
    TW_DOT_IN_LINE,
    TW_DOT_AFTER_CR,
    TW_DOT_AFTER_DOT,
    TW_DOT_AFTER_DOT_CR,
    TW_DOT_AFTER_LF_DOT,
    TW_DOT_DONE,
} tw_dot_state;

/* Removes leading dots, up to and with the terminator. `out` holds len + 1. Returns its length,
 * and sets `used` to the input consumed: all of it, unless the state has become TW_DOT_DONE. */
size_t tw_dot_decode(tw_dot_state *state, const char *in, size_t len, char *out, size_t *used);

#endif
