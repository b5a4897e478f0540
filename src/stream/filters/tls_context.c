#include "stream/filters/tls_context.h"

#include "stream/filters/tls_tickets.h"

#include <limits.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* For TLS 1.2: forward secrecy and AEAD only. All of TLS 1.3's default suites are that. */
#define CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

enum { SAVED_SESSIONS = 64, MAX_HOST = 256 };

typedef struct named_host {
    struct named_host *next;
    SSL_CTX *identity; /* only holds the certificate, chain and key */
    char name[];
} named_host;

typedef struct saved_session {
    char *peer; /* "host port" */
    SSL_SESSION *session;
} saved_session;

struct tw_tls_context {
    SSL_CTX *ssl;
    size_t references;
    bool server;
    unsigned char session_id[SHA256_DIGEST_LENGTH];
    named_host *hosts;
    saved_session saved[SAVED_SESSIONS];
    size_t alpn_len;
    unsigned char alpn[];
};

static int peer_index = -1; /* under which a client's SSL keeps its "host port" */

static tw_tls_context *context_of(const SSL *ssl)
{
    return SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
}

static const char *reason_for(unsigned long error)
{
    if (ERR_GET_LIB(error) == ERR_LIB_X509 && ERR_GET_REASON(error) == X509_R_KEY_VALUES_MISMATCH)
        return "it does not match the certificate";
    /* The file was readable, but OpenSSL refused it, as it does a small key or a weak signature. */
    if (ERR_GET_LIB(error) == ERR_LIB_SSL && ERR_reason_error_string(error))
        return ERR_reason_error_string(error);
    return "it is not an unencrypted PEM file of that kind";
}

static bool explain(char *message, const char *what, const char *path)
{
    snprintf(message, TW_TLS_MESSAGE, "cannot use the %s %s: %s", what, path,
             reason_for(ERR_peek_error()));
    ERR_clear_error();
    return false;
}

/* Without this OpenSSL would stop to ask at the terminal. */
static int refuse_passphrase(char *buffer, int size, int writing, void *data)
{
    (void)writing, (void)data;
    memset(buffer, 0, (size_t)size);
    return -1;
}

static BIO *open_pem(tw_pem pem)
{
    return pem.text.len <= INT_MAX ? BIO_new_mem_buf(pem.text.data, (int)pem.text.len) : NULL;
}

