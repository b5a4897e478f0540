/* Percent-encoded text: targets, queries, forms and cookies. */
#include "lua/http/http.h"
#include "platform/libc.h"

static inline bool has_escapes(tw_slice text, bool form)
{
    return memchr(text.data, '%', text.len) || (form && memchr(text.data, '+', text.len));
}

bool tw_push_unescaped(lua_State *L, tw_slice text, bool form)
{
    if (!has_escapes(text, form)) {
        tw_push_slice(L, text);
        return true;
    }
    char usual[256];
    char *decoded = text.len <= sizeof usual ? usual : lua_newuserdatauv(L, text.len, 0);
    int64_t len = tw_http_unescape(text, form, decoded);
    if (len < 0)
        lua_pushnil(L);
    else
        lua_pushlstring(L, decoded, (size_t)len);
    if (decoded != usual)
        lua_remove(L, -2);
    return len >= 0;
}

static tw_slice l_check_target(lua_State *L, int arg)
{
    tw_slice head = tw_check_slice(L, arg);
    const char *start = memchr(head.data, ' ', head.len);
    luaL_argcheck(L, start, arg, "not a request head");
    return (tw_slice){start + 1, (size_t)(strchrnul(start + 1, ' ') - start) - 1};
}

/* http.target(head) -> the request target as it was sent */
static int l_target(lua_State *L)
{
    tw_push_slice(L, l_check_target(L, 1));
    return 1;
}

/* Pops a key and a value, and puts them in the table unless it has that key. */
static void l_keep_first(lua_State *L, int table)
{
    lua_pushvalue(L, -2);
    bool known = lua_rawget(L, table) != LUA_TNIL;
    lua_pop(L, known ? 3 : 1);
    if (!known)
        lua_rawset(L, table);
}

/* The same, and adds the value to that key's list in the next table on the stack. */
static void l_keep_all(lua_State *L, int first)
{
    int lists = first + 1, key = first + 2, value = first + 3;
    lua_pushvalue(L, key);
    if (lua_rawget(L, lists) == LUA_TNIL) {
        lua_copy(L, key, -1);
        lua_createtable(L, 1, 0);
        lua_pushvalue(L, value);
        lua_rawseti(L, -2, 1);
        lua_rawset(L, lists);
        lua_rawset(L, first);
    } else {
        lua_pushvalue(L, value);
        lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
        lua_settop(L, lists);
    }
}

/* Takes `key=value` or `key` off the text, past any empty ones. A `key` has a NULL value. */
static inline bool take_pair(tw_slice *text, char separator, tw_slice *key, tw_slice *value)
{
    while (text->len > 0 && text->data[0] == separator)
        *text = tw_slice_from(*text, 1);
    if (text->len == 0)
        return false;
    const char *end = memchr(text->data, separator, text->len);
    tw_slice pair = {text->data, end ? (size_t)(end - text->data) : text->len};
    const char *equals = memchr(pair.data, '=', pair.len);
    *key = (tw_slice){pair.data, equals ? (size_t)(equals - pair.data) : pair.len};
    *value = equals ? tw_slice_from(pair, key->len + 1) : (tw_slice){NULL, 0};
    *text = tw_slice_from(*text, pair.len);
    return true;
}

static int l_push_form(lua_State *L, tw_slice text, bool with_lists, lua_Integer max_pairs)
{
    int likely = text.len == 0 ? 0 : !memchr(text.data, '&', text.len) ? 1 : text.len < 64 ? 4 : 16;
    lua_createtable(L, 0, likely);
    int first = lua_gettop(L);
    if (with_lists)
        lua_createtable(L, 0, likely);
    for (tw_slice key, value; take_pair(&text, '&', &key, &value); max_pairs--) {
        if (max_pairs <= 0)
            return 0;
        tw_push_unescaped(L, key, true);
        tw_push_unescaped(L, value.data ? value : TW_SLICE(""), true);
        if (with_lists)
            l_keep_all(L, first);
        else
            l_keep_first(L, first);
    }
    return with_lists ? 2 : 1;
}

/* http.parse_form(text, [with_lists, max_pairs]) -> each key's first value, [the lists of all]
 *                                                 | nothing if there are too many */
static int l_parse_form(lua_State *L)
{
    return l_push_form(L, tw_check_slice(L, 1), lua_toboolean(L, 2),
                       luaL_optinteger(L, 3, LUA_MAXINTEGER));
}

/* http.query(head, [with_lists]) -> the target's query, as from parse_form */
static int l_query(lua_State *L)
{
    tw_slice target = l_check_target(L, 1);
    const char *mark = memchr(target.data, '?', target.len);
    size_t start = mark ? (size_t)(mark - target.data) + 1 : target.len;
    return l_push_form(L, tw_slice_from(target, start), lua_toboolean(L, 2), LUA_MAXINTEGER);
}

/* http.unescape(text) -> decoded path text | nil */
static int l_unescape(lua_State *L)
{
    tw_push_unescaped(L, tw_check_slice(L, 1), false);
    return 1;
}

/* RFC 3986 section 2.3. */
static bool is_unreserved(char c)
{
    return (tw_http_lower(c) >= 'a' && tw_http_lower(c) <= 'z') || (c >= '0' && c <= '9') ||
           c == '-' || c == '.' || c == '_' || c == '~';
}

/* http.escape(value) -> its text as one path segment, query value or cookie value */
static int l_escape(lua_State *L)
{
    static const char hex[] = "0123456789ABCDEF";
    luaL_argexpected(L, !lua_isnoneornil(L, 1), 1, "string");
    tw_slice text;
    text.data = luaL_tolstring(L, 1, &text.len);
    size_t plain = 0;
    while (plain < text.len && is_unreserved(text.data[plain]))
        plain++;
    if (plain == text.len)
        return 1;
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    luaL_addlstring(&out, text.data, plain);
    for (size_t i = plain; i < text.len; i++) {
        unsigned char c = (unsigned char)text.data[i];
        if (is_unreserved(text.data[i]))
            luaL_addchar(&out, text.data[i]);
        else
            luaL_addlstring(&out, (char[]){'%', hex[c >> 4], hex[c & 15]}, 3);
    }
    luaL_pushresult(&out);
    return 1;
}

/* http.cookies(field) -> the first value of each name, which is that of the most specific path */
static int l_cookies(lua_State *L)
{
    tw_slice text = tw_check_slice(L, 1), name, value;
    lua_createtable(L, 0, text.len > 0 ? 4 : 0);
    int cookies = lua_gettop(L);
    while (take_pair(&text, ';', &name, &value)) {
        if (!value.data || (name = tw_http_trim(name)).len == 0)
            continue;
        value = tw_http_trim(value);
        if (value.len >= 2 && value.data[0] == '"' && value.data[value.len - 1] == '"')
            value = (tw_slice){value.data + 1, value.len - 2};
        tw_push_slice(L, name);
        if (!tw_push_unescaped(L, value, false)) { /* another program has set it */
            lua_pop(L, 1);
            tw_push_slice(L, value);
        }
        l_keep_first(L, cookies);
    }
    return 1;
}

void tw_open_http_text(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"target", l_target}, {"parse_form", l_parse_form},
        {"query", l_query},   {"unescape", l_unescape},
        {"escape", l_escape}, {"cookies", l_cookies},
        {NULL, NULL},
    };
    luaL_setfuncs(L, functions, 0);
}
