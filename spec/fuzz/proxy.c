/* A part of the input either asks for more, leaving the client alone, or answers as the whole. */
#include "fuzz.h"
#include "wire/proxy/header.h"

static bool is_same(const tw_peer *a, const tw_peer *b)
{
    return a->family == b->family && a->port == b->port &&
           memcmp(a->host, b->host, sizeof a->host) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tw_slice in = {(const char *)data, size};
    size_t step = take_byte(&in), cut = arrive(in, 0, step);
    const tw_peer before = {.port = 1};
    tw_peer client = before, early_client = before;
    char *part = copy_of((tw_slice){in.data, cut});
    int len = tw_proxy_scan(in, &client);
    int early_len = tw_proxy_scan((tw_slice){part, cut}, &early_client);
    free(part);

    assert(len > 0 ? (size_t)len <= in.len : is_same(&client, &before));
    if (early_len == 0)
        assert(is_same(&early_client, &before) && (len <= 0 || (size_t)len > cut));
    else
        assert(early_len == len && is_same(&early_client, &client));
    return 0;
}
