/*
 * Disk space comes back by closing a spool file once all of it has been sent. Punching holes
 * would be finer, but sendfile leaves the socket referring to the file's pages, and a punch
 * zeroes them under it.
 */
#include "stream/output_queue.h"

#include "stream/spool.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static int64_t bytes_left(const tw_chunk *chunk)
{
    return chunk->kind == TW_MEMORY ? (int64_t)tw_buf_len(&chunk->memory)
                                    : chunk->end - chunk->offset;
}

/* Counts a chunk in (+1) or out (-1). */
static void account(tw_usage *usage, const tw_chunk *chunk, int sign)
{
    usage->unsent += sign * bytes_left(chunk);
    usage->memory += sign * (int64_t)tw_buf_len(&chunk->memory);
    usage->files += sign * (chunk->kind == TW_SPOOL || chunk->kind == TW_FILE);
    usage->calls += sign * (chunk->kind == TW_CALL);
    usage->pins += sign * (chunk->kind == TW_PINNED);
    if (chunk->overdrawn)
        usage->overdraft += sign * (chunk->end + (int64_t)sizeof *chunk);
    if (chunk->kind == TW_SPOOL) {
        usage->disk += sign * chunk->end;
        tw_spool_count(sign * chunk->end);
    }
}

void tw_chunk_release(tw_chunk *chunk, void (*release)(int token))
{
    if (chunk->kind == TW_MEMORY)
        tw_buf_clear(&chunk->memory);
    else if (chunk->kind == TW_SPOOL || chunk->kind == TW_FILE)
        close(chunk->fd);
    else
        release(chunk->token);
}

static void drop_first(tw_output_queue *queue)
{
    tw_chunk *chunk = TW_CONTAINER(tw_list_shift(&queue->chunks), tw_chunk, link);
    account(queue->usage, chunk, -1);
    tw_chunk_release(chunk, queue->usage->release);
    free(chunk);
}

static int link_chunk(tw_output_queue *queue, tw_chunk contents)
{
    tw_chunk *chunk = malloc(sizeof *chunk);
    if (!chunk) {
        tw_chunk_release(&contents, queue->usage->release);
        return -ENOMEM;
    }
    *chunk = contents;
    tw_list_append(&queue->chunks, &chunk->link);
    account(queue->usage, chunk, +1);
    return 0; // NOLINT(clang-analyzer-unix.Malloc): the list has it
}

static tw_buf take_tail(tw_output_queue *queue)
{
    tw_buf tail = queue->tail;
    queue->tail = (tw_buf){0};
    queue->usage->unsent -= (int64_t)tw_buf_len(&tail);
    queue->usage->memory -= (int64_t)tw_buf_len(&tail);
    return tail;
}

static int seal_tail(tw_output_queue *queue)
{
    if (!queue->tail.block)
        return 0;
    tw_buf_trim(&queue->tail);
    return link_chunk(queue, (tw_chunk){.kind = TW_MEMORY, .memory = take_tail(queue)});
}

void tw_output_queue_init(tw_output_queue *queue, tw_usage *usage)
{
    *queue = (tw_output_queue){.chunks = TW_LIST(queue->chunks), .usage = usage};
}

void tw_output_queue_clear(tw_output_queue *queue)
{
    while (!tw_list_empty(&queue->chunks))
        drop_first(queue);
    tw_buf tail = take_tail(queue);
    tw_buf_clear(&tail);
}

tw_slice tw_output_queue_front(const tw_output_queue *queue, bool *more)
{
    const tw_chunk *first = tw_output_queue_first(queue);
    if (!first) {
        *more = queue->tail.block && queue->lent.len;
        return queue->tail.block ? tw_buf_bytes(&queue->tail) : queue->lent;
    }
    if (first->link.next == &queue->chunks)
        *more = queue->tail.block || queue->lent.len;
    else
        *more = TW_CONTAINER(first->link.next, tw_chunk, link)->kind != TW_CALL;
    if (first->kind == TW_PINNED)
        return (tw_slice){first->pinned + first->offset, (size_t)bytes_left(first)};
    return tw_buf_bytes(&first->memory);
}

