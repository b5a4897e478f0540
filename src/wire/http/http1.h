/*
 * HTTP/1.1 syntax (RFC 9112). Strict on purpose: whatever two parsers could frame differently is
 * refused. Functions that can refuse return 0 or the status to answer with.
 */
#ifndef TW_WIRE_HTTP_HTTP1_H
#define TW_WIRE_HTTP_HTTP1_H

#include "support/slice.h"

#include <stdint.h>

enum { TW_HTTP_UNTIL_CLOSE = -3, TW_HTTP_NO_BODY = -2, TW_HTTP_CHUNKED = -1 };

typedef struct tw_http_limits {
    size_t max_line, max_head, max_fields;
    bool framed; /* the head was made from HTTP/2 frames, and says so */
} tw_http_limits;

typedef struct tw_http_request {
    tw_slice method, target;
    tw_slice path;  /* still encoded, without scheme, host or query */
    int minor;      /* 0 or 1 */
    int64_t length; /* of the body, or TW_HTTP_NO_BODY or TW_HTTP_CHUNKED */
    bool is_plain;  /* the path is known to have no escape, and not to be ambiguous */
    bool keep_alive, expects_continue;
} tw_http_request;

typedef struct tw_http_response {
    int status;
    int64_t length; /* of the body, or TW_HTTP_CHUNKED or TW_HTTP_UNTIL_CLOSE */
    bool keep_alive;
    bool has_terms; /* a Keep-Alive field */
} tw_http_response;

/*
 * Finds the end of a block of CRLF lines that ends with an empty one. `*seen` starts at 0 and
 * saves looking at a line twice. `*len` is 0 if the end has not come.
 */
int tw_http_find_block(tw_slice in, size_t max, size_t *seen, size_t *len);

/* The same for a response, whose lines may end in a bare LF. */
int tw_http_find_lenient_block(tw_slice in, size_t max, size_t *seen, size_t *len);

/* Checks what there is of a head that has not ended, so that nonsense is refused at once. */
int tw_http_check_start(tw_slice in, const tw_http_limits *limits);

/* `head` is a whole block. */
int tw_http_parse_request(tw_slice head, const tw_http_limits *limits, tw_http_request *request);

int tw_http_parse_response(tw_slice head, bool answers_head, tw_http_response *response);

/* Takes the next field off `fields`. Returns 1, 0 at the empty line, or -1 if it is malformed. */
int tw_http_next_field(tw_slice *fields, tw_slice *name, tw_slice *value);

/* `line` lacks its CRLF. Returns the size, or -1. */
int64_t tw_http_parse_chunk_line(tw_slice line);

/* Plain decimal digits. Returns the length, or -1. */
int64_t tw_http_parse_length(tw_slice digits);

tw_slice tw_http_trim(tw_slice text);
bool tw_http_is_token(tw_slice text);
bool tw_http_is_field_value(tw_slice text);

static inline char tw_http_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

/* `lower` is in lower case; the text may be in any. */
static inline bool tw_http_equal(tw_slice text, tw_slice lower)
{
    if (text.len != lower.len)
        return false;
    if (memcmp(text.data, lower.data, lower.len) == 0)
        return true;
    for (size_t i = 0; i < lower.len; i++)
        if (text.data[i] != lower.data[i] && tw_http_lower(text.data[i]) != lower.data[i])
            return false;
    return true;
}

bool tw_http_list_has(tw_slice list, tw_slice lower);

/*
 * A path is ambiguous if servers may differ on its segments: it has "//", "/.", a semicolon or a
 * backslash, or an escape for one of those characters or for a percent sign.
 */
bool tw_http_is_ambiguous(tw_slice path);

/*
 * Percent-decodes into `out`, which has room for text.len, and returns the length. A stray % is
 * kept in a form, where + is a space. In a path that, or a NUL, gives -1.
 */
int64_t tw_http_unescape(tw_slice text, bool form, char *out);

/* The reason phrase, or "". */
const char *tw_http_reason(int status);

#endif
