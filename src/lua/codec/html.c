/* tidewheel.core.html: any bytes as text in HTML or XML. */
#include "support/decimal.h"
#include "support/utf8.h"
#include "tidewheel.h"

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

static bool is_plain(tw_slice text)
{
    size_t len;
    for (size_t i = 0; i < text.len; i++)
        if ((signed char)text.data[i] < 0 || substitute(text.data + i, &len))
            return false;
    return true;
}

/* html.markup(value) -> its text as it is; none for nil and false */
static int l_markup(lua_State *L)
{
    char digits[TW_DECIMAL_SIZE];
    lua_settop(L, 1);
    int type = lua_type(L, 1);
    if (type == LUA_TFUNCTION)
        return luaL_error(L, "a function cannot be written into a page");
    if (type == LUA_TSTRING)
        return 1;
    if (lua_isinteger(L, 1))
        lua_pushlstring(L, digits, tw_decimal_from_integer(digits, lua_tointeger(L, 1)));
    else if (lua_toboolean(L, 1))
        luaL_tolstring(L, 1, NULL);
    else
        lua_pushliteral(L, "");
    return 1;
}

/* html.escape(value) -> the same as markup that shows it, always valid UTF-8 */
static int l_escape(lua_State *L)
{
    l_markup(L);
    tw_slice text = tw_check_slice(L, -1);
    if (is_plain(text))
        return 1;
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
    static const luaL_Reg functions[] = {{"escape", l_escape}, {"markup", l_markup}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
