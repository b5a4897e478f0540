/* Netstrings, such as "4:tide,", read and written in C. docs/c-modules.md says how to build it. */
#include <tidewheel/tidewheel.h>

#include <stdio.h>

enum { CONN = 1, MAX = 2, TEXT = 2 }; /* the arguments */
enum { DEFAULT_MAX = 1 << 20 };

static int l_refuse(lua_State *L, const char *why)
{
    return tw_push_failure(L, "netstring.read", why, "bad_data");
}

/* The length has few digits, so each call simply reads it again. */
static int l_scan(lua_State *L, tw_scan *scan)
{
    const char *in = scan->in.data;
    size_t max = (size_t)lua_tointeger(L, MAX), at = 0, len = 0;
    for (; at < scan->in.len && in[at] >= '0' && in[at] <= '9'; at++) {
        if (at > 0 && len == 0)
            return l_refuse(L, "the length has a leading zero");
        len = len * 10 + (size_t)(in[at] - '0');
        if (len > max)
            return tw_push_failure(L, "netstring.read", "the text is too long", "too_long");
    }
    if (at == scan->in.len)
        return TW_NEED_MORE;
    if (at == 0 || in[at] != ':')
        return l_refuse(L, "a length and a colon must come first");

    scan->need = at + 1 + len + 1;
    if (scan->in.len < scan->need)
        return TW_NEED_MORE;
    if (in[scan->need - 1] != ',')
        return l_refuse(L, "a comma must follow the text");
    scan->used = scan->need;
    lua_pushlstring(L, in + at + 1, len);
    return 1;
}

/* netstring.read(conn, [max]) -> text | nil, message, code. May wait. */
static int l_read(lua_State *L)
{
    static const tw_scanner scanner = {"netstring.read", l_scan, .has_deadline = true};
    tw_conn_check(L, CONN);
    lua_Integer max = luaL_optinteger(L, MAX, DEFAULT_MAX);
    luaL_argcheck(L, max >= 0 && max <= TW_MAX_INPUT / 4, MAX, "out of range");
    lua_settop(L, CONN);
    lua_pushinteger(L, max);
    return tw_conn_scan(L, &scanner);
}

/* netstring.write(conn, text) -> true | nil, message, code. May wait. */
static int l_write(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, CONN);
    size_t len = tw_check_slice(L, TEXT).len;
    char digits[24];
    tw_slice head = {digits, (size_t)snprintf(digits, sizeof digits, "%zu:", len)};
    if (!tw_conn_begin_write(L, conn, "netstring.write", head.len + len + 1))
        return tw_conn_await_room(L, conn, l_write);
    tw_conn_write_bytes(L, conn, head);
    tw_conn_write_string(L, conn, TEXT);
    tw_conn_write_bytes(L, conn, TW_SLICE(","));
    return tw_conn_end_write(L, conn);
}

TW_EXPORT int luaopen_netstring(lua_State *L)
{
    static const luaL_Reg functions[] = {{"read", l_read}, {"write", l_write}, {NULL, NULL}};
    tw_require_loop(L);
    luaL_newlib(L, functions);
    return 1;
}
