/* A body gives the same parts however it is split. */
#include "wire/http/multipart.h"
#include "fuzz.h"

enum { MAX_HEAD = 64 };

static uint64_t read_all(tw_slice in, size_t step)
{
    uint64_t digest = 1;
    for (size_t used = 0, arrived = 0, len;;) {
        tw_slice unread = {in.data + used, arrived - used};
        tw_multipart_kind kind = tw_multipart_next(unread, TW_SLICE("\r\n--ab"), MAX_HEAD, &len);
        if (kind == TW_MULTIPART_MORE && arrived < in.len) {
            arrived = arrive(in, arrived, step);
            continue;
        }
        if (kind != TW_MULTIPART_CONTENT)
            note_number(&digest, kind);
        if (kind != TW_MULTIPART_CONTENT && kind != TW_MULTIPART_HEAD)
            return digest;
        assert(len > 0 && len <= unread.len);
        note(&digest, (tw_slice){unread.data, len});
        used += len;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tw_slice in = {(const char *)data, size};
    size_t step = 1 + take_byte(&in);
    assert(read_all(in, step) == read_all(in, SIZE_MAX));
    return 0;
}
