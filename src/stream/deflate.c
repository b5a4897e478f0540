/*
 * zlib wants 256 KiB to compress a stream and 40 KiB to inflate one; an idle stream here holds
 * neither. All share one compressor, which forgets everything between pieces, so that no text
 * shows in the size of another. An inflater is let go whenever the peer pauses between blocks,
 * leaving only the text that later blocks may refer to.
 */
#define ZLIB_CONST
#include "stream/deflate.h"

#include "stream/step.h"

#include <errno.h>
#include <stdlib.h>
#include <zlib.h>

enum {
    RAW = -MAX_WBITS,
    MEMORY_LEVEL = 8,
    STEP = 16 * 1024,     /* the most that one call inflates, however little input that takes */
    BETWEEN_BLOCKS = 128, /* z_stream.data_type, with no bits of the last byte left over */
};

typedef struct deflate_filter {
    tw_filter filter;
    z_stream *inflater;
    Bytef *history; /* while there is no inflater */
    uInt history_len;
} deflate_filter;

static void drop_inflater(deflate_filter *self)
{
    inflateEnd(self->inflater);
    free(self->inflater);
    self->inflater = NULL;
}

static bool wake_inflater(deflate_filter *self)
{
    z_stream *z = self->inflater = calloc(1, sizeof *z);
    if (!z || inflateInit2(z, RAW) != Z_OK ||
        (self->history && inflateSetDictionary(z, self->history, self->history_len) != Z_OK))
        return false;
    free(self->history);
    self->history = NULL;
    return true;
}

static void rest_inflater(deflate_filter *self)
{
    inflateGetDictionary(self->inflater, NULL, &self->history_len);
    self->history = malloc(self->history_len + 1);
    if (!self->history)
        return;
    inflateGetDictionary(self->inflater, self->history, NULL);
    drop_inflater(self);
}

static int decode(tw_filter *filter, tw_buf *plain)
{
    deflate_filter *self = (deflate_filter *)filter;
    tw_slice input = tw_buf_bytes(&filter->input);
    if (input.len == 0 && !filter->more)
        return 0;
    if (filter->ended)
        return -EBADMSG;
    char *room = self->inflater || wake_inflater(self) ? tw_buf_reserve(plain, STEP) : NULL;
    if (!room)
        return -ENOMEM;

    z_stream *z = self->inflater;
    z->next_in = (const Bytef *)input.data;
    z->avail_in = (uInt)input.len;
    z->next_out = (Bytef *)room;
    z->avail_out = STEP;
    int result = inflate(z, Z_SYNC_FLUSH);
    tw_buf_commit(plain, STEP - z->avail_out);
    tw_buf_consume(&filter->input, input.len - z->avail_in);

    filter->ended = result == Z_STREAM_END;
    filter->more = result == Z_OK && z->avail_out == 0;
    if (result < 0 && result != Z_BUF_ERROR)
        return result == Z_MEM_ERROR ? -ENOMEM : -EBADMSG;
    if (!filter->more && z->data_type == BETWEEN_BLOCKS)
        rest_inflater(self);
    return 0;
}

static int encode(tw_filter *filter, tw_slice plain)
{
    static z_stream z;
    static bool is_made;
    /* The fastest level, since this runs on the loop. */
    if (is_made ? deflateReset(&z)
                : deflateInit2(&z, Z_BEST_SPEED, Z_DEFLATED, RAW, MEMORY_LEVEL, Z_DEFAULT_STRATEGY))
        return -ENOMEM;
    is_made = true;
    z.next_in = (const Bytef *)plain.data;
    z.avail_in = (uInt)plain.len;
    do {
        z.next_out = (Bytef *)tw_buf_reserve(&filter->output, STEP);
        if (!z.next_out)
            return -ENOMEM;
        z.avail_out = STEP;
        deflate(&z, Z_SYNC_FLUSH);
        tw_buf_commit(&filter->output, STEP - z.avail_out);
    } while (z.avail_out == 0);
    return 0;
}

/* Every piece has been flushed, and peers expect no final block. */
static void finish(tw_filter *filter)
{
    (void)filter;
}

static void destroy(tw_filter *filter)
{
    deflate_filter *self = (deflate_filter *)filter;
    drop_inflater(self);
    free(self->history);
    free(self);
}

static const tw_filter_kind deflate_kind = {decode, encode, finish, destroy};

void tw_deflate_start(tw_stream *s)
{
    deflate_filter *self = calloc(1, sizeof *self);
    if (!self) {
        tw_buf_clear(&s->in);
        tw_stream_fail(s, -ENOMEM);
        return;
    }
    self->filter.kind = &deflate_kind;
    tw_stream_push_filter(s, &self->filter);
}

bool tw_deflate_is_on(const tw_stream *s)
{
    return s->filter && s->filter->kind == &deflate_kind;
}
