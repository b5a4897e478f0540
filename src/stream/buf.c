#include "stream/buf.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Spare blocks that all streams share: enough for a batch of reads and a batch of sends. */
#ifdef __SANITIZE_ADDRESS__
enum { POOL_SIZE = 1 }; /* a pooled block would hide a use after free */
#else
enum { POOL_SIZE = 192 };
#endif

static struct tw_block *pool[POOL_SIZE];
static size_t pooled, total;

size_t tw_buf_total(void)
{
    return total;
}

void tw_buf_empty_pool(void)
{
    while (pooled > 0)
        free(pool[--pooled]);
}

void tw_buf_clear(tw_buf *buf)
{
    struct tw_block *block = buf->block;
    if (!block)
        return;
    buf->block = NULL;
    total -= block->capacity;
    if (block->capacity == TW_BUF_BLOCK && pooled < POOL_SIZE)
        pool[pooled++] = block;
    else
        free(block);
}

static int move_to_new_block(tw_buf *buf, size_t capacity)
{
    struct tw_block *block =
        capacity == TW_BUF_BLOCK && pooled ? pool[--pooled] : malloc(sizeof *block + capacity);
    if (!block)
        return -ENOMEM;
    tw_slice bytes = tw_buf_bytes(buf);
    *block = (struct tw_block){.tail = (uint32_t)bytes.len, .capacity = (uint32_t)capacity};
    if (buf->block) {
        memcpy(block->data, bytes.data, bytes.len);
        block->mark = buf->block->mark;
        tw_buf_clear(buf);
    }
    buf->block = block;
    total += capacity;
    return 0;
}

/* A large block can often be extended, or have its pages remapped, with nothing copied. */
static int enlarge(tw_buf *buf, size_t capacity)
{
    struct tw_block *block = realloc(buf->block, sizeof *block + capacity);
    if (!block)
        return -ENOMEM;
    total += capacity - block->capacity;
    block->capacity = (uint32_t)capacity;
    buf->block = block;
    return 0;
}

static int make_room(tw_buf *buf, size_t len)
{
    /* Doubling what is held keeps the copying linear. */
    size_t held = tw_buf_len(buf), capacity = held + (len > held ? len : held);
    if (len > TW_BUF_MAX || held > TW_BUF_MAX)
        return -ENOMEM;
    if (held > TW_BUF_BLOCK && buf->block->head == 0)
        return enlarge(buf, capacity);
    /* When the pool's blocks are all in use, as in a wide broadcast, a few bytes get a small one.
     */
    bool is_scarce = pooled == 0 && total > (size_t)POOL_SIZE * TW_BUF_BLOCK;
    if (is_scarce && capacity < TW_BUF_BLOCK / 4)
        return move_to_new_block(buf, 4 * capacity);
    return move_to_new_block(buf, held + len <= TW_BUF_BLOCK ? TW_BUF_BLOCK : capacity);
}

char *tw_buf_reserve(tw_buf *buf, size_t len)
{
    if ((!buf->block || tw_buf_room(buf) < len) && make_room(buf, len) < 0)
        return NULL;
    return buf->block->data + buf->block->tail;
}

void tw_buf_commit(tw_buf *buf, size_t len)
{
    buf->block->tail += (uint32_t)len;
    if (tw_buf_len(buf) == 0)
        tw_buf_clear(buf);
}

int tw_buf_append(tw_buf *buf, const void *bytes, size_t len)
{
    char *room = tw_buf_reserve(buf, len);
    if (!room)
        return -ENOMEM;
    memcpy(room, bytes, len);
    tw_buf_commit(buf, len);
    return 0;
}

void tw_buf_consume(tw_buf *buf, size_t len)
{
    if (len < tw_buf_len(buf)) {
        buf->block->head += (uint32_t)len;
        buf->block->mark = 0;
    } else {
        tw_buf_clear(buf);
    }
}

void tw_buf_trim(tw_buf *buf)
{
    if (buf->block && tw_buf_len(buf) <= TW_BUF_BLOCK / 4 && buf->block->capacity >= TW_BUF_BLOCK)
        move_to_new_block(buf, tw_buf_len(buf)); /* on failure the bytes just stay */
}
