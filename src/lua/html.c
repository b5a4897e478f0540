/* tidewheel.core.html: any bytes as text in HTML or XML. */
#include "lua/http.h"
#include "wire/utf8.h"

#define REPLACEMENT "\xEF\xBF\xBD"

/* What stands for the character at `at`, or NULL. XML has no way to write most controls. */
static const char *substitute(const char *at, size_t *len)
{
    static const char *const entities[] = {
        ['"'] = "&quot;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;"};
    unsigned char c = (unsigned char)*at;
    *len = 1;
    if (c < ' ')
        return c == '\t' || c == '\n' || c == '\r' ? NULL : REPLACEMENT;
    if (c <= '>')
        return entities[c];
    if (c != 0xEF || at[1] != '\xBF' || (unsigned char)at[2] < 0xBE)
        return NULL;
    *len = 3; /* U+FFFE or U+FFFF */
    return REPLACEMENT;
}

static void add_escaped(luaL_Buffer *buffer, tw_slice valid)
{
    const char *run = valid.data, *end = valid.data + valid.len;
    size_t len;
    for (const char *at = run; at < end; at += len) {
        const char *other = substitute(at, &len);
        if (other) {
            luaL_addlstring(buffer, run, (size_t)(at - run));
            luaL_addstring(buffer, other);
            run = at + len;
        }
    }
    luaL_addlstring(buffer, run, (size_t)(end - run));
}

/* html.escape(text) -> markup, always valid UTF-8 */
static int l_escape(lua_State *L)
{
    tw_slice text = tw_check_slice(L, 1);
    luaL_Buffer buffer;
    luaL_buffinit(L, &buffer);
    for (;;) {
        size_t valid = tw_utf8_span(text.data, text.len);
        add_escaped(&buffer, (tw_slice){text.data, valid});
        if (valid == text.len)
            break;
        luaL_addstring(&buffer, REPLACEMENT);
        text = tw_slice_from(text, valid + 1);
    }
    luaL_pushresult(&buffer);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_html(lua_State *L)
{
    static const luaL_Reg functions[] = {{"escape", l_escape}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
