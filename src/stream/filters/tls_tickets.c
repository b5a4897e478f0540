#include "stream/filters/tls_tickets.h"

#include <openssl/core_names.h>
#include <openssl/rand.h>
#include <stdbool.h>
#include <string.h>

/* As SSL_CTX_set_tlsext_ticket_key_evp_cb(3) has them. */
enum { FAILED = -1, UNKNOWN_KEY = 0, READY = 1, RENEW = 2 };

static tw_ticket_key keys[TW_TICKET_KEYS];
static size_t key_count;

void tw_tickets_use(const tw_ticket_key *replacements, size_t count)
{
    OPENSSL_cleanse(keys, sizeof keys);
    memcpy(keys, replacements, count * sizeof *keys);
    key_count = count;
}

static tw_ticket_key *find(const unsigned char *name)
{
    for (size_t i = 0; i < key_count; i++)
        if (memcmp(keys[i].name, name, sizeof keys[i].name) == 0)
            return &keys[i];
    return NULL;
}

static int choose_key(SSL *ssl, unsigned char *name, unsigned char *iv, EVP_CIPHER_CTX *cipher,
                      EVP_MAC_CTX *mac, int sealing)
{
    const EVP_CIPHER *aes = EVP_aes_256_cbc();
    tw_ticket_key *key = sealing ? &keys[0] : find(name);
    if (!key)
        return UNKNOWN_KEY;
    if (sealing) {
        memcpy(name, key->name, sizeof key->name);
        if (RAND_bytes(iv, EVP_CIPHER_get_iv_length(aes)) != 1)
            return FAILED;
    }
    OSSL_PARAM settings[] = {
        OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_KEY, key->mac, sizeof key->mac),
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char[]){"SHA256"}, 0),
        OSSL_PARAM_construct_end(),
    };
    if (!EVP_MAC_CTX_set_params(mac, settings) ||
        !EVP_CipherInit_ex(cipher, aes, NULL, key->cipher, iv, sealing))
        return FAILED;
    /* A TLS 1.3 client uses a ticket once (RFC 8446 appendix C.4), so it needs another. */
    bool renews = !sealing && (key != &keys[0] || SSL_version(ssl) >= TLS1_3_VERSION);
    return renews ? RENEW : READY;
}

/*
 * A session with a client certificate gets no new ticket when it is resumed. Otherwise the client
 * could resume for ever, and its certificate would never be checked again (RFC 8446 section 4.6.1).
 */
static SSL_TICKET_RETURN judge_ticket(SSL *ssl, SSL_SESSION *session, const unsigned char *name,
                                      size_t name_len, SSL_TICKET_STATUS status, void *data)
{
    (void)ssl, (void)name, (void)name_len, (void)data;
    if (status != SSL_TICKET_SUCCESS && status != SSL_TICKET_SUCCESS_RENEW)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    bool renews = status == SSL_TICKET_SUCCESS_RENEW && !SSL_SESSION_get0_peer(session);
    return renews ? SSL_TICKET_RETURN_USE_RENEW : SSL_TICKET_RETURN_USE;
}

void tw_tickets_attach(SSL_CTX *context)
{
    SSL_CTX_set_session_ticket_cb(context, NULL, judge_ticket, NULL);
    if (key_count > 0)
        SSL_CTX_set_tlsext_ticket_key_evp_cb(context, choose_key);
}
