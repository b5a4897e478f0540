/* A byte buffer. A zeroed tw_buf is valid, and an empty one owns no memory. */
#ifndef TW_BUF_H
#define TW_BUF_H

#include "support/slice.h"

#include <stdint.h>

enum {
    TW_BUF_BLOCK = 17 * 1024, /* the pooled size: a whole TLS record fits */
    TW_BUF_MAX = 1 << 30,
};

typedef struct tw_buf {
    struct tw_block {
        uint32_t head, tail, capacity; /* unread bytes are data[head, tail) */
        uint32_t mark;                 /* for the owner's use; consuming anything sets it to 0 */
        char data[];
    } * block;
} tw_buf;

static inline size_t tw_buf_len(const tw_buf *buf)
{
    return buf->block ? buf->block->tail - buf->block->head : 0;
}

static inline tw_slice tw_buf_bytes(const tw_buf *buf)
{
    return (tw_slice){buf->block ? buf->block->data + buf->block->head : "", tw_buf_len(buf)};
}

/* Makes room for at least `len` more bytes and returns it, or NULL. Follow with tw_buf_commit. */
char *tw_buf_reserve(tw_buf *buf, size_t len);

/* How much room tw_buf_reserve has made. */
static inline size_t tw_buf_room(const tw_buf *buf)
{
    return buf->block->capacity - buf->block->tail;
}

/* Counts `len` bytes, possibly none, of the reserved room as written. */
void tw_buf_commit(tw_buf *buf, size_t len);

/* Returns 0, or -ENOMEM with the buffer unchanged. May move the bytes. */
int tw_buf_append(tw_buf *buf, const void *bytes, size_t len);

/* Drops the first `len` bytes; frees the storage when none remain. */
void tw_buf_consume(tw_buf *buf, size_t len);
void tw_buf_clear(tw_buf *buf);

/* Moves a small leftover into storage of its own size, ahead of a wait that may be long. */
void tw_buf_trim(tw_buf *buf);

/* Frees the blocks that are kept for reuse. */
void tw_buf_empty_pool(void);

/* The storage that all buffers hold. */
size_t tw_buf_total(void);

#endif
