/* Raw DEFLATE (RFC 1951) in both directions of a stream, as NNTP and IMAP's COMPRESS have it. */
#ifndef TW_DEFLATE_H
#define TW_DEFLATE_H

#include "stream/stream.h"

/* The output queue must be flushed. A failure, or corrupt input later, fails the stream. */
void tw_deflate_start(tw_stream *stream);

bool tw_deflate_is_on(const tw_stream *stream);

#endif
