/*
 * HTTP/2 field blocks to and from the text of an HTTP/1.1 head, so that one parser checks every
 * request and one writer every reply.
 */
#ifndef TW_WIRE_HTTP2_HEAD_H
#define TW_WIRE_HTTP2_HEAD_H

#include "stream/buf.h"
#include "wire/http/http1.h"

#include <nghttp2/nghttp2.h>

/* A request's head in the making. A zeroed one is empty. */
typedef struct tw_h2_head {
    tw_buf text;
    nghttp2_rcbuf *method, *path, *authority; /* they come in any order, before the fields */
    int refusal;                              /* a status; from then on fields are dropped */
    bool after_cookie;
} tw_h2_head;

/* Takes a field that nghttp2 has checked: it cannot have a CR, LF or NUL in it. */
void tw_h2_head_add(tw_h2_head *head, const tw_http_limits *limits, nghttp2_rcbuf *name,
                    nghttp2_rcbuf *value);

void tw_h2_head_end(tw_h2_head *head, const tw_http_limits *limits);
void tw_h2_head_clear(tw_h2_head *head);

/* The fields of a reply's head, which they point into. They last until the next call, or NULL. */
const nghttp2_nv *tw_h2_reply_fields(tw_slice head, size_t *count);

#endif
