/* Looking into a head that has been validated: its fields by name, and those that go a hop on. */
#include "lua/http/http.h"

enum { HEAD = 1, DROPPED };

static tw_slice after_line(tw_slice text)
{
    const char *lf = memchr(text.data, '\n', text.len);
    return tw_slice_from(text, lf ? (size_t)(lf - text.data) + 1 : text.len);
}

typedef struct cursor {
    tw_slice rest, name, value;
    bool drops;      /* there is a set of names at DROPPED */
    bool names_more; /* a Connection field may name further ones */
} cursor;

static cursor l_check_head(lua_State *L, bool drops)
{
    if (drops)
        luaL_checktype(L, DROPPED, LUA_TTABLE);
    return (cursor){.rest = after_line(tw_check_slice(L, HEAD)), .drops = drops};
}

static inline bool advance(cursor *at)
{
    tw_slice line = at->rest;
    at->rest = after_line(line);
    line.len -= at->rest.len;
    const char *colon = line.len > 2 ? memchr(line.data, ':', line.len - 2) : NULL;
    if (!colon)
        return false;
    at->name = (tw_slice){line.data, (size_t)(colon - line.data)};
    at->value = tw_http_trim((tw_slice){colon + 1, line.len - at->name.len - 3});
    return true;
}

static void l_push_lower_case(lua_State *L, tw_slice text)
{
    char usual[64] = "";
    char *lower = text.len <= sizeof usual ? usual : lua_newuserdatauv(L, text.len, 0);
    for (size_t i = 0; i < text.len; i++)
        lower[i] = tw_http_lower(text.data[i]);
    lua_pushlstring(L, lower, text.len);
    if (lower != usual)
        lua_remove(L, -2);
}

static bool has_capital(tw_slice name)
{
    bool found = false;
    for (size_t i = 0; i < name.len; i++)
        found |= name.data[i] >= 'A' && name.data[i] <= 'Z';
    return found;
}

/* Puts the key at index 2 in lower case. False if it was so already, or is no string. */
static bool l_lower_key(lua_State *L)
{
    if (lua_type(L, 2) != LUA_TSTRING)
        return false;
    tw_slice name = tw_check_slice(L, 2);
    if (!has_capital(name))
        return false;
    l_push_lower_case(L, name);
    lua_replace(L, 2);
    return true;
}

/* The metamethods of a table of headers. Lua calls neither for a name that the table has. */
static int l_get_in_any_case(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    if (!l_lower_key(L))
        return 0;
    lua_settop(L, 2);
    lua_rawget(L, 1);
    return 1;
}

static int l_set_in_any_case(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 3);
    l_lower_key(L);
    lua_rawset(L, 1);
    return 0;
}

/* Goes to the next field that is not dropped, and pushes its name in lower case. */
static bool l_next(lua_State *L, cursor *at)
{
    while (advance(at)) {
        if (at->drops && tw_http_equal(at->name, TW_SLICE("connection")))
            at->names_more |= !tw_http_equal(at->value, TW_SLICE("keep-alive")) &&
                              !tw_http_equal(at->value, TW_SLICE("close"));
        l_push_lower_case(L, at->name);
        if (!at->drops)
            return true;
        lua_pushvalue(L, -1);
        bool kept = lua_rawget(L, DROPPED) == LUA_TNIL;
        lua_pop(L, kept ? 1 : 2);
        if (kept)
            return true;
    }
    return false;
}

/* With a name on top of the stack, pushes what `table` is to hold under it once `value` is added.
 * Returns whether that is a list. */
static bool l_push_added(lua_State *L, int table, tw_slice value)
{
    lua_pushvalue(L, -1);
    int type = lua_rawget(L, table);
    if (type == LUA_TSTRING) {
        lua_createtable(L, 2, 0);
        lua_insert(L, -2);
        lua_rawseti(L, -2, 1);
    }
    tw_push_slice(L, value);
    if (type == LUA_TNIL)
        lua_replace(L, -2);
    else
        lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    return type != LUA_TNIL;
}

/* Pushes the fields by name, with a list for one that is repeated. Returns whether any is. */
static bool l_push_table(lua_State *L, cursor *at)
{
    lua_createtable(L, 0, at->rest.len < 160 ? 4 : at->rest.len < 320 ? 8 : 16);
    int table = lua_gettop(L);
    bool repeats = false;
    for (uint64_t seen = 0; l_next(L, at); lua_rawset(L, table)) {
        /* One bit for each name spares nearly all of them the look for an earlier value. */
        size_t last = at->name.len ? (size_t)at->name.data[at->name.len - 1] % 32 : 0;
        uint64_t bit = (uint64_t)1 << (at->name.len * 7 + last) % 64;
        if (seen & bit)
            repeats |= l_push_added(L, table, at->value);
        else
            tw_push_slice(L, at->value);
        seen |= bit;
    }
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_setmetatable(L, table);
    return repeats;
}

/* RFC 9110 section 5.3, and RFC 9113 section 8.2.3. */
static const char *separator(tw_slice name)
{
    return tw_http_equal(name, TW_SLICE("cookie")) ? "; " : ", ";
}

/* Replaces the list on top of the stack. */
static void l_join(lua_State *L, const char *between)
{
    int list = lua_gettop(L);
    luaL_Buffer joined;
    luaL_buffinit(L, &joined);
    for (lua_Integer i = 1, count = (lua_Integer)lua_rawlen(L, list); i <= count; i++) {
        luaL_addstring(&joined, i > 1 ? between : "");
        lua_rawgeti(L, list, i);
        luaL_addvalue(&joined);
    }
    luaL_pushresult(&joined);
    lua_replace(L, list);
}

