#include "wire/http/multipart.h"

#include "wire/http/http1.h"

/* The bytes before the first delimiter, or before what may yet become one. */
static size_t content_length(tw_slice in, tw_slice delimiter)
{
    const char *found = memmem(in.data, in.len, delimiter.data, delimiter.len);
    if (found)
        return (size_t)(found - in.data);
    size_t len = in.len < delimiter.len ? 0 : in.len - delimiter.len + 1;
    while (len < in.len && memcmp(in.data + len, delimiter.data, in.len - len) != 0)
        len++;
    return len;
}

/* `rest` follows a delimiter. */
static tw_multipart_kind scan_head(tw_slice rest, size_t max, size_t *len)
{
    const char *end = memmem(rest.data, rest.len < max ? rest.len : max, "\r\n\r\n", 4);
    if (!end)
        return rest.len < max ? TW_MULTIPART_MORE : TW_MULTIPART_BAD;
    rest.len = (size_t)(end - rest.data) + 4;
    *len += rest.len;

    while (*rest.data == ' ' || *rest.data == '\t')
        rest = tw_slice_from(rest, 1);
    if (memcmp(rest.data, "\r\n", 2) != 0)
        return TW_MULTIPART_BAD;
    tw_slice fields = tw_slice_from(rest, 2), name, value;
    int next = 1;
    while (next > 0)
        next = tw_http_next_field(&fields, &name, &value);
    return next < 0 ? TW_MULTIPART_BAD : TW_MULTIPART_HEAD;
}

tw_multipart_kind tw_multipart_next(tw_slice in, tw_slice delimiter, size_t max_head, size_t *len)
{
    *len = content_length(in, delimiter);
    if (*len > 0)
        return TW_MULTIPART_CONTENT;
    if (in.len < delimiter.len + 2)
        return TW_MULTIPART_MORE;
    tw_slice rest = tw_slice_from(in, delimiter.len);
    *len = delimiter.len;
    if (memcmp(rest.data, "--", 2) != 0)
        return scan_head(rest, max_head, len);
    *len += 2;
    return TW_MULTIPART_END;
}
