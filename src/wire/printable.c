#include "wire/printable.h"

#include "wire/http1.h"
#include "wire/utf8.h"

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

char *tw_printable(char *out, tw_slice text, tw_setting setting)
{
    const unsigned char least = setting == TW_IN_WORD ? '!' : ' ';
    for (size_t at = 0; at < text.len;) {
        unsigned char byte = (unsigned char)text.data[at];
        if (byte >= least && byte < 0x7F && byte != '"' && byte != '\\') {
            *out++ = text.data[at++];
            continue;
        }
        unsigned point = 0;
        size_t len = decode(tw_slice_from(text, at), &point);
        out = len > 0 ? put_character(out, (tw_slice){text.data + at, len}, point, setting)
                      : put_hex(out, setting == TW_IN_JSON ? "\\\\x" : "\\x", byte, 2);
        at += len > 0 ? len : 1;
    }
    return out;
}

static bool has_at(tw_slice text, size_t at, tw_slice lower)
{
    return lower.len <= text.len && at <= text.len - lower.len &&
           tw_http_equal((tw_slice){text.data + at, lower.len}, lower);
}

static bool names_a_secret(tw_slice key)
{
    static const char *const endings[] = {"pass", "phrase", "pwd", "secret", "token", "key"};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        tw_slice ending = {endings[i], strlen(endings[i])};
        if (has_at(key, key.len - ending.len, ending))
            return true;
    }
    for (size_t at = 0; at < key.len; at++)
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

/* What is to be hidden after the byte at `at`, as [*from, *to). */
static void find_secret(tw_slice text, size_t at, size_t *from, size_t *to)
{
    char byte = text.data[at];
    if (byte == ':' && has_at(text, at, TW_SLICE("://"))) {
        size_t start = at + strlen("://");
        const char *sign = memrchr(text.data + start, '@', find(text, start, "/?# ") - start);
        *from = start;
        *to = sign ? (size_t)(sign - text.data) : start;
    } else if (byte == '?' || byte == '&' || byte == ';') {
        size_t end = find(text, at + 1, "=?&; ");
        if (has_at(text, end, TW_SLICE("=")) &&
            names_a_secret((tw_slice){text.data + at + 1, end - at - 1})) {
            *from = end + 1;
            *to = find(text, *from, "& ");
        }
    }
}

size_t tw_mask_secrets(char *out, tw_slice text)
{
    char *end = out;
    size_t copied = 0;
    bool may_have_any = memchr(text.data, '=', text.len) || memchr(text.data, '@', text.len);
    for (size_t at = 0; may_have_any && at < text.len; at++) {
        size_t from = 0, to = 0;
        find_secret(text, at, &from, &to);
        if (from < to) {
            end = mempcpy(end, text.data + copied, from - copied);
            *end++ = '*';
            copied = to;
            at = to - 1;
        }
    }
    return (size_t)((char *)mempcpy(end, text.data + copied, text.len - copied) - out);
}
