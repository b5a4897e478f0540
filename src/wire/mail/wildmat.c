#include "wire/mail/wildmat.h"

#include <stdint.h>

enum { RETRIES_PER_STEP = 256 };

typedef struct span {
    const char *at, *end;
} span;

static tw_slice slice_of(span bytes)
{
    return (tw_slice){bytes.at, (size_t)(bytes.end - bytes.at)};
}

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
tw_wildmat_verdict tw_wildmat_step(tw_slice *pattern_left, tw_slice *text_left)
{
    span pattern = {pattern_left->data, pattern_left->data + pattern_left->len};
    span text = {text_left->data, text_left->data + text_left->len}, retry = text;
    const char *after_star = NULL;
    int retries = 0;
    while (text.at < text.end) {
        if (pattern.at < pattern.end && *pattern.at == '*') {
            after_star = ++pattern.at;
            retry = text;
        } else if (pattern.at == pattern.end || !take_match(&pattern, &text)) {
            if (!after_star)
                return TW_WILDMAT_NO;
            take_character(&retry);
            if (++retries == RETRIES_PER_STEP) {
                *pattern_left = slice_of((span){after_star - 1, pattern.end});
                *text_left = slice_of(retry);
                return TW_WILDMAT_UNDECIDED;
            }
            pattern.at = after_star;
            text = retry;
        }
    }
    while (pattern.at < pattern.end && *pattern.at == '*')
        pattern.at++;
    return pattern.at == pattern.end ? TW_WILDMAT_YES : TW_WILDMAT_NO;
}

static bool match(tw_slice pattern, tw_slice text)
{
    tw_wildmat_verdict verdict;
    do
        verdict = tw_wildmat_step(&pattern, &text);
    while (verdict == TW_WILDMAT_UNDECIDED);
    return verdict == TW_WILDMAT_YES;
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
        if (match(slice_of(pattern), (tw_slice){text, len}))
            matched = !negated;
        if (list.at == list.end)
            return matched;
    }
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
