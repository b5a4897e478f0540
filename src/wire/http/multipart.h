/* Multipart bodies (RFC 2046 section 5.1.1), taken apart as they arrive. It keeps no state. */
#ifndef TW_WIRE_HTTP_MULTIPART_H
#define TW_WIRE_HTTP_MULTIPART_H

#include "support/slice.h"

typedef enum tw_multipart_kind {
    TW_MULTIPART_MORE,    /* nothing can be told until more has come */
    TW_MULTIPART_CONTENT, /* of the current part, or of the preamble */
    TW_MULTIPART_HEAD,    /* a delimiter, then valid fields and an empty line */
    TW_MULTIPART_END,
    TW_MULTIPART_BAD,
} tw_multipart_kind;

/*
 * Says what `in` starts with, and its length in `*len`. `delimiter` is CRLF, "--" and the boundary,
 * so the caller puts a CRLF before the body. A head of more than `max_head` bytes is bad.
 */
tw_multipart_kind tw_multipart_next(tw_slice in, tw_slice delimiter, size_t max_head, size_t *len);

#endif
