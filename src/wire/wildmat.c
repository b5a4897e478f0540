#include "wire/wildmat.h"

#include <stdint.h>

typedef struct span {
    const char *at, *end;
} span;

/* Takes one UTF-8 character, or one byte of anything else. The bytes are packed as they come,
 * which orders characters as their code points do. */
static uint32_t take_character(span *text)
{
    uint32_t character = (unsigned char)*text->at++;
    int more = (character >= 0xC0) + (character >= 0xE0) + (character >= 0xF0);
    for (; more > 0 && text->at < text->end && (*text->at & 0xC0) == 0x80; more--)
        character = character << 8 | (unsigned char)*text->at++;
    return character;
}

/* The end of the character, escape or set at `pattern.at`; NULL if it is unfinished. */
static const char *item_end(span pattern)
{
    if (*pattern.at == '[') {
        const char *first = pattern.at + 1;
        if (first < pattern.end && *first == '^')
            first++;
        for (const char *at = first; at < pattern.end; at++) {
            if (*at == ']' && at > first)
                return at + 1;
        }
        return NULL;
    }
    if (*pattern.at == '\\' && ++pattern.at == pattern.end)
        return NULL;
    take_character(&pattern);
    return pattern.at;
}

static bool set_has(span set, uint32_t character)
{
    bool negated = *set.at == '^';
    set.at += negated;
    while (set.at < set.end) {
        uint32_t low = take_character(&set), high = low;
        if (set.end - set.at >= 2 && *set.at == '-') {
            set.at++;
            high = take_character(&set);
        }
        if (low <= character && character <= high)
            return !negated;
    }
    return negated;
}

/* Takes one item from the pattern and one character from the text. */
static bool take_match(span *pattern, span *text)
{
    span item = {pattern->at, item_end(*pattern)};
    if (!item.end)
        return false;
    pattern->at = item.end;
    uint32_t character = take_character(text);
    if (*item.at == '?')
        return true;
    if (*item.at == '[')
        return set_has((span){item.at + 1, item.end - 1}, character);
    item.at += *item.at == '\\';
    return take_character(&item) == character;
}

/* Only the latest star is ever retried: whatever an earlier one could take, it can take too. */
static bool match(span pattern, span text)
{
    const char *after_star = NULL;
    span retry = text;
    while (text.at < text.end) {
        if (pattern.at < pattern.end && *pattern.at == '*') {
            after_star = ++pattern.at;
            retry = text;
        } else if (pattern.at == pattern.end || !take_match(&pattern, &text)) {
            if (!after_star)
                return false;
            take_character(&retry);
            pattern.at = after_star;
            text = retry;
        }
    }
    while (pattern.at < pattern.end && *pattern.at == '*')
        pattern.at++;
    return pattern.at == pattern.end;
}

/* Takes the pattern before the next comma, less its `!`. Its `end` is NULL if it is unfinished. */
static span take_pattern(span *list, bool *negated)
{
    *negated = list->at < list->end && *list->at == '!';
    list->at += *negated;
    const char *start = list->at;
    while (list->at && list->at < list->end && *list->at != ',')
        list->at = item_end(*list);
    return (span){start, list->at};
}

bool tw_wildmat_match(const char *wildmat, size_t wildmat_len, const char *text, size_t len)
{
    bool matched = false, negated;
    for (span list = {wildmat, wildmat + wildmat_len};; list.at++) {
        span pattern = take_pattern(&list, &negated);
        if (!pattern.end)
            return false;
        if (match(pattern, (span){text, text + len}))
            matched = !negated;
        if (list.at == list.end)
            return matched;
    }
}

bool tw_wildmat_match_one(const char *pattern, size_t pattern_len, const char *text, size_t len)
{
    return match((span){pattern, pattern + pattern_len}, (span){text, text + len});
}

bool tw_wildmat_is_valid(const char *wildmat, size_t len)
{
    bool negated;
    for (span list = {wildmat, wildmat + len};; list.at++) {
        span pattern = take_pattern(&list, &negated);
        if (!pattern.end || pattern.at == pattern.end)
            return false;
        if (list.at == list.end)
            return true;
    }
}