/* Gives `use` each certificate in turn. False if there is none, or one is bad. */
static bool read_certificates(SSL_CTX *ssl, tw_pem pem, bool (*use)(SSL_CTX *, X509 *, int index))
{
    BIO *bio = open_pem(pem);
    bool ok = bio != NULL;
    int count = 0;
    for (X509 *cert; ok && (cert = PEM_read_bio_X509_AUX(bio, NULL, refuse_passphrase, NULL));) {
        ok = use(ssl, cert, count++);
        X509_free(cert);
    }
    BIO_free(bio);
    if (!ok || count == 0 || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return false;
    ERR_clear_error();
    return true;
}

static bool use_in_chain(SSL_CTX *ssl, X509 *cert, int index)
{
    return index == 0 ? SSL_CTX_use_certificate(ssl, cert) : SSL_CTX_add1_chain_cert(ssl, cert);
}

static bool use_as_authority(SSL_CTX *ssl, X509 *cert, int index)
{
    (void)index;
    const tw_tls_context *context = SSL_CTX_get_app_data(ssl);
    return X509_STORE_add_cert(SSL_CTX_get_cert_store(ssl), cert) &&
           (!context->server || SSL_CTX_add_client_CA(ssl, cert));
}

static bool read_key(SSL_CTX *ssl, tw_pem pem)
{
    BIO *bio = open_pem(pem);
    EVP_PKEY *key = bio ? PEM_read_bio_PrivateKey(bio, NULL, refuse_passphrase, NULL) : NULL;
    bool ok = key && SSL_CTX_use_PrivateKey(ssl, key);
    EVP_PKEY_free(key);
    BIO_free(bio);
    return ok;
}

static bool load_identity(SSL_CTX *ssl, tw_pem cert, tw_pem key, char *message)
{
    if (!read_certificates(ssl, cert, use_in_chain))
        return explain(message, "certificate", cert.path);
    if (!read_key(ssl, key))
        return explain(message, "key", key.path);
    if (!SSL_CTX_check_private_key(ssl)) { /* a key of another type was loaded without complaint */
        ERR_clear_error();
        ERR_raise(ERR_LIB_X509, X509_R_KEY_VALUES_MISMATCH);
        return explain(message, "key", key.path);
    }
    return true;
}

static bool load_trust(SSL_CTX *ssl, const tw_tls_options *options, char *message)
{
    if (options->verify == TW_VERIFY_NONE)
        return true;
    int strictness = options->verify == TW_VERIFY_REQUIRED ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0;
    SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER | strictness, NULL);
    /* Otherwise OpenSSL trusts only roots, and so everything that a root has signed or nothing. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(ssl), X509_V_FLAG_PARTIAL_CHAIN);
    if (!options->ca.path)
        return SSL_CTX_set_default_verify_paths(ssl) || explain(message, "CAs of", "this system");
    return read_certificates(ssl, options->ca, use_as_authority) ||
           explain(message, "CA file", options->ca.path);
}

/*
 * OpenSSL resumes a session only under the session id context that it was made under. Listeners
 * share ticket keys, so the id must differ between those that have different certificates or admit
 * different clients. The order in which the parts are added does not matter.
 */
static bool add_to_session_id(tw_tls_context *context, const char *role, tw_slice text)
{
    unsigned char digest[sizeof context->session_id];
    if (!HMAC(EVP_sha256(), role, (int)strlen(role), (const unsigned char *)text.data, text.len,
              digest, NULL))
        return false;
    for (size_t i = 0; i < sizeof digest; i++)
        context->session_id[i] ^= digest[i];
    return SSL_CTX_set_session_id_context(context->ssl, context->session_id, sizeof digest);
}

static const named_host *find_host(const named_host *host, const char *name)
{
    const char *parent = strchr(name, '.');
    const named_host *wildcard = NULL;
    for (; host; host = host->next) {
        if (strcasecmp(host->name, name) == 0)
            return host;
        if (parent && host->name[0] == '*' && strcasecmp(host->name + 1, parent) == 0)
            wildcard = host;
    }
    return wildcard;
}

/*
 * Picks the certificate by the server name (SNI). Nothing else changes, so a client cannot avoid
 * the listener's verification by its choice of name.
 */
static int choose_certificate(SSL *ssl, int *alert, void *data)
{
    const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    const named_host *host = name ? find_host(((tw_tls_context *)data)->hosts, name) : NULL;
    if (!host)
        return SSL_TLSEXT_ERR_OK;
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(host->identity, &chain);
    SSL_certs_clear(ssl);
    if (SSL_use_cert_and_key(ssl, SSL_CTX_get0_certificate(host->identity),
                             SSL_CTX_get0_privatekey(host->identity), chain, 1))
        return SSL_TLSEXT_ERR_OK;
    *alert = SSL_AD_INTERNAL_ERROR;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* RFC 7301 section 3.2: with nothing in common, the handshake fails. */
static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_len,
                           const unsigned char *offered, unsigned offered_len, void *data)
{
    (void)ssl;
    const tw_tls_context *context = data;
    int outcome = SSL_select_next_proto((unsigned char **)chosen, chosen_len, context->alpn,
                                        (unsigned)context->alpn_len, offered, offered_len);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* Resumption is by ticket alone, so a server keeps nothing per past client. */
static bool configure_server(tw_tls_context *context, const tw_tls_options *options)
{
    static const char *const rules[] = {" none", " optional", " required"};
    SSL_CTX *ssl = context->ssl;
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(ssl, 1);
    tw_tickets_attach(ssl);
    SSL_CTX_set_tlsext_servername_callback(ssl, choose_certificate);
    SSL_CTX_set_tlsext_servername_arg(ssl, context);
    if (context->alpn_len)
        SSL_CTX_set_alpn_select_cb(ssl, choose_protocol, context);
    return add_to_session_id(context, "", options->cert.text) &&
           add_to_session_id(context, rules[options->verify], options->ca.text);
}

static saved_session *slot_for(tw_tls_context *context, const char *peer)
{
    return &context->saved[OPENSSL_LH_strhash(peer) % SAVED_SESSIONS];
}

static int save_session(SSL *ssl, SSL_SESSION *session)
{
    const char *peer = SSL_get_ex_data(ssl, peer_index);
    saved_session *slot = slot_for(context_of(ssl), peer);
    free(slot->peer);
    SSL_SESSION_free(slot->session);
    /*
     * It is copied, because OpenSSL makes the original unusable if this connection ends abruptly.
     */
    *slot = (saved_session){strdup(peer), SSL_SESSION_dup(session)};
    return 0;
}

static void free_peer(void *ssl, void *peer, CRYPTO_EX_DATA *data, int index, long n, void *arg)
{
    (void)ssl, (void)data, (void)index, (void)n, (void)arg;
    free(peer);
}

static bool configure_client(tw_tls_context *context)
{
    SSL_CTX *ssl = context->ssl;
    if (peer_index < 0)
        peer_index = SSL_get_ex_new_index(0, NULL, NULL, NULL, free_peer);
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(ssl, save_session);
    return peer_index >= 0 && /* unlike its neighbours, this one returns 0 for success */
           SSL_CTX_set_alpn_protos(ssl, context->alpn, (unsigned)context->alpn_len) == 0;
}

/* The system's openssl.cnf may already ask for more. */
static bool refuse_old_versions(SSL_CTX *ssl)
{
    return SSL_CTX_get_min_proto_version(ssl) >= TLS1_2_VERSION ||
           SSL_CTX_set_min_proto_version(ssl, TLS1_2_VERSION);
}

tw_tls_context *tw_tls_context_new(const tw_tls_options *options, char message[TW_TLS_MESSAGE])
{
    ERR_clear_error();
    snprintf(message, TW_TLS_MESSAGE, "not enough memory");
    tw_tls_context *context = calloc(1, sizeof *context + options->alpn.len);
    if (!context)
        return NULL;
    context->references = 1;
    context->server = options->server;
    context->alpn_len = options->alpn.len;
    memcpy(context->alpn, options->alpn.data, options->alpn.len);

    SSL_CTX *ssl = SSL_CTX_new(options->server ? TLS_server_method() : TLS_client_method());
    context->ssl = ssl;
    if (!ssl || !refuse_old_versions(ssl) || !SSL_CTX_set_cipher_list(ssl, CIPHERS) ||
        !SSL_CTX_set_app_data(ssl, context) ||
        (options->cert.path && !load_identity(ssl, options->cert, options->key, message)) ||
        !load_trust(ssl, options, message) ||
        !(options->server ? configure_server(context, options) : configure_client(context))) {
        tw_tls_context_release(context);
        return NULL;
    }
    SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    return context;
}

void tw_tls_context_retain(tw_tls_context *context)
{
    context->references++;
}

void tw_tls_context_release(tw_tls_context *context)
{
    if (!context || --context->references > 0)
        return;
    while (context->hosts) {
        named_host *host = context->hosts;
        context->hosts = host->next;
        SSL_CTX_free(host->identity);
        free(host);
    }
    for (size_t i = 0; i < SAVED_SESSIONS; i++) {
        free(context->saved[i].peer);
        SSL_SESSION_free(context->saved[i].session);
    }
    SSL_CTX_free(context->ssl);
    free(context);
}

/*
 * Checks that a certificate covers the name that it is given for, since clients would refuse it
 * otherwise. A name such as "*.example.org" needs that same wildcard.
 */
static bool check_covers(SSL_CTX *identity, const char *name, const char *path, char *message)
{
    if (X509_check_host(SSL_CTX_get0_certificate(identity), name, 0, 0, NULL) == 1)
        return true;
    snprintf(message, TW_TLS_MESSAGE, "the certificate %s does not cover %s, its name in tls.hosts",
             path, name);
    return false;
}

bool tw_tls_context_add_host(tw_tls_context *context, const char *name, tw_pem cert, tw_pem key,
                             char message[TW_TLS_MESSAGE])
{
    ERR_clear_error();
    snprintf(message, TW_TLS_MESSAGE, "not enough memory");
    size_t size = strlen(name) + 1;
    named_host *host = malloc(sizeof *host + size);
    SSL_CTX *identity = SSL_CTX_new(TLS_server_method());
    if (!host || !identity || !load_identity(identity, cert, key, message) ||
        !check_covers(identity, name, cert.path, message) ||
        !add_to_session_id(context, name, cert.text)) {
        SSL_CTX_free(identity);
        free(host);
        return false;
    }
    host->next = context->hosts;
    host->identity = identity;
    memcpy(host->name, name, size);
    context->hosts = host;
    return true;
}

static bool expect_host(tw_tls_context *context, SSL *ssl, const char *host, unsigned port)
{
    char text[MAX_HOST + sizeof " 65535"];
    snprintf(text, sizeof text, "%s %u", host, port);
    char *peer = strdup(text);
    if (!peer || !SSL_set_ex_data(ssl, peer_index, peer)) {
        free(peer);
        return false;
    }
    const saved_session *slot = slot_for(context, peer);
    if (slot->peer && slot->session && strcmp(slot->peer, peer) == 0) {
        SSL_SESSION *copy = SSL_SESSION_dup(slot->session);
        SSL_set_session(ssl, copy);
        SSL_SESSION_free(copy);
    }
    /* RFC 6066 section 3: an address is verified, but never sent as a name. */
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host))
        return true;
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set_tlsext_host_name(ssl, host) && SSL_set1_host(ssl, host);
}

/*
 * From OpenSSL 3.2, setting the role allocates. A failure shows only in the error queue, and using
 * the connection after one would crash.
 */
static bool take_role(SSL *ssl, bool server)
{
    ERR_clear_error();
    if (server)
        SSL_set_accept_state(ssl);
    else
        SSL_set_connect_state(ssl);
    return ERR_peek_error() == 0;
}

SSL *tw_tls_context_open(tw_tls_context *context, const char *host, unsigned port)
{
    SSL *ssl = SSL_new(context->ssl);
    if (ssl && (context->server || (host && host[0] && expect_host(context, ssl, host, port))) &&
        take_role(ssl, context->server))
        return ssl;
    SSL_free(ssl);
    ERR_clear_error();
    return NULL;
}
