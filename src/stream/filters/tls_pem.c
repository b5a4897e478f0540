#include "stream/filters/tls_pem.h"

#include <limits.h>
#include <openssl/decoder.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/provider.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

tw_pem *tw_pem_new(const char *path, tw_slice text)
{
    size_t path_size = strlen(path) + 1;
    tw_pem *pem = text.len <= INT_MAX ? malloc(sizeof *pem + path_size + text.len) : NULL;
    if (!pem)
        return NULL;
    pem->references = 1;
    memcpy(pem->path, path, path_size);
    pem->text = (tw_slice){memcpy(pem->path + path_size, text.data, text.len), text.len};
    return pem;
}

tw_pem *tw_pem_retain(tw_pem *pem)
{
    pem->references++;
    return pem;
}

void tw_pem_release(tw_pem *pem)
{
    if (pem && --pem->references == 0)
        free(pem);
}

/* Without this OpenSSL would stop to ask at the terminal. */
static int refuse_passphrase(char *buffer, int size, int writing, void *data)
{
    (void)writing, (void)data;
    memset(buffer, 0, (size_t)size);
    return -1;
}

static BIO *open_pem(const tw_pem *pem)
{
    return BIO_new_mem_buf(pem->text.data, (int)pem->text.len);
}

STACK_OF(X509) * tw_pem_certificates(const tw_pem *pem)
{
    BIO *bio = open_pem(pem);
    STACK_OF(X509) *list = sk_X509_new_null();
    bool ok = bio && list;
    for (X509 *cert; ok && (cert = PEM_read_bio_X509_AUX(bio, NULL, refuse_passphrase, NULL));) {
        ok = sk_X509_push(list, cert) > 0;
        if (!ok)
            X509_free(cert);
    }
    BIO_free(bio);
    if (ok && sk_X509_num(list) > 0 &&
        ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE) {
        ERR_clear_error();
        return list;
    }
    sk_X509_pop_free(list, X509_free);
    return NULL;
}

EVP_PKEY *tw_pem_key(const tw_pem *pem)
{
    BIO *bio = open_pem(pem);
    EVP_PKEY *key = bio ? PEM_read_bio_PrivateKey(bio, NULL, refuse_passphrase, NULL) : NULL;
    BIO_free(bio);
    return key;
}

/* A library context with no algorithms (OSSL_PROVIDER-null(7)) leaves a key as bytes. */
static X509 *skim(BIO *bio)
{
    static OSSL_LIB_CTX *bare;
    if (!bare && (bare = OSSL_LIB_CTX_new()))
        OSSL_PROVIDER_load(bare, "null");
    X509 *cert = bio ? X509_new_ex(bare, NULL) : NULL;
    if (cert && PEM_read_bio_X509(bio, &cert, refuse_passphrase, NULL))
        return cert;
    X509_free(cert);
    return NULL;
}

X509 *tw_pem_skim(const tw_pem *pem)
{
    BIO *bio = open_pem(pem);
    X509 *cert = skim(bio);
    BIO_free(bio);
    return cert;
}

/*
 * OpenSSL's usual calls set up decoders for every key that they read, which takes far longer than
 * the decoding. These are set up once. Each is for the keys with one PEM label.
 */
typedef struct key_decoder {
    const char *label, *structure, *type;
    int selection;
    OSSL_DECODER_CTX *context;
    EVP_PKEY *key;
} key_decoder;

static key_decoder decoders[] = {
    {PEM_STRING_PUBLIC, "SubjectPublicKeyInfo", "EC", EVP_PKEY_PUBLIC_KEY, NULL, NULL},
    {PEM_STRING_PUBLIC, "SubjectPublicKeyInfo", "RSA", EVP_PKEY_PUBLIC_KEY, NULL, NULL},
    {PEM_STRING_PUBLIC, "SubjectPublicKeyInfo", "ED25519", EVP_PKEY_PUBLIC_KEY, NULL, NULL},
    {PEM_STRING_PKCS8INF, "PrivateKeyInfo", "EC", EVP_PKEY_KEYPAIR, NULL, NULL},
    {PEM_STRING_PKCS8INF, "PrivateKeyInfo", "RSA", EVP_PKEY_KEYPAIR, NULL, NULL},
    {PEM_STRING_PKCS8INF, "PrivateKeyInfo", "ED25519", EVP_PKEY_KEYPAIR, NULL, NULL},
    {PEM_STRING_ECPRIVATEKEY, "type-specific", "EC", EVP_PKEY_KEYPAIR, NULL, NULL},
    {PEM_STRING_RSA, "type-specific", "RSA", EVP_PKEY_KEYPAIR, NULL, NULL},
};

