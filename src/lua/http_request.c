/* Reading a request: its head, its chunks, and what its target holds. */
#include "lua/http.h"

enum { MAX_STRAY_BYTES = 16 };

int tw_push_refusal(lua_State *L, int status)
{
    luaL_pushfail(L);
    lua_pushinteger(L, status);
    return 2;
}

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
    luaL_Buffer buffer;
    int64_t len = tw_http_unescape(text, form, luaL_buffinitsize(L, &buffer, text.len));
    luaL_pushresultsize(&buffer, len < 0 ? 0 : (size_t)len);
    if (len < 0) {
        lua_pop(L, 1);
        lua_pushnil(L);
    }
    return len >= 0;
}

int tw_push_request(lua_State *L, const tw_http_request *request, tw_slice head, int kept)
{
    tw_push_slice(L, request->method);
    bool escaped = has_escapes(request->path, false);
    if (!escaped)
        tw_push_slice(L, request->path);
    else if (!tw_push_unescaped(L, request->path, false))
        return tw_push_refusal(L, 400);
    if (kept)
        lua_pushvalue(L, kept);
    else
        tw_push_slice(L, head);
    lua_pushinteger(
        L, (request->minor == 0 ? TW_HTTP_OLD : 0) | (request->keep_alive ? 0 : TW_HTTP_CLOSE) |
               (tw_slice_is(request->method, TW_SLICE("HEAD")) ? TW_HTTP_HEAD_ONLY : 0) |
               (request->expects_continue ? TW_HTTP_CONTINUE : 0) |
               (escaped ? TW_HTTP_ESCAPED : 0));
    if (request->length == TW_HTTP_NO_BODY || request->length == 0)
        return 4;
    lua_pushinteger(L, request->length);
    return 5;
}

/* RFC 9112 section 2.2. They count as part of the head, so that its deadline covers them. */
static size_t stray_empty_lines(tw_slice in)
{
    size_t len = 0;
    while (len < MAX_STRAY_BYTES && len + 2 <= in.len && memcmp(in.data + len, "\r\n", 2) == 0)
        len += 2;
    return len;
}

static int l_scan_request(lua_State *L, tw_scan *scan)
{
    const tw_http_limits *limits = lua_touserdata(L, lua_upvalueindex(1));
    size_t stray = stray_empty_lines(scan->in), len;
    tw_slice in = tw_slice_from(scan->in, stray);
    size_t seen_before = scan->seen > stray ? scan->seen - stray : 0, seen = seen_before;
    int status = tw_http_find_block(in, limits->max_head, &seen, &len);
    scan->seen = stray + seen;
    if (status == 400)
        return tw_push_refusal(L, status);
    if (len == 0) {
        int early = seen_before < limits->max_line + 2 ? tw_http_check_start(in, limits) : 0;
        return early || status ? tw_push_refusal(L, early ? early : status) : TW_NEED_MORE;
    }
    tw_slice head = {in.data, len};
    tw_http_request request;
    status = tw_http_parse_request(head, limits, &request);
    if (status) /* it stays unread: it may be HTTP/2's preface */
        return tw_push_refusal(L, status);
    scan->used = stray + len;
    return tw_push_request(L, &request, head, 0);
}

/*
 * read_request(conn). May wait.
 *   -> method, path, head, flags, [length, or -1 if chunked]
 *    | nil, status | nil, message, code
 */
static int l_read_request(lua_State *L)
{
    static const tw_scanner scanner = {"read_request", l_scan_request, true};
    return tw_conn_scan(L, &scanner);
}

/* http.request_reader(max_line, max_head, max_fields) -> read_request */
static int l_request_reader(lua_State *L)
{
    tw_http_limits limits = {(size_t)luaL_checkinteger(L, 1), (size_t)luaL_checkinteger(L, 2),
                             (size_t)luaL_checkinteger(L, 3), false};
    *(tw_http_limits *)lua_newuserdatauv(L, sizeof limits, 0) = limits;
    lua_pushcclosure(L, l_read_request, 1);
    return 1;
}

static int l_scan_chunk_size(lua_State *L, tw_scan *scan)
{
    size_t most = (size_t)lua_tointeger(L, 2) + 2;
    const char *lf = memchr(scan->in.data, '\n', scan->in.len < most ? scan->in.len : most);
    if (!lf)
        return scan->in.len < most ? TW_NEED_MORE : tw_push_refusal(L, 400);
    scan->used = (size_t)(lf - scan->in.data) + 1;
    int64_t size = scan->used > 2 && lf[-1] == '\r'
                       ? tw_http_parse_chunk_line((tw_slice){scan->in.data, scan->used - 2})
                       : -1;
    if (size < 0)
        return tw_push_refusal(L, 400);
    lua_pushinteger(L, size);
    return 1;
}

