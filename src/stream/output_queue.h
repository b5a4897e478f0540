/* Output in the order it must leave: bytes in memory, spool files, file ranges and calls. */
#ifndef TW_STREAM_OUTPUT_QUEUE_H
#define TW_STREAM_OUTPUT_QUEUE_H

#include "stream/buf.h"
#include "support/list.h"

typedef enum tw_chunk_kind {
    TW_MEMORY,
    TW_PINNED, /* the writer's bytes, not copied; `token` keeps them alive */
    TW_SPOOL,  /* an unlinked file that we append to */
    TW_FILE,
    TW_CALL, /* a place in the order, at which the owner calls `token` */
} tw_chunk_kind;

typedef struct tw_chunk {
    tw_link link;
    tw_chunk_kind kind;
    int fd, token;
    bool overdrawn; /* pinned by a call that could not wait for room */
    tw_buf memory;
    const char *pinned;
    int64_t offset, end; /* what is left of a file or of pinned bytes */
} tw_chunk;

/* Frees the chunk's memory, closes its descriptor or drops its token. */
void tw_chunk_release(tw_chunk *chunk, void (*release)(int token));

/* The totals of what a stream's output queues hold. */
typedef struct tw_usage {
    int64_t unsent;
    int64_t memory;
    int64_t disk;      /* whole spool files: space comes back only when one is closed */
    int64_t overdraft; /* the size of the overdrawn chunks */
    int files, calls, pins;
    void (*release)(int token);
} tw_usage;

/* Output leaves in the order `chunks`, `tail`, `lent`. Most replies only ever use `tail`. */
typedef struct tw_output_queue {
    tw_link chunks;
    tw_buf tail;
    tw_slice lent; /* a write's own bytes, borrowed while it tries the socket */
    tw_usage *usage;
} tw_output_queue;

void tw_output_queue_init(tw_output_queue *queue, tw_usage *usage);
void tw_output_queue_clear(tw_output_queue *queue);

static inline tw_chunk *tw_output_queue_first(const tw_output_queue *queue)
{
    return tw_list_empty(&queue->chunks) ? NULL : TW_CONTAINER(queue->chunks.next, tw_chunk, link);
}

static inline bool tw_output_queue_empty(const tw_output_queue *queue)
{
    return tw_list_empty(&queue->chunks) && !queue->tail.block && !queue->lent.len;
}

/* True if data is at the front, rather than a call or nothing. */
static inline bool tw_output_queue_can_send(const tw_output_queue *queue)
{
    const tw_chunk *first = tw_output_queue_first(queue);
    return first ? first->kind != TW_CALL : !tw_output_queue_empty(queue);
}

/* The bytes at the front; none if a file or a call is there. `more` says that data follows them. */
tw_slice tw_output_queue_front(const tw_output_queue *queue, bool *more);

/* Drops `len` bytes of whatever is at the front, or with 0 the call that is there. */
void tw_output_queue_consume(tw_output_queue *queue, size_t len);

/* The rest return 0 or a negative errno. */
int tw_output_queue_append(tw_output_queue *queue, tw_slice bytes);

/* Takes over the chunk's descriptor or token, even when it fails. */
int tw_output_queue_add(tw_output_queue *queue, tw_chunk chunk);

/*
 * Moves `tail` and then `bytes` to spool files. `max_spool` is the connection's limit. A failure
 * loses nothing: what the files did not take is left where it was.
 */
int tw_output_queue_spill(tw_output_queue *queue, tw_slice *bytes, int64_t max_spool);

/* Moves all of `from` to the end of `queue`. */
int tw_output_queue_join(tw_output_queue *queue, tw_output_queue *from);

/* True if the connection's quota allows `tail` and `len` more bytes to be spilled. */
bool tw_output_queue_fits_quota(const tw_output_queue *queue, size_t len, int64_t max_spool);

/* Spills the pinned bytes at the front, if they are over `max_memory` and the quotas allow. */
void tw_output_queue_spill_pinned(tw_output_queue *queue, int64_t max_memory, int64_t max_spool);

#endif
