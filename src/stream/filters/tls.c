/*
 * OpenSSL reads from and writes to the filter's buffers, never the socket. Its writes cannot
 * block, so "want write" does not exist, and "want read" only means that the input has run out.
 */
#include "stream/filters/tls.h"

#include "stream/step.h"

#include <errno.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>

enum {
    RECORD = 16 * 1024,
    MAX_BACKLOG = 512 * 1024, /* of replies to a peer that asks for key updates and never reads */
};

typedef struct tls_filter {
    tw_filter filter;
    SSL *ssl;
    tw_tls_context *context;
    tw_stream *stream;
    tw_timer handshake_timer;
    bool silent; /* after close_notify or a fatal error, nothing more may be sent */
} tls_filter;

static int bio_read(BIO *bio, char *data, size_t size, size_t *got)
{
    tw_buf *input = &((tw_filter *)BIO_get_data(bio))->input;
    tw_slice bytes = tw_buf_bytes(input);
    BIO_clear_retry_flags(bio);
    *got = bytes.len < size ? bytes.len : size;
    if (bytes.len == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(data, bytes.data, *got);
    tw_buf_consume(input, *got);
    return 1;
}

static int bio_write(BIO *bio, const char *data, size_t len, size_t *written)
{
    tw_buf *output = &((tw_filter *)BIO_get_data(bio))->output;
    BIO_clear_retry_flags(bio);
    *written = len;
    return tw_buf_len(output) < MAX_BACKLOG && tw_buf_append(output, data, len) == 0;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO *new_bio(tw_filter *filter)
{
    static BIO_METHOD *method;
    if (!method && (method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "stream"))) {
        BIO_meth_set_read_ex(method, bio_read);
        BIO_meth_set_write_ex(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    BIO *bio = method ? BIO_new(method) : NULL;
    if (bio) {
        BIO_set_data(bio, filter);
        BIO_set_init(bio, 1);
    }
    return bio;
}

static int fail(tls_filter *tls)
{
    long verdict = SSL_get_verify_result(tls->ssl);
    bool verifies = SSL_get_verify_mode(tls->ssl) & SSL_VERIFY_PEER;
    tls->filter.problem = verifies && verdict != X509_V_OK
                              ? X509_verify_cert_error_string(verdict)
                              : ERR_reason_error_string(ERR_peek_error());
    tls->silent = true;
    ERR_clear_error();
    return -EPROTO;
}

/* Interprets an OpenSSL call that made no progress. Returns 0 or a negative errno. */
static int stopped(tls_filter *tls)
{
    int reason = SSL_get_error(tls->ssl, 0);
    if (reason == SSL_ERROR_ZERO_RETURN && !tls->stream->handshaking)
        tls->filter.ended = true;
    else if (reason != SSL_ERROR_WANT_READ)
        return fail(tls);
    return 0;
}

static int decode(tw_filter *filter, tw_buf *plain)
{
    tls_filter *tls = (tls_filter *)filter;
    if (ERR_peek_error()) /* SSL_get_error would take another library's error for ours */
        ERR_clear_error();
    if (tls->stream->handshaking) {
        if (SSL_do_handshake(tls->ssl) != 1)
            return stopped(tls);
        tls->stream->handshaking = false;
        tw_timer_stop(&tls->handshake_timer);
    }
    /* Read-ahead is off, so OpenSSL buffers at most one record, which this loop drains too. */
    while (!filter->ended && (filter->input.block || SSL_pending(tls->ssl) > 0)) {
        char *room = tw_buf_reserve(plain, RECORD / 4);
        if (!room)
            return -ENOMEM;
        size_t got = 0;
        int ok = SSL_read_ex(tls->ssl, room, tw_buf_room(plain), &got);
        tw_buf_commit(plain, ok ? got : 0);
        if (!ok)
            return stopped(tls);
    }
    return 0;
}

static int encode(tw_filter *filter, tw_slice plain)
{
    tls_filter *tls = (tls_filter *)filter;
    size_t written;
    if (plain.len > RECORD && !tw_buf_reserve(&filter->output, plain.len + plain.len / 64))
        return -ENOMEM;
    return SSL_write_ex(tls->ssl, plain.data, plain.len, &written) ? 0 : fail(tls);
}

static void finish(tw_filter *filter)
{
    tls_filter *tls = (tls_filter *)filter;
    if (!tls->silent && !tls->stream->handshaking && SSL_shutdown(tls->ssl) < 0)
        ERR_clear_error();
    tls->silent = true;
}

static void destroy(tw_filter *filter)
{
    tls_filter *tls = (tls_filter *)filter;
    tw_timer_stop(&tls->handshake_timer);
    SSL_free(tls->ssl);
    tw_tls_context_release(tls->context);
    free(tls);
}

static const tw_filter_kind tls_kind = {decode, encode, finish, destroy};

static void handshake_expired(tw_timer *timer)
{
    tw_stream_fail(TW_CONTAINER(timer, tls_filter, handshake_timer)->stream, -ETIMEDOUT);
}

void tw_tls_start(tw_stream *s, tw_tls_context *context, const char *host)
{
    tls_filter *tls = calloc(1, sizeof *tls);
    SSL *ssl = tls ? tw_tls_context_open(context, host, s->peer.port) : NULL;
    BIO *bio = ssl ? new_bio(&tls->filter) : NULL;
    s->handshaking = s->secure = true;
    if (!bio) {
        SSL_free(ssl);
        free(tls);
        tw_buf_clear(&s->in);
        tw_stream_fail(s, -EPROTO);
        return;
    }
    SSL_set_bio(ssl, bio, bio);
    tw_tls_context_retain(context);
    *tls = (tls_filter){.filter.kind = &tls_kind, .ssl = ssl, .context = context, .stream = s};
    tw_timer_start(&tls->handshake_timer, tw_after(s->policy->limits.handshake_timeout),
                   handshake_expired);
    tw_stream_push_filter(s, &tls->filter);
    if (s->eof && s->handshaking)
        tw_stream_fail(s, -ECONNRESET);
}

SSL *tw_tls_of(const tw_stream *s)
{
    tw_filter *bottom = s->filter && !s->handshaking ? tw_filter_bottom(s->filter) : NULL;
    return bottom && bottom->kind == &tls_kind ? ((tls_filter *)bottom)->ssl : NULL;
}
