/* Certificates, trusted issuers and TLS settings, shared by the connections that use them. */
#ifndef TW_TLS_CONTEXT_H
#define TW_TLS_CONTEXT_H

#include "stream/filters/tls_pem.h"

#include <openssl/ssl.h>
#include <stdbool.h>

typedef struct tw_tls_context tw_tls_context;

typedef struct tw_tls_options {
    bool server;
    const tw_pem *cert, *key; /* without them, a server can serve only its named hosts */
    const tw_pem *ca;         /* without it, the system's store */
    int min_version;          /* such as TLS1_2_VERSION */
    enum { TW_VERIFY_NONE, TW_VERIFY_OPTIONAL, TW_VERIFY_REQUIRED } verify;
    tw_slice alpn; /* length-prefixed names, best first */
} tw_tls_options;

/* Returns NULL and says why in `message`. The caller holds one reference. */
tw_tls_context *tw_tls_context_new(const tw_tls_options *options, char message[TW_TLS_MESSAGE]);
void tw_tls_context_retain(tw_tls_context *context);
void tw_tls_context_release(tw_tls_context *context);

/*
 * Adds the certificate for clients that ask for `name`, which may be "*.example.org". The pair is
 * checked now, and kept as text until the first of them comes.
 */
bool tw_tls_context_add_host(tw_tls_context *context, const char *name, tw_pem *cert, tw_pem *key,
                             char message[TW_TLS_MESSAGE]);

/* A connection's state, or NULL. A client expects `host`, and resumes with it on `port`. */
SSL *tw_tls_context_open(tw_tls_context *context, const char *host, unsigned port);

#endif