/* http.read_chunk_size(conn, max_line) -> size | nil, status | nil, message, code. May wait. */
static int l_read_chunk_size(lua_State *L)
{
    static const tw_scanner scanner = {"read_chunk_size", l_scan_chunk_size, false};
    return tw_conn_scan(L, &scanner);
}

static int l_scan_trailers(lua_State *L, tw_scan *scan)
{
    int status =
        tw_http_find_block(scan->in, (size_t)lua_tointeger(L, 2), &scan->seen, &scan->used);
    if (status || scan->used == 0)
        return status ? tw_push_refusal(L, status) : TW_NEED_MORE;
    tw_slice fields = {scan->in.data, scan->used}, name, value;
    lua_Integer count = 0;
    for (int next; (next = tw_http_next_field(&fields, &name, &value));)
        if (next < 0 || ++count > lua_tointeger(L, 3))
            return tw_push_refusal(L, next < 0 ? 400 : 431);
    lua_pushboolean(L, 1);
    return 1;
}

/* http.skip_trailers(conn, max_head, max_fields) -> true | as read_chunk_size. May wait. */
static int l_skip_trailers(lua_State *L)
{
    static const tw_scanner scanner = {"skip_trailers", l_scan_trailers, false};
    return tw_conn_scan(L, &scanner);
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

/* Pops a key, and adds the value to that key's list in the table, unless it keeps only the first.
 */
static void l_add_pair(lua_State *L, int table, tw_slice value, bool all)
{
    lua_pushvalue(L, -1);
    bool known = lua_rawget(L, table) != LUA_TNIL;
    if (!known) {
        lua_pop(L, 1);
        if (all)
            lua_createtable(L, 1, 0);
        else
            tw_push_unescaped(L, value, true);
    }
    if (all) {
        tw_push_unescaped(L, value, true);
        lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    }
    lua_rawset(L, table);
}

static int l_push_form(lua_State *L, tw_slice text, bool all)
{
    lua_createtable(L, 0, text.len == 0 ? 0 : memchr(text.data, '&', text.len) ? 4 : 1);
    int table = lua_gettop(L);
    for (size_t from = 0, len; from < text.len; from += len + 1) {
        tw_slice pair = tw_slice_from(text, from);
        const char *end = memchr(pair.data, '&', pair.len);
        len = pair.len = end ? (size_t)(end - pair.data) : pair.len;
        if (len == 0)
            continue;
        const char *equals = memchr(pair.data, '=', len);
        size_t key_len = equals ? (size_t)(equals - pair.data) : len;
        tw_push_unescaped(L, (tw_slice){pair.data, key_len}, true);
        l_add_pair(L, table, tw_slice_from(pair, key_len + (equals != NULL)), all);
    }
    return 1;
}

/* http.parse_form(text, [all]) -> table of first values, or with `all` of lists */
static int l_parse_form(lua_State *L)
{
    return l_push_form(L, tw_check_slice(L, 1), lua_toboolean(L, 2));
}

/* http.query(head, [all]) -> the target's query, as from parse_form */
static int l_query(lua_State *L)
{
    tw_slice target = l_check_target(L, 1);
    const char *mark = memchr(target.data, '?', target.len);
    size_t start = mark ? (size_t)(mark - target.data) + 1 : target.len;
    return l_push_form(L, tw_slice_from(target, start), lua_toboolean(L, 2));
}

/* http.unescape(text) -> decoded path text | nil */
static int l_unescape(lua_State *L)
{
    tw_push_unescaped(L, tw_check_slice(L, 1), false);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_http(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"request_reader", l_request_reader},
        {"read_chunk_size", l_read_chunk_size},
        {"skip_trailers", l_skip_trailers},
        {"target", l_target},
        {"parse_form", l_parse_form},
        {"query", l_query},
        {"unescape", l_unescape},
        {NULL, NULL},
    };
    static const struct {
        const char *name;
        int value;
    } flags[] = {{"OLD", TW_HTTP_OLD},
                 {"CLOSE", TW_HTTP_CLOSE},
                 {"HEAD_ONLY", TW_HTTP_HEAD_ONLY},
                 {"CONTINUE", TW_HTTP_CONTINUE},
                 {"CHUNKS", TW_HTTP_CHUNKS},
                 {"ESCAPED", TW_HTTP_ESCAPED},
                 {"SWITCHED", TW_HTTP_SWITCHED}};
    luaL_newlib(L, functions);
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++)
        tw_set_integer(L, flags[i].name, flags[i].value);
    tw_open_http_fields(L);
    tw_open_http_responses(L);
    tw_open_http_routes(L);
    return 1;
}
