/* Making others' bytes safe to log. The result is valid UTF-8 with no control character in it. */
#ifndef TW_WIRE_LOG_PRINTABLE_H
#define TW_WIRE_LOG_PRINTABLE_H

#include "support/slice.h"

typedef enum tw_setting {
    TW_IN_MESSAGE, /* further lines are kept, indented, so that none can pass for a new message */
    TW_IN_QUOTES,
    TW_IN_WORD, /* spaces are escaped too */
    TW_IN_JSON,
} tw_setting;

enum { TW_PRINTABLE_GROWTH = 6 };

/* `out` has room for TW_PRINTABLE_GROWTH times the text. Returns the end of what was written. */
char *tw_printable(char *out, tw_slice text, tw_setting setting);

/*
 * Copies a URL or a request line, with a star for the user and password before the host and for
 * the values of query keys that name a secret. The copy is never longer. Returns its length.
 */
size_t tw_mask_secrets(char *out, tw_slice text);

#endif
