#include "wire/http2/memory.h"

#include "support/blocks.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TABLE_SIZE = 4 * 1024, FRAME_SIZE = 16 * 1024 }; /* at least */

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* A block begins with its size, which nghttp2 does not give when it frees one. */
static void *labelled(size_t *block, size_t size)
{
    if (!block)
        return NULL;
    *block = sizeof *block + size;
    return block + 1;
}

static void *take(size_t size, void *data)
{
    tw_h2_memory *memory = data;
    struct tw_h2_pages *pages = size >= FRAME_SIZE ? &memory->frame : &memory->table;
    if (!memory->opening || size < TABLE_SIZE || pages->bytes)
        return labelled(tw_block_take(sizeof(size_t) + size), size);
    void *bytes;
    if (posix_memalign(&bytes, page_size(), size) != 0)
        return NULL;
    *pages = (struct tw_h2_pages){bytes, size};
    return bytes;
}

static struct tw_h2_pages *pages_at(tw_h2_memory *memory, const void *bytes)
{
    return bytes == memory->frame.bytes   ? &memory->frame
           : bytes == memory->table.bytes ? &memory->table
                                          : NULL;
}

static void give_back(void *bytes, void *data)
{
    tw_h2_memory *memory = data;
    if (!bytes || bytes == memory->held)
        return;
    struct tw_h2_pages *pages = pages_at(memory, bytes);
    if (memory->holds_next && !memory->held) {
        memory->held = bytes;
    } else if (pages) {
        free(bytes);
        *pages = (struct tw_h2_pages){0};
    } else {
        tw_block_give_back((size_t *)bytes - 1, ((size_t *)bytes)[-1]);
    }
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
    const struct tw_h2_pages *pages = pages_at(data, bytes);
    size_t *block = (size_t *)bytes - 1;
    if (!pages)
        return labelled(tw_block_resize(block, *block, sizeof *block + size), size);
    void *moved = take(size, data);
    if (moved) {
        memcpy(moved, bytes, size < pages->size ? size : pages->size);
        give_back(bytes, data);
    }
    return moved;
}

/*
 * When its queue of DATA cannot grow, nghttp2 1.52 frees the item but leaves it with the stream,
 * and later reads and frees it again. So that block stays until the session is gone.
 */
static void *resize_or_hold(void *bytes, size_t size, void *data)
{
    void *moved = resize(bytes, size, data);
    ((tw_h2_memory *)data)->holds_next |= !moved;
    return moved;
}

void tw_h2_memory_close(tw_h2_memory *memory)
{
    void *held = memory->held;
    memory->held = NULL;
    memory->holds_next = false;
    give_back(held, memory);
}

nghttp2_mem tw_h2_memory_hooks(tw_h2_memory *memory)
{
    return (nghttp2_mem){memory, take, give_back, take_zeroed, resize_or_hold};
}

/* A block in which a frame begins this early has no room for bookkeeping ahead of it. */
void tw_h2_memory_note_frame(tw_h2_memory *memory, const void *start)
{
    memory->frame_is_known |= (uintptr_t)start - (uintptr_t)memory->frame.bytes < sizeof(void *);
}

/* They read as zeros afterwards. */
static void drop(struct tw_h2_pages pages)
{
    madvise(pages.bytes, pages.size / page_size() * page_size(), MADV_DONTNEED);
}

void tw_h2_memory_rest(const tw_h2_memory *memory)
{
    const char *table = memory->table.bytes;
    if (memory->frame.bytes && memory->frame_is_known)
        drop(memory->frame);
    if (table && table[0] == 0 && memcmp(table, table + 1, memory->table.size - 1) == 0)
        drop(memory->table);
}
