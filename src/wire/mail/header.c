#include "wire/mail/header.h"

#include <string.h>

#define MAX_ID 250

static const char *line_end(const char *at, const char *end)
{
    const char *lf = memchr(at, '\n', (size_t)(end - at));
    return lf ? lf + 1 : end;
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

size_t tw_mail_split(const char *text, size_t len, size_t *body)
{
    const char *end = text + len;
    for (const char *at = text; at < end; at = line_end(at, end)) {
        const char *lf = at + (*at == '\r');
        if (lf == end || *lf == '\n') { /* the blank line may be cut off after its CR */
            *body = (size_t)(line_end(at, end) - text);
            return (size_t)(at - text);
        }
    }
    *body = len;
    return len;
}

tw_mail_field tw_mail_field_at(const char *start, const char *end)
{
    const char *at = line_end(start, end);
    while (at < end && is_blank(*at))
        at = line_end(at, end);
    return (tw_mail_field){start, at};
}

size_t tw_mail_name_length(tw_mail_field field)
{
    const char *at = field.start;
    while (at < field.end && *at != ':' && *at >= '!' && *at <= '~')
        at++;
    size_t len = (size_t)(at - field.start);
    while (at < field.end && is_blank(*at)) /* obsolete, but found in archives: section 4.5 */
        at++;
    return at < field.end && *at == ':' ? len : 0;
}

bool tw_mail_is_tidy(tw_mail_field field, size_t name_len)
{
    const char *at = field.start + name_len;
    if (name_len == 0 || field.end - at < 3 || at[0] != ':' || !is_blank(at[1]))
        return false;
    for (at += 2; at < field.end && (is_blank(*at) || *at == '\r' || *at == '\n');)
        at++;
    if (at == field.end)
        return false;
    for (at = field.start; (at = memchr(at, '\r', (size_t)(field.end - at))); at++) {
        if (at + 1 == field.end || at[1] != '\n')
            return false;
    }
    return true;
}

size_t tw_mail_unfold(tw_mail_field field, char *out)
{
    const char *colon = memchr(field.start, ':', (size_t)(field.end - field.start));
    size_t len = 0;
    for (const char *at = colon + 1; at < field.end; at++) {
        char byte = *at;
        if (byte == '\n' || (byte == '\r' && at + 1 < field.end && at[1] == '\n'))
            continue;
        if (byte == '\t' || byte == '\r' || byte == '\0')
            byte = ' ';
        if (byte != ' ' || len > 0)
            out[len++] = byte;
    }
    while (len > 0 && out[len - 1] == ' ')
        len--;
    return len;
}

static bool is_atom_byte(char byte)
{
    switch (byte) {
    case '"':
    case '(':
    case ')':
    case ',':
    case '.':
    case ':':
    case ';':
    case '<':
    case '>':
    case '@':
    case '[':
    case '\\':
    case ']':
        return false;
    default:
        return byte >= '!' && byte <= '~';
    }
}

/* The end of the atoms and single dots that start here; NULL if an atom is empty. */
static const char *skip_atoms(const char *at, const char *end)
{
    for (;; at++) {
        const char *start = at;
        while (at < end && is_atom_byte(*at))
            at++;
        if (at == start)
            return NULL;
        if (at == end || *at != '.')
            return at;
    }
}

bool tw_mail_is_news_id(const char *id, size_t len)
{
    if (len < 2 || len > MAX_ID || id[0] != '<' || id[len - 1] != '>')
        return false;
    const char *end = id + len - 1, *at = skip_atoms(id + 1, end);
    if (!at || *at++ != '@')
        return false;
    if (*at != '[')
        return skip_atoms(at, end) == end;
    for (at++; *at >= '!' && *at <= '~' && !strchr(">[\\]", *at);)
        at++;
    return *at == ']' && at + 1 == end;
}
