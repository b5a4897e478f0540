#include "wire/http2_memory.h"

#include "reactor/blocks.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each session has a buffer of this size, but bodies bypass it, so only its start is written. */
enum { FRAME_BUFFER = 16 * 1024, FRAME_BUFFER_SLACK = 64 };

/* A block begins with its size, which nghttp2 does not give when it frees one. */
static void *labelled(size_t *block, size_t size)
{
    if (!block)
        return NULL;
    *block = sizeof *block + size;
    return block + 1;
}

/* The heap's pages have usually been used before, and would stay resident for nothing. */
static void drop_pages(char *bytes, size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = page - (uintptr_t)bytes % page;
    if (size > skipped)
        madvise(bytes + skipped, (size - skipped) / page * page, MADV_DONTNEED);
}

static void *take(size_t size, void *data)
{
    (void)data;
    char *bytes = labelled(tw_block_take(sizeof(size_t) + size), size);
    if (bytes && size >= FRAME_BUFFER && size < FRAME_BUFFER + FRAME_BUFFER_SLACK)
        drop_pages(bytes, size);
    return bytes;
}

static void give_back(void *bytes, void *data)
{
    (void)data;
    if (bytes)
        tw_block_give_back((size_t *)bytes - 1, ((size_t *)bytes)[-1]);
}

static void *take_zeroed(size_t count, size_t size, void *data)
{
    void *bytes = take(count * size, data);
    return bytes ? memset(bytes, 0, count * size) : NULL;
}

static void *resize(void *bytes, size_t size, void *data)
{
    if (!bytes)
        return take(size, data);
    return labelled(tw_block_resize((size_t *)bytes - 1, sizeof(size_t) + size), size);
}

nghttp2_mem tw_h2_memory = {NULL, take, give_back, take_zeroed, resize};
