/* tidewheel.core.http_client: reading responses, and checking what a request is to say. */
#include "lua/http/http.h"

static int l_push_response(lua_State *L, tw_slice head, const tw_http_response *response)
{
    lua_pushinteger(L, response->status);
    tw_push_slice(L, head);
    lua_pushinteger(L, response->length);
    if (response->keep_alive && response->has_terms)
        lua_pushliteral(L, "limited");
    else
        lua_pushboolean(L, response->keep_alive);
    return 4;
}

static int l_scan_response(lua_State *L, tw_scan *scan)
{
    size_t max = (size_t)lua_tointeger(L, 2), len;
    int refusal = tw_http_find_lenient_block(scan->in, max, &scan->seen, &len);
    size_t begun = scan->in.len < strlen("HTTP/1.") ? scan->in.len : strlen("HTTP/1.");
    if (memcmp(scan->in.data, "HTTP/1.", begun) != 0)
        refusal = 400;
    if (refusal || len == 0)
        return refusal ? tw_push_refusal(L, refusal) : TW_NEED_MORE;

    tw_slice head = {scan->in.data, len};
    tw_http_response response;
    scan->used = len;
    if (tw_http_parse_response(head, lua_toboolean(L, 3), &response)) {
        lua_pushboolean(L, 0);
        tw_push_slice(L, head);
        return 2;
    }
    l_push_response(L, head, &response);
    if (response.length < 0 || (uint64_t)response.length > scan->in.len - len)
        return 4;
    tw_push_slice(L, (tw_slice){scan->in.data + len, (size_t)response.length});
    scan->used += (size_t)response.length;
    return 5;
}

/*
 * http_client.read_response(conn, max_head, answers_head). May wait.
 *   -> status, head, length or -1 if chunked or UNTIL_CLOSE, keep_alive, [body, if all has come]
 *    | false, a head that is not well formed | nil, 400 or 431 | nil, message, code
 * `keep_alive` is "limited" in place of true if the head has a Keep-Alive field.
 */
static int l_read_response(lua_State *L)
{
    static const tw_scanner scanner = {"read_response", l_scan_response, false};
    lua_settop(L, 3);
    return tw_conn_scan(L, &scanner);
}

/* http_client.parse_response(head, answers_head) -> as read_response, but no body | nil, 400 */
static int l_parse_response(lua_State *L)
{
    tw_slice head = tw_check_slice(L, 1);
    tw_http_response response;
    int refusal = tw_http_parse_response(head, lua_toboolean(L, 2), &response);
    return refusal ? tw_push_refusal(L, refusal) : l_push_response(L, head, &response);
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

TW_EXPORT int luaopen_tidewheel_core_http_client(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"read_response", l_read_response},
        {"parse_response", l_parse_response},
        {"is_token", l_is_token},
        {"is_field_value", l_is_field_value},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    tw_set_integer(L, "UNTIL_CLOSE", TW_HTTP_UNTIL_CLOSE);
    return 1;
}
