#define ZLIB_CONST
#include "support/compress.h"

#include <errno.h>
#include <libdeflate.h>
#include <stdlib.h>
#include <zlib.h>

/* zlib takes a format and a window as one number. */
enum { RAW = -MAX_WBITS, GZIP = MAX_WBITS + 16 };

enum { MEMORY_LEVEL = 8 };

struct tw_coder {
    z_stream z;
    bool inflates;
};

/* Returns the coder if zlib could set it up, and otherwise frees it. */
static tw_coder *if_made(tw_coder *coder, int result)
{
    if (result == Z_OK)
        return coder;
    free(coder);
    return NULL;
}

static tw_coder *new_compressor(int level, int format)
{
    tw_coder *coder = calloc(1, sizeof *coder);
    if (!coder)
        return NULL;
    return if_made(coder, deflateInit2(&coder->z, level, Z_DEFLATED, format, MEMORY_LEVEL,
                                       Z_DEFAULT_STRATEGY));
}

static tw_coder *new_inflater(int format)
{
    tw_coder *coder = calloc(1, sizeof *coder);
    if (!coder)
        return NULL;
    coder->inflates = true;
    return if_made(coder, inflateInit2(&coder->z, format));
}

tw_coder *tw_gzip_compressor_new(int level)
{
    return new_compressor(level, GZIP);
}

tw_coder *tw_gzip_inflater_new(void)
{
    return new_inflater(GZIP);
}

tw_coder *tw_raw_inflater_new(void)
{
    return new_inflater(RAW);
}

void tw_coder_free(tw_coder *coder)
{
    if (coder)
        (coder->inflates ? inflateEnd : deflateEnd)(&coder->z);
    free(coder);
}

void tw_coder_reset(tw_coder *coder)
{
    (coder->inflates ? inflateReset : deflateReset)(&coder->z);
}

tw_coder *tw_shared_compressor(int window)
{
    static tw_coder *compressors[TW_LARGEST_WINDOW + 1];
    if (compressors[window])
        tw_coder_reset(compressors[window]);
    else
        compressors[window] = new_compressor(Z_BEST_SPEED, -window);
    return compressors[window];
}

int tw_coder_step(tw_coder *coder, tw_flush flush, tw_slice *in, char *room, size_t *size)
{
    static const int modes[] = {
        [TW_HOLD_BACK] = Z_NO_FLUSH, [TW_FLUSH] = Z_SYNC_FLUSH, [TW_FINISH] = Z_FINISH};
    z_stream *z = &coder->z;
    z->next_in = (const Bytef *)in->data;
    z->avail_in = (uInt)in->len;
    z->next_out = (Bytef *)room;
    z->avail_out = (uInt)*size;
    int result = coder->inflates ? inflate(z, Z_SYNC_FLUSH) : deflate(z, modes[flush]);
    *in = tw_slice_from(*in, in->len - z->avail_in);
    *size -= z->avail_out;

    if (result == Z_STREAM_END)
        return TW_DATA_ENDED;
    if (result == Z_OK || result == Z_BUF_ERROR) /* the latter only says that nothing was done */
        return z->avail_out == 0 ? TW_WANTS_ROOM : TW_WANTS_INPUT;
    return result == Z_MEM_ERROR ? -ENOMEM : -EBADMSG;
}

bool tw_coder_is_fresh(const tw_coder *coder)
{
    return coder->z.total_in == 0;
}

bool tw_inflater_is_at_rest(const tw_coder *inflater)
{
    enum { BETWEEN_BLOCKS = 128 }; /* with no bits of the last byte left over; see inflate() */
    return inflater->z.data_type == BETWEEN_BLOCKS;
}

size_t tw_inflater_get_history(tw_coder *inflater, char *history)
{
    uInt len = 0;
    inflateGetDictionary(&inflater->z, (Bytef *)history, &len);
    return len;
}

bool tw_inflater_set_history(tw_coder *inflater, tw_slice text)
{
    enum { WINDOW = 1 << TW_LARGEST_WINDOW };
    text = tw_slice_from(text, text.len > WINDOW ? text.len - WINDOW : 0);
    return inflateSetDictionary(&inflater->z, (const Bytef *)text.data, (uInt)text.len) == Z_OK;
}

size_t tw_gzip_bound(size_t len)
{
    return libdeflate_gzip_compress_bound(NULL, len);
}

size_t tw_gzip_whole(tw_slice text, char *room)
{
    enum { LEVEL = 1 }; /* the next takes nearly twice as long, to save about 4% more */
    static struct libdeflate_compressor *compressor;
    if (!compressor && !(compressor = libdeflate_alloc_compressor(LEVEL)))
        return 0;
    return libdeflate_gzip_compress(compressor, text.data, text.len, room, tw_gzip_bound(text.len));
}
