/* tidewheel.core.http_client: reading responses, and passing fields from one hop to the next. */
#include "lua/http.h"

static int l_scan_response(lua_State *L, tw_scan *scan)
{
    size_t len;
    int refusal = tw_http_find_block(scan->in, (size_t)lua_tointeger(L, 2), &scan->seen, &len);
    size_t begun = scan->in.len < strlen("HTTP/1.") ? scan->in.len : strlen("HTTP/1.");
    if (memcmp(scan->in.data, "HTTP/1.", begun) != 0)
        refusal = 400;
    if (!refusal && len == 0)
        return TW_NEED_MORE;

    tw_slice head = {scan->in.data, len};
    tw_http_response response;
    if (!refusal)
        refusal = tw_http_parse_response(head, lua_toboolean(L, 3), &response);
    if (refusal)
        return tw_push_refusal(L, refusal);
    scan->used = len;
    lua_pushinteger(L, response.status);
    tw_push_slice(L, head);
    lua_pushinteger(L, response.length);
    lua_pushboolean(L, response.keep_alive);
    return 4;
}

/*
 * http_client.read_response(conn, max_head, answers_head). May wait.
 *   -> status, head, length or CHUNKED or UNTIL_CLOSE, keep_alive
 *    | nil, 400 or 431 | nil, message, code
 */
static int l_read_response(lua_State *L)
{
    static const tw_scanner scanner = {"read_response", l_scan_response, false};
    lua_settop(L, 3);
    return tw_conn_scan(L, &scanner);
}

/* http_client.is_quiet(conn) -> whether it is open, with nothing unread or unsent */
static int l_is_quiet(lua_State *L)
{
    const tw_stream *s = &tw_conn_check(L, 1)->stream;
    lua_pushboolean(L, !s->over && !s->shutting && !s->eof && !s->in.block && !s->out);
    return 1;
}

/* http_client.is_token(text) -> boolean */
static int l_is_token(lua_State *L)
{
    lua_pushboolean(L, tw_http_is_token(tw_check_slice(L, 1)));
    return 1;
}

/* http_client.is_field_value(text) -> boolean */
static int l_is_field_value(lua_State *L)
{
    lua_pushboolean(L, tw_http_is_field_value(tw_check_slice(L, 1)));
    return 1;
}

enum { HEAD = 1, DROPPED };

/* Pushes the next field's name, in lower case, unless no field is left that is not DROPPED. */
static bool l_next_kept(lua_State *L, tw_slice *fields, tw_slice *name, tw_slice *value)
{
    while (tw_http_next_field(fields, name, value) > 0) {
        tw_push_lower_case(L, *name);
        lua_pushvalue(L, -1);
        bool kept = lua_rawget(L, DROPPED) == LUA_TNIL;
        lua_pop(L, kept ? 1 : 2);
        if (kept)
            return true;
    }
    return false;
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

/* http_client.kept_lines(head, dropped) -> the field lines whose names are not in that set */
static int l_kept_lines(lua_State *L)
{
    tw_slice fields = tw_check_fields(L, HEAD), name, value;
    luaL_checktype(L, DROPPED, LUA_TTABLE);
    luaL_Buffer lines;
    luaL_buffinit(L, &lines);
    while (l_next_kept(L, &fields, &name, &value))
        if (!l_passes_for_dropped(L, name))
            luaL_addlstring(&lines, name.data, (size_t)(fields.data - name.data));
    luaL_pushresult(&lines);
    return 1;
}

/* http_client.kept_fields(head, dropped) -> the same by lower-case name; repeats make a list */
static int l_kept_fields(lua_State *L)
{
    tw_slice fields = tw_check_fields(L, HEAD), name, value;
    luaL_checktype(L, DROPPED, LUA_TTABLE);
    lua_createtable(L, 0, fields.len < 160 ? 4 : 8);
    int table = lua_gettop(L);
    while (l_next_kept(L, &fields, &name, &value)) {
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
        lua_rawset(L, table);
    }
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_http_client(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"read_response", l_read_response},
        {"is_quiet", l_is_quiet},
        {"is_token", l_is_token},
        {"is_field_value", l_is_field_value},
        {"kept_lines", l_kept_lines},
        {"kept_fields", l_kept_fields},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    lua_pushinteger(L, TW_HTTP_CHUNKED);
    lua_setfield(L, -2, "CHUNKED");
    lua_pushinteger(L, TW_HTTP_UNTIL_CLOSE);
    lua_setfield(L, -2, "UNTIL_CLOSE");
    return 1;
}
