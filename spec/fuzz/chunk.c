/* A chunk line that is accepted holds no line break, and has the size that strtoll reads. */
#include "fuzz.h"
#include "wire/http/http1.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tw_slice line = {(const char *)data, size};
    int64_t chunk_size = tw_http_parse_chunk_line(line);
    if (chunk_size == -1)
        return 0;
    assert(!memchr(data, '\r', size) && !memchr(data, '\n', size));
    char *text = strndup(line.data, line.len);
    assert(text && strtoll(text, NULL, 16) == chunk_size);
    free(text);
    return 0;
}
