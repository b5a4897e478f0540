/* PEM files that have been read, and the certificates and keys in them. */
#ifndef TW_TLS_PEM_H
#define TW_TLS_PEM_H

#include "support/slice.h"

#include <openssl/sha.h>
#include <openssl/x509.h>
#include <stdbool.h>

enum { TW_TLS_MESSAGE = 1024 };

/* A file's text. Contexts share it, so it is counted. The path is for messages. */
typedef struct tw_pem {
    size_t references;
    tw_slice text;
    char path[];
} tw_pem;

/* Copies both. The caller holds one reference. NULL without memory, or past 2 GiB. */
tw_pem *tw_pem_new(const char *path, tw_slice text);
tw_pem *tw_pem_retain(tw_pem *pem);
void tw_pem_release(tw_pem *pem);

/* All of the certificates, for the caller to free. NULL if there is none, or one is bad. */
STACK_OF(X509) * tw_pem_certificates(const tw_pem *pem);

/* The key, for the caller to free, or NULL. */
EVP_PKEY *tw_pem_key(const tw_pem *pem);

/*
 * The first certificate, without its public key decoded, which is most of the work. It is
 * good for reading names and dates, not for TLS.
 */
X509 *tw_pem_skim(const tw_pem *pem);

/*
 * Pairs are of one kind if they have the same chain, type and size of key, and type of signature.
 * A security policy that accepts one pair accepts all of its kind.
 */
typedef struct tw_pair_kind {
    unsigned char chain[SHA256_DIGEST_LENGTH];
    int key_type, key_bits, signature_type, self_issued;
} tw_pair_kind;

/*
 * Finds the kind of a pair whose certificate covers `name` and matches the key, many times faster
 * than loading it. False for any other pair, and for one in a form that only loading can judge.
 */
bool tw_pem_classify(const tw_pem *cert, const tw_pem *key, const char *name, tw_pair_kind *kind);

#endif
