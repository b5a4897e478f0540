#include "wire/http2/head.h"

#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static tw_slice text_of(nghttp2_rcbuf *buffer)
{
    if (!buffer)
        return TW_SLICE("");
    nghttp2_vec bytes = nghttp2_rcbuf_get_buf(buffer);
    return (tw_slice){(const char *)bytes.base, bytes.len};
}

static inline void append(tw_h2_head *head, const tw_http_limits *limits, const tw_slice *parts,
                          size_t count)
{
    size_t len = 0;
    for (size_t i = 0; i < count; i++)
        len += parts[i].len;
    if (!head->refusal && tw_buf_len(&head->text) + len > limits->max_head)
        head->refusal = 431;
    if (head->refusal)
        return;
    char *end = tw_buf_reserve(&head->text, len);
    if (!end) {
        head->refusal = 503;
        return;
    }
    for (size_t i = 0; i < count; end += parts[i++].len)
        memcpy(end, parts[i].data, parts[i].len);
    tw_buf_commit(&head->text, len);
}

/* A line's CRLF is written with the next line, so that a cookie can still grow. */
static void append_field(tw_h2_head *head, const tw_http_limits *limits, tw_slice name,
                         tw_slice value)
{
    const tw_slice parts[] = {TW_SLICE("\r\n"), name, TW_SLICE(": "), value};
    append(head, limits, parts, COUNT(parts));
}

static void begin(tw_h2_head *head, const tw_http_limits *limits)
{
    if (head->text.block || head->refusal)
        return;
    tw_slice method = text_of(head->method), version = TW_SLICE(" HTTP/2.0");
    tw_slice target = text_of(head->path ? head->path : head->authority); /* CONNECT has no path */
    if (method.len + 1 + target.len + version.len > limits->max_line)
        head->refusal = 414;
    const tw_slice parts[] = {method, TW_SLICE(" "), target, version};
    append(head, limits, parts, COUNT(parts));
    if (head->authority)
        append_field(head, limits, TW_SLICE("host"), text_of(head->authority));
}

static void keep_pseudo_field(tw_h2_head *head, tw_slice name, nghttp2_rcbuf *value)
{
    nghttp2_rcbuf **slot = tw_slice_is(name, TW_SLICE(":method"))      ? &head->method
                           : tw_slice_is(name, TW_SLICE(":path"))      ? &head->path
                           : tw_slice_is(name, TW_SLICE(":authority")) ? &head->authority
                                                                       : NULL;
    if (slot && !*slot)
        nghttp2_rcbuf_incref(*slot = value);
}

void tw_h2_head_add(tw_h2_head *head, const tw_http_limits *limits, nghttp2_rcbuf *name,
                    nghttp2_rcbuf *value)
{
    tw_slice key = text_of(name);
    if (key.len > 0 && key.data[0] == ':') {
        keep_pseudo_field(head, key, value);
        return;
    }
    begin(head, limits);
    /* A host that differs from :authority is kept, and refused as a second one. */
    if (head->authority && tw_slice_is(key, TW_SLICE("host")) &&
        tw_slice_is(text_of(value), text_of(head->authority)))
        return;

    /* RFC 9113 section 8.2.3: browsers send each cookie as a field of its own. */
    bool is_cookie = tw_slice_is(key, TW_SLICE("cookie"));
    if (is_cookie && head->after_cookie)
        append(head, limits, (tw_slice[]){TW_SLICE("; "), text_of(value)}, 2);
    else
        append_field(head, limits, key, text_of(value));
    head->after_cookie = is_cookie;
}

void tw_h2_head_end(tw_h2_head *head, const tw_http_limits *limits)
{
    begin(head, limits);
    append(head, limits, &TW_SLICE("\r\n\r\n"), 1);
}

void tw_h2_head_clear(tw_h2_head *head)
{
    tw_buf_clear(&head->text);
    nghttp2_rcbuf_decref(head->method);
    nghttp2_rcbuf_decref(head->path);
    nghttp2_rcbuf_decref(head->authority);
    *head = (tw_h2_head){0};
}

/* RFC 9113 section 8.2.2. */
static bool is_about_the_connection(tw_slice name)
{
    return tw_http_equal(name, TW_SLICE("connection")) ||
           tw_http_equal(name, TW_SLICE("keep-alive")) ||
           tw_http_equal(name, TW_SLICE("proxy-connection")) ||
           tw_http_equal(name, TW_SLICE("te")) ||
           tw_http_equal(name, TW_SLICE("transfer-encoding")) ||
           tw_http_equal(name, TW_SLICE("upgrade"));
}

/* The head is ours, so it needs no checking. */
static bool next_field(tw_slice *rest, tw_slice *name, tw_slice *value)
{
    const char *colon = memchr(rest->data, ':', rest->len);
    if (!colon)
        return false;
    const char *end = memchr(colon, '\r', rest->len - (size_t)(colon - rest->data));
    *name = (tw_slice){rest->data, (size_t)(colon - rest->data)};
    *value = tw_http_trim((tw_slice){colon + 1, (size_t)(end - colon) - 1});
    *rest = tw_slice_from(*rest, (size_t)(end - rest->data) + 2);
    return true;
}

const nghttp2_nv *tw_h2_reply_fields(tw_slice head, size_t *count)
{
    static nghttp2_nv *fields;
    static size_t capacity;
    const char *lf = memchr(head.data, '\n', head.len);
    tw_slice rest = tw_slice_from(head, (size_t)(lf - head.data) + 1);
    tw_slice name = TW_SLICE(":status"), value = {head.data + strlen("HTTP/1.1 "), 3};
    *count = 0;
    do {
        if (is_about_the_connection(name))
            continue;
        if (*count == capacity) {
            nghttp2_nv *more = realloc(fields, (2 * capacity + 16) * sizeof *fields);
            if (!more)
                return NULL;
            fields = more;
            capacity = 2 * capacity + 16;
        }
        fields[(*count)++] = (nghttp2_nv){(uint8_t *)name.data, (uint8_t *)value.data, name.len,
                                          value.len, NGHTTP2_NV_FLAG_NONE};
    } while (next_field(&rest, &name, &value));
    return fields;
}