void tw_output_queue_consume(tw_output_queue *queue, size_t len)
{
    tw_chunk *first = tw_output_queue_first(queue);
    if (!first && !queue->tail.block) {
        queue->lent = (tw_slice){queue->lent.data + len, queue->lent.len - len};
        return;
    }
    queue->usage->unsent -= (int64_t)len;
    if (!first || first->kind == TW_MEMORY) {
        tw_buf_consume(first ? &first->memory : &queue->tail, len);
        queue->usage->memory -= (int64_t)len;
    } else {
        first->offset += (int64_t)len;
    }
    if (first && bytes_left(first) == 0)
        drop_first(queue);
}

int tw_output_queue_append(tw_output_queue *queue, tw_slice bytes)
{
    if (tw_buf_append(&queue->tail, bytes.data, bytes.len) < 0)
        return -ENOMEM;
    queue->usage->unsent += (int64_t)bytes.len;
    queue->usage->memory += (int64_t)bytes.len;
    return 0;
}

int tw_output_queue_add(tw_output_queue *queue, tw_chunk chunk)
{
    if (seal_tail(queue) == 0)
        return link_chunk(queue, chunk);
    tw_chunk_release(&chunk, queue->usage->release);
    return -ENOMEM;
}

/* Appends to the last spool file, or to a new one. Returns the bytes taken or a negative errno. */
static ssize_t spool_some(tw_output_queue *queue, tw_slice bytes, int64_t file_size)
{
    tw_chunk *last = TW_CONTAINER(queue->chunks.prev, tw_chunk, link);
    bool is_new = tw_list_empty(&queue->chunks) || last->kind != TW_SPOOL || last->end >= file_size;
    int fd = is_new ? tw_spool_open_file() : last->fd;
    if (fd < 0)
        return fd;
    size_t room = (size_t)(file_size - (is_new ? 0 : last->end));
    ssize_t written = write(fd, bytes.data, bytes.len < room ? bytes.len : room);
    if (written < 0) {
        written = -errno;
        if (is_new)
            close(fd);
    } else if (is_new) {
        int rc = link_chunk(queue, (tw_chunk){.kind = TW_SPOOL, .fd = fd, .end = written});
        return rc < 0 ? rc : written;
    } else {
        account(queue->usage, last, -1);
        last->end += written;
        account(queue->usage, last, +1);
    }
    return written;
}

int tw_output_queue_spill(tw_output_queue *queue, tw_slice *bytes, int64_t max_spool)
{
    int64_t file_size = tw_spool_file_size(max_spool);
    while (queue->tail.block || bytes->len > 0) {
        bool from_tail = queue->tail.block;
        ssize_t taken =
            spool_some(queue, from_tail ? tw_buf_bytes(&queue->tail) : *bytes, file_size);
        if (taken < 0) {
            tw_spool_note_error((int)taken);
            return (int)taken;
        }
        if (from_tail) {
            tw_buf_consume(&queue->tail, (size_t)taken);
            queue->usage->unsent -= taken;
            queue->usage->memory -= taken;
        } else {
            *bytes = (tw_slice){bytes->data + taken, bytes->len - (size_t)taken};
        }
    }
    return 0;
}

bool tw_output_queue_fits_quota(const tw_output_queue *queue, size_t len, int64_t max_spool)
{
    return queue->usage->disk + (int64_t)(tw_buf_len(&queue->tail) + len) <=
           tw_spool_quota(max_spool);
}

void tw_output_queue_spill_pinned(tw_output_queue *queue, int64_t max_memory, int64_t max_spool)
{
    const tw_chunk *first = tw_output_queue_first(queue);
    if (!first || first->kind != TW_PINNED || bytes_left(first) <= max_memory)
        return;
    tw_output_queue files;
    tw_output_queue_init(&files, queue->usage);
    tw_slice bytes = {first->pinned + first->offset, (size_t)bytes_left(first)};
    if (tw_output_queue_fits_quota(&files, bytes.len, max_spool) &&
        tw_spool_has_room((int64_t)bytes.len) &&
        tw_output_queue_spill(&files, &bytes, max_spool) == 0) {
        drop_first(queue);
        tw_list_splice(&files.chunks, &queue->chunks);
        tw_list_splice(&queue->chunks, &files.chunks);
    }
    tw_output_queue_clear(&files);
}

int tw_output_queue_join(tw_output_queue *queue, tw_output_queue *from)
{
    if (tw_output_queue_empty(from))
        return 0;
    if (seal_tail(queue) < 0)
        return -ENOMEM;
    tw_list_splice(&queue->chunks, &from->chunks);
    queue->tail = from->tail;
    from->tail = (tw_buf){0};
    return 0;
}
