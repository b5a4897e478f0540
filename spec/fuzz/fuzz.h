/* What the targets of scripts/fuzz share. */
#ifndef TW_FUZZ_H
#define TW_FUZZ_H

#include "support/slice.h"

#undef NDEBUG /* the assertions are the test */
#include <assert.h>
#include <stdint.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Exactly `len` bytes, so that ASan sees the first access past them. */
static inline char *room_for(size_t len)
{
    char *room = malloc(len); // NOLINT(clang-analyzer-optin.portability.UnixAPI): 0 is meant
    assert(room);
    return room;
}

static inline char *copy_of(tw_slice text)
{
    return memcpy(room_for(text.len), text.data, text.len);
}

/* Takes a setting off the front of the input. */
static inline size_t take_byte(tw_slice *in)
{
    if (in->len == 0)
        return 0;
    *in = tw_slice_from(*in, 1);
    return (uint8_t)in->data[-1];
}

/* How much of `in` is there once `step` more bytes have come. */
static inline size_t arrive(tw_slice in, size_t arrived, size_t step)
{
    return in.len - arrived < step ? in.len : arrived + step;
}

/* Adds to a digest (FNV-1a) of what a parser gave, which does not depend on the pieces' sizes. */
static inline void note(uint64_t *digest, tw_slice bytes)
{
    for (size_t i = 0; i < bytes.len; i++)
        *digest = (*digest ^ (uint8_t)bytes.data[i]) * 0x100000001b3;
}

static inline void note_number(uint64_t *digest, size_t number)
{
    note(digest, (tw_slice){(const char *)&number, sizeof number});
}

#endif
