/* Bytes that someone else owns. */
#ifndef TW_SUPPORT_SLICE_H
#define TW_SUPPORT_SLICE_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct tw_slice {
    const char *data;
    size_t len;
} tw_slice;

#define TW_SLICE(literal) ((tw_slice){"" literal, sizeof(literal) - 1})

static inline tw_slice tw_slice_from(tw_slice slice, size_t start)
{
    return (tw_slice){slice.data + start, slice.len - start};
}

static inline bool tw_slice_is(tw_slice a, tw_slice b)
{
    return a.len == b.len && memcmp(a.data, b.data, a.len) == 0;
}

#endif
