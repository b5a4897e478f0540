/* Certificates, trusted issuers and TLS settings, shared by the connections that use them. */
#ifndef TW_TLS_CONTEXT_H
#define TW_TLS_CONTEXT_H

#include "stream/buf.h"

#include <openssl/ssl.h>
#include <stdbool.h>

typedef struct tw_tls_context tw_tls_context;

/* A PEM file that has been read. The path is for messages, and NULL if there is no such file. */
typedef struct tw_pem {
    const char *path;
    tw_slice text;
} tw_pem;

typedef struct tw_tls_options {
    bool server;
    tw_pem cert, key; /* a client may have neither */
    tw_pem ca;        /* without it, the system's store */
    enum { TW_VERIFY_NONE, TW_VERIFY_OPTIONAL, TW_VERIFY_REQUIRED } verify;
    tw_slice alpn; /* length-prefixed names, best first */
} tw_tls_options;

enum { TW_TLS_MESSAGE = 1024 };

/* Returns NULL and says why in `message`. The caller holds one reference. */
tw_tls_context *tw_tls_context_new(const tw_tls_options *options, char message[TW_TLS_MESSAGE]);
void tw_tls_context_retain(tw_tls_context *context);
void tw_tls_context_release(tw_tls_context *context);

/* Adds the certificate for clients that ask for `name`, which may be "*.example.org". */
bool tw_tls_context_add_host(tw_tls_context *context, const char *name, tw_pem cert, tw_pem key,
                             char message[TW_TLS_MESSAGE]);

/* A connection's state, or NULL. A client expects `host`, and resumes with it on `port`. */
SSL *tw_tls_context_open(tw_tls_context *context, const char *host, unsigned port);

#endif
