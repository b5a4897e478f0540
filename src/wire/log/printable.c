#include "wire/log/printable.h"

#include "platform/libc.h"
#include "support/utf8.h"

static char *put_hex(char *out, const char *prefix, unsigned value, int digits)
{
    out = stpcpy(out, prefix);
    while (digits-- > 0)
        *out++ = "0123456789abcdef"[value >> (4 * digits) & 15];
    return out;
}

/* C0, DEL and C1; the line and paragraph separators; the marks that reorder what is shown. */
static bool is_control(unsigned point)
{
    return point < 0x20 || (point >= 0x7F && point <= 0x9F) ||
           (point >= 0x2028 && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
}

/* Returns the length of the first character, or 0 if it is malformed. */
static size_t decode(tw_slice text, unsigned *point)
{
    const unsigned char *at = (const unsigned char *)text.data;
    size_t len = at[0] < 0x80 ? 1 : at[0] < 0xE0 ? 2 : at[0] < 0xF0 ? 3 : 4;
    if (len > text.len || tw_utf8_span(text.data, len) != len)
        return 0;
    *point = len == 1 ? at[0] : at[0] & (0x7FU >> len);
    for (size_t i = 1; i < len; i++)
        *point = *point << 6 | (at[i] & 0x3F);
    return len;
}

static char *put_character(char *out, tw_slice bytes, unsigned point, tw_setting setting)
{
    bool quoting = point == '"' || point == '\\';
    if (setting == TW_IN_MESSAGE && (point == '\n' || point == '\t'))
        return stpcpy(out, point == '\n' ? "\n  " : "  ");
    if (setting == TW_IN_JSON && (quoting || point == '\n' || point == '\t')) {
        *out++ = '\\';
        *out++ = (char)(quoting ? point : point == '\n' ? 'n' : 't');
        return out;
    }
    bool escaped = is_control(point) || (quoting && setting != TW_IN_MESSAGE) ||
                   (point == ' ' && setting == TW_IN_WORD);
    if (!escaped)
        return mempcpy(out, bytes.data, bytes.len);
    if (setting == TW_IN_JSON)
        return put_hex(out, "\\u", point, 4);
    for (size_t i = 0; i < bytes.len; i++)
        out = put_hex(out, "\\x", (unsigned char)bytes.data[i], 2);
    return out;
}

enum { RUN = 16 };

static bool is_plain(unsigned char byte, unsigned char least)
{
    return (byte >= least) & (byte < 0x7F) & (byte != '"') & (byte != '\\');
}

/* Without branches, so that the compiler can test all the bytes at once. */
static bool is_plain_run(const char *bytes, unsigned char least)
{
    unsigned char odd = 0;
    for (int i = 0; i < RUN; i++)
        odd |= !is_plain((unsigned char)bytes[i], least);
    return !odd;
}

static size_t plain_span(tw_slice text, unsigned char least)
{
    size_t at = 0;
    while (text.len - at >= RUN && is_plain_run(text.data + at, least))
        at += RUN;
    if (at > 0 && text.len - at < RUN && is_plain_run(text.data + text.len - RUN, least))
        return text.len;
    while (at < text.len && is_plain((unsigned char)text.data[at], least))
        at++;
    return at;
}

char *tw_printable(char *out, tw_slice text, tw_setting setting)
{
    for (;;) {
        size_t plain = plain_span(text, setting == TW_IN_WORD ? '!' : ' ');
        out = mempcpy(out, text.data, plain);
        text = tw_slice_from(text, plain);
        if (text.len == 0)
            return out;
        unsigned point = 0;
        size_t len = decode(text, &point);
        const char *prefix = setting == TW_IN_JSON ? "\\\\x" : "\\x";
        out = len > 0 ? put_character(out, (tw_slice){text.data, len}, point, setting)
                      : put_hex(out, prefix, (unsigned char)text.data[0], 2);
        text = tw_slice_from(text, len > 0 ? len : 1);
    }
}

static inline bool has_at(tw_slice text, size_t at, tw_slice lower)
{
    if (lower.len > text.len || at > text.len - lower.len)
        return false;
    for (size_t i = 0; i < lower.len; i++) {
        char c = text.data[at + i];
        if ((c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c) != lower.data[i])
            return false;
    }
    return true;
}

static bool names_a_secret(tw_slice key)
{
    static const tw_slice endings[] = {{"pass", 4},   {"phrase", 6}, {"pwd", 3},
                                       {"secret", 6}, {"token", 5},  {"key", 3}};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        if (has_at(key, key.len - endings[i].len, endings[i]))
            return true;
    for (size_t at = 0; at + strlen("passw") <= key.len; at++)
        if (has_at(key, at, TW_SLICE("passw")))
            return true;
    return false;
}

/* The position of the first of `stops` from `at` on, or the end. */
static size_t find(tw_slice text, size_t at, const char *stops)
{
    while (at < text.len && (text.data[at] == '\0' || !strchr(stops, text.data[at])))
        at++;
    return at;
}

/* A copy in the making, which has reached `at` in the text. */
typedef struct copy {
    tw_slice text;
    size_t at;
    char *end;
} copy;

static void hide(copy *c, size_t from, size_t to)
{
    if (from == to)
        return;
    c->end = mempcpy(c->end, c->text.data + c->at, from - c->at);
    *c->end++ = '*';
    c->at = to;
}

static void hide_user(copy *c)
{
    tw_slice text = c->text;
    const char *mark =
        memchr(text.data, '@', text.len) ? memmem(text.data, text.len, "://", 3) : NULL;
    if (!mark)
        return;
    size_t start = (size_t)(mark - text.data) + strlen("://");
    const char *sign = memrchr(text.data + start, '@', find(text, start, "/?# ") - start);
    if (sign && !memchr(text.data, '?', start))
        hide(c, start, (size_t)(sign - text.data));
}

static bool ends_key(char byte)
{
    return byte == '?' || byte == '&' || byte == ';' || byte == '=' || byte == '/';
}

static void hide_values(copy *c)
{
    tw_slice text = c->text;
    const char *sign;
    for (size_t at = c->at; (sign = memchr(text.data + at, '=', text.len - at));) {
        const char *key = sign;
        while (key > text.data + at && !ends_key(key[-1]))
            key--;
        at = (size_t)(sign + 1 - text.data);
        if (names_a_secret((tw_slice){key, (size_t)(sign - key)})) {
            size_t end = find(text, at, "& ");
            hide(c, at, end);
            at = end;
        }
    }
}

size_t tw_mask_secrets(char *out, tw_slice text)
{
    copy c = {text, 0, out};
    hide_user(&c);
    hide_values(&c);
    return (size_t)((char *)mempcpy(c.end, text.data + c.at, text.len - c.at) - out);
}