static EVP_PKEY *decode(const char *label, const unsigned char *der, size_t len)
{
    for (key_decoder *d = decoders; d < decoders + sizeof decoders / sizeof *d; d++) {
        if (strcmp(d->label, label) != 0)
            continue;
        if (!d->context)
            d->context = OSSL_DECODER_CTX_new_for_pkey(&d->key, "DER", d->structure, d->type,
                                                       d->selection, NULL, NULL);
        const unsigned char *at = der;
        size_t left = len;
        d->key = NULL;
        if (d->context && OSSL_DECODER_from_data(d->context, &at, &left))
            return d->key;
    }
    return NULL;
}

static EVP_PKEY *public_key_of(const X509 *cert)
{
    unsigned char *der = NULL;
    int len = i2d_X509_PUBKEY(X509_get_X509_PUBKEY(cert), &der);
    EVP_PKEY *key = len > 0 ? decode(PEM_STRING_PUBLIC, der, (size_t)len) : NULL;
    OPENSSL_free(der);
    return key;
}

static EVP_PKEY *private_key_of(const tw_pem *pem)
{
    BIO *bio = open_pem(pem);
    unsigned char *der = NULL;
    char *label = NULL;
    long len = 0;
    bool found = bio && PEM_bytes_read_bio(&der, &len, &label, PEM_STRING_EVP_PKEY, bio,
                                           refuse_passphrase, NULL);
    EVP_PKEY *key = found ? decode(label, der, (size_t)len) : NULL;
    OPENSSL_clear_free(der, (size_t)len);
    OPENSSL_free(label);
    BIO_free(bio);
    return key;
}

/* Digests what is left to read, but for a key, which a file may hold beside its certificates. */
static bool digest_chain(BIO *bio, unsigned char *digest)
{
    EVP_MD_CTX *sum = EVP_MD_CTX_new();
    bool ok = sum && EVP_DigestInit(sum, EVP_sha256());
    char *label, *header;
    unsigned char *der;
    for (long len; ok && PEM_read_bio(bio, &label, &header, &der, &len);) {
        if (!strstr(label, PEM_STRING_PKCS8INF))
            ok = EVP_DigestUpdate(sum, label, strlen(label)) &&
                 EVP_DigestUpdate(sum, header, strlen(header)) &&
                 EVP_DigestUpdate(sum, der, (size_t)len);
        OPENSSL_free(label);
        OPENSSL_free(header);
        OPENSSL_clear_free(der, (size_t)len);
    }
    ok = ok && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE &&
         EVP_DigestFinal(sum, digest, NULL);
    EVP_MD_CTX_free(sum);
    return ok;
}

bool tw_pem_classify(const tw_pem *cert, const tw_pem *key, const char *name, tw_pair_kind *kind)
{
    BIO *bio = open_pem(cert);
    X509 *leaf = skim(bio);
    EVP_PKEY *public = leaf ? public_key_of(leaf) : NULL;
    EVP_PKEY *private = public ? private_key_of(key) : NULL;
    /* The strength of a PSS signature is in its parameters, which a kind does not have. */
    bool ok = private && EVP_PKEY_eq(public, private) == 1 &&
              X509_check_host(leaf, name, 0, 0, NULL) == 1 && digest_chain(bio, kind->chain) &&
              X509_get_signature_nid(leaf) != NID_rsassaPss;
    if (ok) {
        kind->key_type = EVP_PKEY_get_base_id(public);
        kind->key_bits = EVP_PKEY_get_bits(public);
        kind->signature_type = X509_get_signature_nid(leaf);
        kind->self_issued = !X509_NAME_cmp(X509_get_subject_name(leaf), X509_get_issuer_name(leaf));
    }
    EVP_PKEY_free(private);
    EVP_PKEY_free(public);
    X509_free(leaf);
    BIO_free(bio);
    ERR_clear_error();
    return ok;
}
