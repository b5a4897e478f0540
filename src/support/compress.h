/* DEFLATE (RFC 1951) and gzip (RFC 1952). This is the one wrapper of zlib and libdeflate. */
#ifndef TW_COMPRESS_H
#define TW_COMPRESS_H

#include "support/slice.h"

#include <stdbool.h>

/* A compressor or an inflater, which is fed in pieces. Any thread may have its own. */
typedef struct tw_coder tw_coder;

/* A window is given as the logarithm of its size. */
enum { TW_SMALLEST_WINDOW = 9, TW_LARGEST_WINDOW = 15 };

/* What a compressor does once it has taken its input. An inflater always gives all that it can. */
typedef enum tw_flush { TW_HOLD_BACK, TW_FLUSH, TW_FINISH } tw_flush;

/* How a step ends, unless it fails with -ENOMEM, or with -EBADMSG for damaged input. */
enum {
    TW_WANTS_INPUT,
    TW_WANTS_ROOM,
    TW_DATA_ENDED, /* the coder takes no more until it is reset */
};

/* These return NULL when out of memory. A compressor takes 256 KiB, and an inflater 40. */
tw_coder *tw_gzip_compressor_new(int level);
tw_coder *tw_gzip_inflater_new(void);
tw_coder *tw_raw_inflater_new(void);
void tw_coder_free(tw_coder *coder);

/* The loop's one raw compressor for a window, with all that it saw before forgotten. It works at
 * the fastest level. Returns NULL when out of memory. */
tw_coder *tw_shared_compressor(int window);

/* Takes from the front of `in`, which is under 4 GiB, and writes up to `*size` bytes to `room`.
 * Sets `*size` to the number written. */
int tw_coder_step(tw_coder *coder, tw_flush flush, tw_slice *in, char *room, size_t *size);

void tw_coder_reset(tw_coder *coder);

/* Whether it has taken no input since it was made or reset. */
bool tw_coder_is_fresh(const tw_coder *coder);

/* Whether a raw inflater is between two blocks, where its history is all the state that it has. */
bool tw_inflater_is_at_rest(const tw_coder *inflater);

/* Returns the length of the text that later blocks may refer to, and copies it unless to NULL. */
size_t tw_inflater_get_history(tw_coder *inflater, char *history);

/* Tells a fresh raw inflater what text came before. Returns false when out of memory. */
bool tw_inflater_set_history(tw_coder *inflater, tw_slice text);

/* The room that tw_gzip_whole needs for a text of this length. */
size_t tw_gzip_bound(size_t len);

/* Compresses a text in one step, several times as fast as a coder does. Only for the loop's
 * thread. Returns the length written, or 0 when out of memory. */
size_t tw_gzip_whole(tw_slice text, char *room);

#endif