/* http.fields(head) -> table by lower-case name; repeats are joined */
static int l_fields(lua_State *L)
{
    cursor at = l_check_head(L, false);
    if (!l_push_table(L, &at))
        return 1;
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        if (!lua_istable(L, -1))
            continue;
        l_join(L, separator(tw_check_slice(L, -2)));
        lua_pushvalue(L, -2);
        lua_pushvalue(L, -2);
        lua_rawset(L, -5);
    }
    return 1;
}

/* A line whose colon is elsewhere is not even taken apart. */
static bool find(cursor *at, tw_slice wanted)
{
    while (at->rest.len > wanted.len) {
        if (at->rest.data[wanted.len] != ':')
            at->rest = after_line(at->rest);
        else if (advance(at) && tw_http_equal(at->name, wanted))
            return true;
    }
    return false;
}

/* http.field(head, name) -> value | nil */
static int l_field(lua_State *L)
{
    cursor at = l_check_head(L, false);
    l_lower_key(L);
    tw_slice wanted = tw_check_slice(L, 2);
    if (!find(&at, wanted)) {
        lua_pushnil(L);
        return 1;
    }
    tw_push_slice(L, at.value);
    if (!find(&at, wanted))
        return 1;
    luaL_Buffer joined;
    luaL_buffinit(L, &joined);
    lua_pushvalue(L, -2);
    luaL_addvalue(&joined);
    do {
        luaL_addstring(&joined, separator(wanted));
        luaL_addlstring(&joined, at.value.data, at.value.len);
    } while (find(&at, wanted));
    luaL_pushresult(&joined);
    return 1;
}

static inline bool starts_with(tw_slice text, tw_slice lower)
{
    return text.len >= lower.len && tw_http_equal((tw_slice){text.data, lower.len}, lower);
}

/* http.is_conditional(head) -> whether it has Range or an If- field */
static int l_is_conditional(lua_State *L)
{
    tw_slice rest = l_check_head(L, false).rest;
    while (rest.len > 0 && !starts_with(rest, TW_SLICE("if-")) &&
           !starts_with(rest, TW_SLICE("range:")))
        rest = after_line(rest);
    lua_pushboolean(L, rest.len > 0);
    return 1;
}

/* Pops a name. Many servers read an underscore in one as a dash. */
static bool l_passes_for_dropped(lua_State *L, tw_slice name)
{
    bool dropped = false;
    if (memchr(name.data, '_', name.len)) {
        luaL_gsub(L, lua_tostring(L, -1), "_", "-");
        dropped = lua_rawget(L, DROPPED) != LUA_TNIL;
        lua_pop(L, 1);
    }
    lua_pop(L, 1);
    return dropped;
}

/*
 * http.kept_lines(head, dropped) -> the field lines whose names are not in that set, and whether
 * the Connection field says more than keep-alive or close
 */
static int l_kept_lines(lua_State *L)
{
    cursor at = l_check_head(L, true);
    luaL_Buffer lines;
    luaL_buffinit(L, &lines);
    while (l_next(L, &at))
        if (!l_passes_for_dropped(L, at.name))
            luaL_addlstring(&lines, at.name.data, (size_t)(at.rest.data - at.name.data));
    luaL_pushresult(&lines);
    lua_pushboolean(L, at.names_more);
    return 2;
}

/* http.kept_fields(head, dropped) -> the same, by lower-case name; repeats make a list */
static int l_kept_fields(lua_State *L)
{
    cursor at = l_check_head(L, true);
    l_push_table(L, &at);
    lua_pushboolean(L, at.names_more);
    return 2;
}

/*
 * http.copy_fields(headers, join) -> a copy by lower-case name, with room for a few more.
 * Once a name has had capitals, join(old or nil, new) gives each value, since one may come twice.
 */
static int l_copy_fields(lua_State *L)
{
    enum { GIVEN = 1, JOIN, COPY, KEY, VALUE, NAME };
    luaL_checktype(L, GIVEN, LUA_TTABLE);
    lua_settop(L, JOIN);
    lua_createtable(L, 0, 8);
    bool may_repeat = false;
    for (lua_pushnil(L); lua_next(L, GIVEN); lua_settop(L, KEY)) {
        tw_slice name = {"", 0};
        if (lua_type(L, KEY) == LUA_TSTRING)
            name.data = lua_tolstring(L, KEY, &name.len);
        if (has_capital(name)) {
            l_push_lower_case(L, name);
            may_repeat = true;
        } else {
            lua_pushvalue(L, KEY);
        }
        if (may_repeat) {
            lua_pushvalue(L, JOIN);
            lua_pushvalue(L, NAME);
            lua_rawget(L, COPY);
        }
        lua_pushvalue(L, VALUE);
        if (may_repeat)
            lua_call(L, 2, 1);
        lua_rawset(L, COPY);
    }
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_setmetatable(L, COPY);
    return 1;
}

void tw_open_http_fields(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"fields", l_fields},
        {"field", l_field},
        {"is_conditional", l_is_conditional},
        {"kept_lines", l_kept_lines},
        {"kept_fields", l_kept_fields},
        {"copy_fields", l_copy_fields},
        {NULL, NULL},
    };
    static const luaL_Reg any_case[] = {
        {"__index", l_get_in_any_case}, {"__newindex", l_set_in_any_case}, {NULL, NULL}};
    luaL_newmetatable(L, "tw.Headers");
    luaL_setfuncs(L, any_case, 0);
    lua_pushvalue(L, -1);
    lua_setfield(L, -3, "ANY_CASE");
    luaL_setfuncs(L, functions, 1);
}
