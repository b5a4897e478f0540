/* A head ends at the same place however it is split, and no good request is refused early. */
#include "wire/http/http1.h"
#include "fuzz.h"

#include <ctype.h>

static int find_head(tw_slice in, size_t step, size_t max, size_t *len)
{
    size_t arrived = 0, seen = 0;
    int status;
    do {
        arrived = arrive(in, arrived, step);
        status = tw_http_find_block((tw_slice){in.data, arrived}, max, &seen, len);
    } while (status == 0 && *len == 0 && arrived < in.len);
    return status;
}

/* Whatever is accepted can be passed on without changing its meaning. */
static void check_fields(tw_slice head)
{
    const char *lf = memchr(head.data, '\n', head.len);
    tw_slice fields = tw_slice_from(head, (size_t)(lf + 1 - head.data)), name, value;
    while (tw_http_next_field(&fields, &name, &value) > 0) {
        assert(tw_http_is_token(name));
        for (size_t i = 0; i < value.len; i++)
            assert(value.data[i] == '\t' || !iscntrl((uint8_t)value.data[i]));
    }
    assert(tw_slice_is(fields, TW_SLICE("\r\n")));
}

static void check_request(tw_slice head, const tw_http_limits *limits, size_t cut)
{
    tw_http_request request;
    if (tw_http_parse_request(head, limits, &request))
        return;
    check_fields(head);
    assert(request.length >= TW_HTTP_NO_BODY);
    assert(tw_http_check_start((tw_slice){head.data, cut % head.len}, limits) == 0);
    assert(!request.is_plain || !tw_http_is_ambiguous(request.path));
    char *path = room_for(request.path.len);
    int64_t len = tw_http_unescape(request.path, false, path);
    assert(len < 0 || !memchr(path, '\0', (size_t)len));
    free(path);
}

static void check_response(tw_slice head)
{
    tw_http_response response;
    if (tw_http_parse_response(head, false, &response))
        return;
    check_fields(head);
    assert(response.length != TW_HTTP_NO_BODY);
    assert(response.length != TW_HTTP_UNTIL_CLOSE || !response.keep_alive);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const tw_http_limits limits = {.max_line = 64, .max_head = 256, .max_fields = 6};
    tw_slice in = {(const char *)data, size};
    size_t step = 1 + take_byte(&in), len, split_len;
    int status = find_head(in, SIZE_MAX, limits.max_head, &len);
    assert(find_head(in, step, limits.max_head, &split_len) == status && split_len == len);
    if (len > 0) {
        char *head = copy_of((tw_slice){in.data, len});
        check_request((tw_slice){head, len}, &limits, step);
        check_response((tw_slice){head, len});
        free(head);
    } else if (status != 400) {
        tw_http_check_start(in, &limits);
    }
    return 0;
}
