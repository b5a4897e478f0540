/* TLS as a stream filter. */
#ifndef TW_TLS_H
#define TW_TLS_H

#include "stream/filters/tls_context.h"
#include "stream/stream.h"

/* Begins the handshake; `host` is for clients. Failure, now or later, fails the stream. */
void tw_tls_start(tw_stream *stream, tw_tls_context *context, const char *host);

/* NULL unless the handshake is complete and the stream is still open. */
SSL *tw_tls_of(const tw_stream *stream);

#endif
