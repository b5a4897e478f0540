/*
 * zlib needs 256 KiB to compress a stream and 40 KiB to inflate one, and an idle stream here holds
 * neither. All streams share one compressor. It is reset for each piece, so one stream's text
 * cannot affect the compressed size of another's. An inflater is freed whenever the peer pauses
 * between blocks, and only the recent text that later blocks may refer to is kept.
 */
#include "stream/filters/deflate.h"

#include "stream/step.h"
#include "support/compress.h"

#include <errno.h>
#include <stdlib.h>

enum { STEP = 16 * 1024 };

typedef struct deflate_filter {
    tw_filter filter;
    tw_coder *inflater;
    char *history; /* while there is no inflater */
    size_t history_len;
} deflate_filter;

static bool wake_inflater(deflate_filter *self)
{
    self->inflater = tw_raw_inflater_new();
    tw_slice history = {self->history, self->history_len};
    if (!self->inflater || (self->history && !tw_inflater_set_history(self->inflater, history)))
        return false;
    free(self->history);
    self->history = NULL;
    return true;
}

static void rest_inflater(deflate_filter *self)
{
    self->history = malloc(tw_inflater_get_history(self->inflater, NULL) + 1);
    if (!self->history)
        return;
    self->history_len = tw_inflater_get_history(self->inflater, self->history);
    tw_coder_free(self->inflater);
    self->inflater = NULL;
}

static int step_into(tw_coder *coder, tw_slice *in, tw_buf *out)
{
    size_t size = STEP;
    char *room = tw_buf_reserve(out, size);
    if (!room)
        return -ENOMEM;
    int result = tw_coder_step(coder, TW_FLUSH, in, room, &size);
    tw_buf_commit(out, size);
    return result;
}

/* One call inflates one step, however little input that takes. */
static int decode(tw_filter *filter, tw_buf *plain)
{
    deflate_filter *self = (deflate_filter *)filter;
    tw_slice input = tw_buf_bytes(&filter->input);
    if (input.len == 0 && !filter->more)
        return 0;
    if (filter->ended)
        return -EBADMSG;
    if (!self->inflater && !wake_inflater(self))
        return -ENOMEM;

    int result = step_into(self->inflater, &input, plain);
    tw_buf_consume(&filter->input, tw_buf_len(&filter->input) - input.len);
    filter->ended = result == TW_DATA_ENDED;
    filter->more = result == TW_WANTS_ROOM;
    if (result == TW_WANTS_INPUT && tw_inflater_is_at_rest(self->inflater))
        rest_inflater(self);
    return result < 0 ? result : 0;
}

static int encode(tw_filter *filter, tw_slice plain)
{
    tw_coder *compressor = tw_shared_compressor(TW_LARGEST_WINDOW);
    int result = compressor ? TW_WANTS_ROOM : -ENOMEM;
    while (result == TW_WANTS_ROOM)
        result = step_into(compressor, &plain, &filter->output);
    return result < 0 ? result : 0;
}

/* Every piece has been flushed, and peers expect no final block. */
static void finish(tw_filter *filter)
{
    (void)filter;
}

static void destroy(tw_filter *filter)
{
    deflate_filter *self = (deflate_filter *)filter;
    tw_coder_free(self->inflater);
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
