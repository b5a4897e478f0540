#include "wire/mail/dot.h"

#include <string.h>

static size_t break_line(tw_dot_encoder *encoder, char *out)
{
    size_t len = 0;
    if (!encoder->after_cr)
        out[len++] = '\r';
    out[len++] = '\n';
    encoder->size += len;
    encoder->lines++;
    encoder->in_line = encoder->after_cr = false;
    return len;
}

size_t tw_dot_encode(tw_dot_encoder *encoder, const char *in, size_t len, char *out)
{
    const char *end = in + len;
    char *to = out;
    while (in < end) {
        if (!encoder->in_line && *in == '.')
            *to++ = '.';
        const char *lf = memchr(in, '\n', (size_t)(end - in));
        size_t run = (size_t)((lf ? lf : end) - in);
        if (run > 0) {
            memcpy(to, in, run);
            to += run;
            encoder->size += run;
            encoder->in_line = true;
            encoder->after_cr = in[run - 1] == '\r';
        }
        if (!lf)
            break;
        to += break_line(encoder, to);
        in = lf + 1;
    }
    return (size_t)(to - out);
}

size_t tw_dot_end_line(tw_dot_encoder *encoder, char *out)
{
    return encoder->in_line ? break_line(encoder, out) : 0;
}

/* Copies up to and with the next LF. Returns the bytes copied. */
static size_t copy_line(tw_dot_state *state, const char *in, size_t len, char *out)
{
    const char *lf = memchr(in, '\n', len);
    size_t run = lf ? (size_t)(lf - in) + 1 : len;
    memcpy(out, in, run);
    if (!lf)
        *state = in[len - 1] == '\r' ? TW_DOT_AFTER_CR : TW_DOT_IN_LINE;
    else if (lf > in ? lf[-1] == '\r' : *state == TW_DOT_AFTER_CR)
        *state = TW_DOT_LINE_START;
    else
        *state = TW_DOT_AFTER_LF;
    return run;
}

size_t tw_dot_decode(tw_dot_state *state, const char *in, size_t len, char *out, size_t *used)
{
    size_t from = 0, to = 0;
    while (from < len && *state != TW_DOT_DONE) {
        char byte = in[from];
        if (*state == TW_DOT_LINE_START && byte == '.') {
            *state = TW_DOT_AFTER_DOT;
        } else if (*state == TW_DOT_AFTER_LF && byte == '.') {
            *state = TW_DOT_AFTER_LF_DOT;
        } else if (*state == TW_DOT_AFTER_DOT && byte == '\r') {
            *state = TW_DOT_AFTER_DOT_CR;
        } else if (*state == TW_DOT_AFTER_DOT_CR && byte == '\n') {
            *state = TW_DOT_DONE;
        } else {
            /* Give back what was held in case it was stuffing or the terminator. */
            if (*state == TW_DOT_AFTER_DOT_CR)
                out[to++] = '\r';
            if (*state == TW_DOT_AFTER_LF_DOT && byte != '.')
                out[to++] = '.';
            size_t run = copy_line(state, in + from, len - from, out + to);
            from += run;
            to += run;
            continue;
        }
        from++;
    }
    *used = from;
    return to;
}
