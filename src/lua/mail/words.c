/*
 * tidewheel.core.words: splitting text into the words that search knows. Both database engines are
 * given these, so a query finds the same in either, whatever its locale.
 *
 * A word is a run of letters and digits, in lower case and without accents. In scripts that are
 * written without spaces each character is a word, and a search for several is a phrase.
 */
#include "tidewheel.h"

#include <glib.h>
#include <string.h>

enum { MAX_WORD = 64, MAX_NEEDLES = 256, UTF8_ROOM = 6 };
enum { SHARP_S = 0xDF, SOFT_HYPHEN = 0xAD };

typedef struct scanner {
    const char *at, *end;
    const char *start; /* of the last word; it ends at `at` */
    char word[MAX_WORD + UTF8_ROOM];
    size_t len;
} scanner;

typedef enum { SEPARATOR, LETTER, STANDS_ALONE, JOINS, IGNORED } role;

static role role_of(gunichar c)
{
    if ((c >= 0x300 && c <= 0x36F) || c == SOFT_HYPHEN) /* the accents of European letters */
        return IGNORED;
    if (g_unichar_ismark(c) || (c >= 0x1160 && c <= 0x11FF)) /* the rest of a Hangul syllable */
        return JOINS;
    if (!g_unichar_isalnum(c))
        return SEPARATOR;
    bool lacks_spaces = g_unichar_break_type(c) == G_UNICODE_BREAK_COMPLEX_CONTEXT;
    return lacks_spaces || g_unichar_iswide(c) ? STANDS_ALONE : LETTER;
}

static void append(scanner *s, gunichar c)
{
    if (s->len >= MAX_WORD)
        return;
    c = g_unichar_tolower(g_unichar_toupper(c)); /* by way of the capital, for the two sigmas */
    if (c == SHARP_S) {
        s->word[s->len++] = 's';
        c = 's';
    }
    char bytes[UTF8_ROOM] = {0};
    size_t len = (size_t)g_unichar_to_utf8(c, bytes);
    for (size_t i = 0; i < len; i++)
        s->word[s->len++] = bytes[i];
}

/* Takes a character beyond ASCII. Returns false, having taken nothing, if the word ends here. */
static bool take_character(scanner *s, bool *stands_alone)
{
    gunichar parts[G_UNICHAR_MAX_DECOMPOSITION_LENGTH] = {' '};
    gunichar c = g_utf8_get_char_validated(s->at, s->end - s->at);
    bool is_valid = g_unichar_validate(c);
    size_t count = is_valid && role_of(c) != SEPARATOR
                       ? g_unichar_fully_decompose(c, TRUE, parts, G_N_ELEMENTS(parts))
                       : 1;
    role first = role_of(parts[0]);
    bool starts_anew = first == STANDS_ALONE || (first == LETTER && *stands_alone);
    if (s->len > 0 && (first == SEPARATOR || starts_anew))
        return false;
    if (s->len == 0) {
        s->start = s->at;
        *stands_alone = first == STANDS_ALONE;
    }
    for (size_t i = 0; i < count; i++) {
        role r = role_of(parts[i]);
        if (r == LETTER || r == STANDS_ALONE || (r == JOINS && s->len > 0))
            append(s, parts[i]);
    }
    s->at = is_valid ? g_utf8_next_char(s->at) : s->at + 1;
    return true;
}

static bool is_ascii_word(char c)
{
    return (unsigned)(c - '0') < 10 || (unsigned)((c | 0x20) - 'a') < 26;
}

static bool next_word(scanner *s)
{
    bool stands_alone = false;
    s->len = 0;
    while (s->at < s->end) {
        const char *at = s->at, *end = s->end;
        size_t len = s->len;
        if (len == 0) {
            while (at < end && !(*at & 0x80) && !is_ascii_word(*at))
                at++;
            s->start = at;
            stands_alone = false;
        }
        for (; at < end && !stands_alone && is_ascii_word(*at); at++) {
            if (len < MAX_WORD)
                s->word[len++] = (char)(*at | 0x20);
        }
        s->at = at;
        s->len = len;
        if (at == end || !(*at & 0x80) || !take_character(s, &stands_alone))
            break;
    }
    return s->len > 0;
}

static void add_words(luaL_Buffer *out, const char *at, const char *end, const char *mark)
{
    for (scanner s = {.at = at, .end = end}; next_word(&s);) {
        char *room = luaL_prepbuffsize(out, sizeof s.word + 2), *next = room;
        if (*mark)
            *next++ = *mark;
        memcpy(next, s.word, sizeof s.word);
        next[s.len] = ' ';
        luaL_addsize(out, (size_t)(next - room) + s.len + 1);
    }
}

/* words.of(text, [mark, [quoted_mark]]) -> each word, after its mark and before a space */
static int l_of(lua_State *L)
{
    tw_slice text = tw_check_slice(L, 1);
    const char *mark = luaL_optstring(L, 2, ""), *quoted = luaL_optstring(L, 3, mark);
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    for (const char *at = text.data, *end = at + text.len; at < end;) {
        const char *line_end = memchr(at, '\n', (size_t)(end - at));
        line_end = line_end ? line_end + 1 : end;
        add_words(&out, at, line_end, *at == '>' ? quoted : mark);
        at = line_end;
    }
    luaL_pushresult(&out);
    return 1;
}

/* Where a needle's words end, if they begin with the word just scanned; else NULL. */
static const char *match(const scanner *first, tw_slice needle)
{
    if (needle.data[0] != first->word[0])
        return NULL;
    scanner s = *first;
    do {
        s.word[s.len] = ' ';
        size_t len = MIN(s.len + 1, needle.len);
        if (memcmp(s.word, needle.data, len) != 0)
            return NULL;
        needle.data += len;
        needle.len -= len;
    } while (needle.len > 0 && next_word(&s));
    return needle.len == 0 ? s.at : NULL;
}

/* words.find(text, from, needle...) -> first, last | nil */
static int l_find(lua_State *L)
{
    tw_slice text = tw_check_slice(L, 1), needles[MAX_NEEDLES];
    lua_Integer from = luaL_checkinteger(L, 2);
    int count = lua_gettop(L) - 2;
    luaL_argcheck(L, from >= 1 && (size_t)from <= text.len + 1, 2, "is outside the text");
    luaL_argcheck(L, count <= MAX_NEEDLES, 3, "too many needles");
    for (int i = 0; i < count; i++)
        needles[i] = tw_check_slice(L, i + 3);
    scanner s = {.at = text.data + from - 1, .end = text.data + text.len};
    while (count > 0 && next_word(&s)) {
        for (int i = 0; i < count; i++) {
            const char *stop = match(&s, needles[i]);
            if (stop) {
                lua_pushinteger(L, s.start - text.data + 1);
                lua_pushinteger(L, stop - text.data);
                return 2;
            }
        }
    }
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core_words(lua_State *L)
{
    static const luaL_Reg functions[] = {{"of", l_of}, {"find", l_find}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
