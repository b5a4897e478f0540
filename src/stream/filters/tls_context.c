#include "stream/filters/tls_context.h"

#include "stream/filters/tls_tickets.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/x509v3.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* For TLS 1.2: forward secrecy and AEAD only. All of TLS 1.3's default suites are that. */
#define CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

enum { SAVED_SESSIONS = 64, MAX_HOST = 256, KNOWN_KINDS = 64 };

typedef struct identity {
    X509 *cert;
    STACK_OF(X509) * chain;
    EVP_PKEY *key;
} identity;

typedef struct named_host {
    const char *name; /* first, so that a host and the address of a name compare alike */
    tw_pem *cert, *key;
    identity loaded; /* empty until a client asks for the name */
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
    void *hosts;                        /* a tree of tsearch(3) */
    tw_pair_kind accepted[KNOWN_KINDS]; /* the latest kinds of which a pair has been loaded */
    size_t accepted_count;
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

static void clear_identity(identity *id)
{
    X509_free(id->cert);
    sk_X509_pop_free(id->chain, X509_free);
    EVP_PKEY_free(id->key);
    *id = (identity){0};
}

/* The caller clears `id`, whether this succeeds or not. */
static bool read_identity(identity *id, const tw_pem *cert, const tw_pem *key, char *message)
{
    id->chain = tw_pem_certificates(cert);
    id->cert = id->chain ? sk_X509_shift(id->chain) : NULL;
    if (!id->cert || !X509_get0_pubkey(id->cert))
        return explain(message, "certificate", cert->path);
    id->key = tw_pem_key(key);
    if (!id->key)
        return explain(message, "key", key->path);
    if (X509_check_private_key(id->cert, id->key))
        return true;
    ERR_clear_error(); /* a key of another type has an error of its own */
    ERR_raise(ERR_LIB_X509, X509_R_KEY_VALUES_MISMATCH);
    return explain(message, "key", key->path);
}

static bool load_identity(SSL_CTX *ssl, const tw_pem *cert, const tw_pem *key, char *message)
{
    identity id = {0};
    bool ok = read_identity(&id, cert, key, message) &&
              (SSL_CTX_use_cert_and_key(ssl, id.cert, id.key, id.chain, 1) ||
               explain(message, "certificate", cert->path));
    clear_identity(&id);
    return ok;
}

/* Makes the host's certificate the only one of this connection. */
static bool present(SSL *ssl, named_host *host, char *message)
{
    identity *id = &host->loaded;
    if (!id->key && !read_identity(id, host->cert, host->key, message)) {
        clear_identity(id);
        return false;
    }
    SSL_certs_clear(ssl);
    return SSL_use_cert_and_key(ssl, id->cert, id->key, id->chain, 1) ||
           explain(message, "certificate", host->cert->path);
}

static bool load_authorities(SSL_CTX *ssl, const tw_pem *pem, bool server)
{
    STACK_OF(X509) *list = tw_pem_certificates(pem);
    bool ok = list != NULL;
    for (int i = 0; ok && i < sk_X509_num(list); i++)
        ok = X509_STORE_add_cert(SSL_CTX_get_cert_store(ssl), sk_X509_value(list, i)) &&
             (!server || SSL_CTX_add_client_CA(ssl, sk_X509_value(list, i)));
    sk_X509_pop_free(list, X509_free);
    return ok;
}

static bool load_trust(SSL_CTX *ssl, const tw_tls_options *options, char *message)
{
    if (options->verify == TW_VERIFY_NONE)
        return true;
    int strictness = options->verify == TW_VERIFY_REQUIRED ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0;
    SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER | strictness, NULL);
    /* Otherwise OpenSSL trusts only roots, and so everything that a root has signed or nothing. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(ssl), X509_V_FLAG_PARTIAL_CHAIN);
    if (!options->ca)
        return SSL_CTX_set_default_verify_paths(ssl) || explain(message, "CAs of", "this system");
    return load_authorities(ssl, options->ca, options->server) ||
           explain(message, "CA file", options->ca->path);
}

/*
 * OpenSSL resumes a session only under the session id context that it was made under. Listeners
 * share ticket keys, so the id must differ between those that have different certificates or admit
 * different clients. The order in which the parts are added does not matter.
 */
static bool add_to_session_id(tw_tls_context *context, const char *role, const tw_pem *pem)
{
    tw_slice text = pem ? pem->text : (tw_slice){"", 0};
    unsigned char digest[sizeof context->session_id];
    if (!HMAC(EVP_sha256(), role, (int)strlen(role), (const unsigned char *)text.data, text.len,
              digest, NULL))
        return false;
    for (size_t i = 0; i < sizeof digest; i++)
        context->session_id[i] ^= digest[i];
    return SSL_CTX_set_session_id_context(context->ssl, context->session_id, sizeof digest);
}

static int compare_names(const void *a, const void *b)
{
    return strcasecmp(*(const char *const *)a, *(const char *const *)b);
}

static named_host *find_host(tw_tls_context *context, const char *name)
{
    named_host **found = tfind((void *)&name, &context->hosts, compare_names);
    const char *parent = strchr(name, '.');
    char wildcard[MAX_HOST + 1];
    if (!found && parent && snprintf(wildcard, sizeof wildcard, "*%s", parent) <= MAX_HOST)
        found = tfind((void *)&(const char *){wildcard}, &context->hosts, compare_names);
    return found ? *found : NULL;
}

/*
 * Picks the certificate by the server name (SNI). Nothing else changes, so a client cannot avoid
 * the listener's verification by its choice of name.
 */
static int choose_certificate(SSL *ssl, int *alert, void *data)
{
    const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    named_host *host = name ? find_host(data, name) : NULL;
    char message[TW_TLS_MESSAGE];
    if (!host || present(ssl, host, message))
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
    return add_to_session_id(context, "", options->cert) &&
           add_to_session_id(context, rules[options->verify], options->ca);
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
static bool refuse_old_versions(SSL_CTX *ssl, int least)
{
    return SSL_CTX_get_min_proto_version(ssl) >= least || SSL_CTX_set_min_proto_version(ssl, least);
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
    if (!ssl || !refuse_old_versions(ssl, options->min_version) ||
        !SSL_CTX_set_cipher_list(ssl, CIPHERS) || !SSL_CTX_set_app_data(ssl, context) ||
        (options->cert && !load_identity(ssl, options->cert, options->key, message)) ||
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

static void free_host(named_host *host)
{
    clear_identity(&host->loaded);
    tw_pem_release(host->cert);
    tw_pem_release(host->key);
    free(host);
}

void tw_tls_context_release(tw_tls_context *context)
{
    if (!context || --context->references > 0)
        return;
    while (context->hosts) {
        named_host *host = *(named_host **)context->hosts;
        tdelete(host, &context->hosts, compare_names);
        free_host(host);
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
static bool check_covers(const named_host *host, char *message)
{
    if (X509_check_host(host->loaded.cert, host->name, 0, 0, NULL) == 1)
        return true;
    snprintf(message, TW_TLS_MESSAGE, "the certificate %s does not cover %s, its name in tls.hosts",
             host->cert->path, host->name);
    return false;
}

/*
 * Loading a pair takes milliseconds, which adds up over thousands of hosts. So a sound pair is
 * loaded only if it is the first of its kind, to see that the security policy allows that kind.
 */
static bool check_host(tw_tls_context *context, named_host *host, char *message)
{
    tw_pair_kind kind;
    bool sound = tw_pem_classify(host->cert, host->key, host->name, &kind);
    for (size_t i = 0; sound && i < context->accepted_count && i < KNOWN_KINDS; i++)
        if (memcmp(&context->accepted[i], &kind, sizeof kind) == 0)
            return true;
    SSL *trial = SSL_new(context->ssl);
    bool ok = trial && present(trial, host, message) && check_covers(host, message);
    SSL_free(trial);
    clear_identity(&host->loaded);
    if (ok && sound)
        context->accepted[context->accepted_count++ % KNOWN_KINDS] = kind;
    return ok;
}

bool tw_tls_context_add_host(tw_tls_context *context, const char *name, tw_pem *cert, tw_pem *key,
                             char message[TW_TLS_MESSAGE])
{
    ERR_clear_error();
    snprintf(message, TW_TLS_MESSAGE, "not enough memory");
    size_t size = strlen(name) + 1;
    named_host *host = malloc(sizeof *host + size);
    if (!host)
        return false;
    *host =
        (named_host){memcpy(host + 1, name, size), tw_pem_retain(cert), tw_pem_retain(key), {0}};
    bool ok = check_host(context, host, message) && add_to_session_id(context, name, cert);
    named_host **place = ok ? tsearch(host, &context->hosts, compare_names) : NULL;
    if (!place || *place != host) /* of names that differ only in case, the first stays */
        free_host(host);
    return place != NULL;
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
