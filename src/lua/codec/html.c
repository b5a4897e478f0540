/* tidewheel.core.html: any bytes as text in HTML or XML, and the pages that templates write. */
#include "support/decimal.h"
#include "support/utf8.h"
#include "tidewheel.h"

#include <string.h>

#define REPLACEMENT "\xEF\xBF\xBD"

/* Every function's upvalues: the metatable of pages, and a table that may hold a spare one. */
#define PAGE_TYPE lua_upvalueindex(1)
#define SPARE lua_upvalueindex(2)

enum { FIRST_SIZE = 1024, MAX_SPARE_SIZE = 64 * 1024 };
enum { PIECE = 4096, MAX_GROWTH = sizeof "&quot;" - 1 };

/* Its bytes are in its user value. The functions that add to it have it as their first argument. */
typedef struct page {
    char *bytes;
    size_t len, size;
} page;

static char *l_reserve(lua_State *L, page *p, size_t more)
{
    if (p->size - p->len < more) {
        size_t size = 2 * p->size + more + FIRST_SIZE;
        char *bytes = lua_newuserdatauv(L, size, 0);
        if (p->len > 0)
            memcpy(bytes, p->bytes, p->len);
        lua_setiuservalue(L, 1, 1);
        p->bytes = bytes;
        p->size = size;
    }
    return p->bytes + p->len;
}

static void l_add(lua_State *L, page *p, tw_slice text)
{
    if (text.len > 0)
        memcpy(l_reserve(L, p, text.len), text.data, text.len);
    p->len += text.len;
}

/* The bytes that need a closer look: controls, markup, and the first of U+FFFE and U+FFFF. */
static const bool SPECIAL[256] = {
    1, 1, 1, 1, 1, 1, 1,         1,         1,          0,         0,         1,         1,
    0, 1, 1, 1, 1, 1, 1,         1,         1,          1,         1,         1,         1,
    1, 1, 1, 1, 1, 1, ['"'] = 1, ['&'] = 1, ['\''] = 1, ['<'] = 1, ['>'] = 1, [0xEF] = 1};

/* Writes what stands for the special character at `*at`, and moves to its last byte. XML has no way
 * to write most controls. */
static char *substitute(char *out, const unsigned char **at)
{
    static const char *const entities[] = {
        ['"'] = "&quot;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;"};
    const unsigned char *c = *at;
    const char *other = *c < ' ' ? REPLACEMENT : *c <= '>' ? entities[*c] : "\xEF";
    if (*c == 0xEF && c[1] == 0xBF && c[2] >= 0xBE) {
        other = REPLACEMENT;
        *at += 2;
    }
    while (*other)
        *out++ = *other++;
    return out;
}

static void l_add_valid(lua_State *L, page *p, tw_slice text)
{
    const unsigned char *at = (const unsigned char *)text.data, *end = at + text.len;
    while (at < end) {
        const unsigned char *stop = end - at > PIECE ? at + PIECE : end;
        char *out = l_reserve(L, p, (size_t)(stop - at) * MAX_GROWTH);
        for (; at < stop; at++) {
            if (SPECIAL[*at])
                out = substitute(out, &at);
            else
                *out++ = (char)*at;
        }
        p->len = (size_t)(out - p->bytes);
    }
}

static void l_add_escaped(lua_State *L, page *p, tw_slice text)
{
    for (;;) {
        size_t valid = tw_utf8_span(text.data, text.len);
        l_add_valid(L, p, (tw_slice){text.data, valid});
        if (valid == text.len)
            return;
        l_add(L, p, (tw_slice){REPLACEMENT, sizeof REPLACEMENT - 1});
        text = tw_slice_from(text, valid + 1);
    }
}

static bool is_plain(tw_slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if ((signed char)text.data[i] < 0 || SPECIAL[(unsigned char)text.data[i]])
            return false;
    return true;
}

/* A value's text, which is none for nil and false. It may be in `digits`, or be left on the stack.
 */
static tw_slice l_text_of(lua_State *L, int index, char digits[TW_DECIMAL_SIZE])
{
    tw_slice text = {"", 0};
    int type = lua_type(L, index);
    if (type == LUA_TSTRING)
        text.data = lua_tolstring(L, index, &text.len);
    else if (lua_isinteger(L, index))
        text = (tw_slice){digits, tw_decimal_from_integer(digits, lua_tointeger(L, index))};
    else if (type == LUA_TFUNCTION)
        luaL_error(L, "a function cannot be written into a page");
    else if (lua_toboolean(L, index))
        text.data = luaL_tolstring(L, index, &text.len);
    return text;
}

/* html.markup(value) -> its text as it is */
static int l_markup(lua_State *L)
{
    char digits[TW_DECIMAL_SIZE];
    lua_settop(L, 1);
    if (lua_type(L, 1) != LUA_TSTRING) {
        tw_slice text = l_text_of(L, 1, digits);
        lua_pushlstring(L, text.data, text.len);
    }
    return 1;
}

/* html.page() -> an empty page */
static int l_page(lua_State *L)
{
    if (lua_rawgeti(L, SPARE, 1) != LUA_TNIL) {
        lua_pushnil(L);
        lua_rawseti(L, SPARE, 1);
        return 1;
    }
    *(page *)lua_newuserdatauv(L, sizeof(page), 1) = (page){0};
    lua_pushvalue(L, PAGE_TYPE);
    lua_setmetatable(L, -2);
    return 1;
}

static page *l_check_page(lua_State *L)
{
    page *p = lua_touserdata(L, 1);
    luaL_argexpected(L, p && lua_getmetatable(L, 1) && lua_rawequal(L, -1, PAGE_TYPE), 1, "page");
    lua_pop(L, 1);
    return p;
}

/* html.finish(page) -> its text. The page is not to be used again. */
static int l_finish(lua_State *L)
{
    page *p = l_check_page(L);
    lua_pushlstring(L, p->bytes, p->len);
    p->len = 0;
    if (p->size <= MAX_SPARE_SIZE) {
        lua_pushvalue(L, 1);
        lua_rawseti(L, SPARE, 1);
    }
    return 1;
}

static int l_write(lua_State *L, void (*add)(lua_State *, page *, tw_slice))
{
    char digits[TW_DECIMAL_SIZE];
    page *p = l_check_page(L);
    tw_slice after;
    after.data = luaL_optlstring(L, 3, "", &after.len);
    add(L, p, l_text_of(L, 2, digits));
    l_add(L, p, after);
    return 0;
}

/* html.add_text(page, value, [markup]) adds the value, escaped, and then the markup. */
static int l_add_text(lua_State *L)
{
    return l_write(L, l_add_escaped);
}

/* html.add_markup(page, value, [markup]) adds both as they are. */
static int l_add_markup(lua_State *L)
{
    return l_write(L, l_add);
}

/* html.escape(value) -> its text as markup that shows it, always valid UTF-8 */
static int l_escape(lua_State *L)
{
    l_markup(L);
    tw_slice text = tw_check_slice(L, -1);
    if (is_plain(text))
        return 1;
    l_page(L);
    lua_insert(L, 1);
    l_add_escaped(L, lua_touserdata(L, 1), text);
    return l_finish(L);
}

TW_EXPORT int luaopen_tidewheel_core_html(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"escape", l_escape}, {"markup", l_markup},     {"page", l_page},
        {"finish", l_finish}, {"add_text", l_add_text}, {"add_markup", l_add_markup},
        {NULL, NULL}};
    luaL_newlibtable(L, functions);
    lua_newtable(L);
    lua_createtable(L, 1, 0);
    luaL_setfuncs(L, functions, 2);
    return 1;
}
