/* Reading a request: its head, and the framing of its chunks. */
#include "lua/http/http.h"

enum { MAX_STRAY_BYTES = 16, MAX_ARRIVED_BODY = 64 * 1024 };

enum { RESULTS_WITH_LENGTH = 3 };

/* The upvalues of a function that makes requests. Each key is one, to save looking up its text. */
enum { METHOD_KEY = 1, PATH_KEY, HEAD_KEY, CONN_KEY, ESCAPED_KEY, METATABLE, SETTINGS };

enum { REQUEST_SIZE = 8 }; /* the next three fields cost no rehash */

void tw_push_request_maker(lua_State *L, lua_CFunction maker)
{
    static const char *const keys[] = {"method", "path", "tw.head", "tw.conn", "tw.escaped"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        lua_pushstring(L, keys[i]);
    luaL_newmetatable(L, TW_REQUEST_TYPE);
    lua_rotate(L, -SETTINGS, -1);
    lua_pushcclosure(L, maker, SETTINGS);
}

int tw_push_refusal(lua_State *L, int status)
{
    luaL_pushfail(L);
    lua_pushinteger(L, status);
    return 2;
}

int tw_push_request(lua_State *L, const tw_http_request *request, tw_slice head, int kept, int conn)
{
    bool escaped = !request->is_plain && tw_http_is_ambiguous(request->path);
    lua_createtable(L, 0, REQUEST_SIZE);
    lua_pushvalue(L, lua_upvalueindex(PATH_KEY));
    if (request->is_plain)
        tw_push_slice(L, request->path);
    else if (!tw_push_unescaped(L, request->path, false)) /* a NUL, or a % that starts no escape */
        escaped = true;
    if (escaped && memmem(request->path.data, request->path.len, "%00", 3))
        return tw_push_refusal(L, 400);
    if (escaped) /* the path is ambiguous, and is left for Lua to make */
        lua_pop(L, 2);
    else
        lua_rawset(L, -3);
    lua_pushvalue(L, lua_upvalueindex(METHOD_KEY));
    tw_push_slice(L, request->method);
    lua_rawset(L, -3);
    lua_pushvalue(L, lua_upvalueindex(HEAD_KEY));
    if (kept)
        lua_pushvalue(L, kept);
    else
        tw_push_slice(L, head);
    lua_rawset(L, -3);
    lua_pushvalue(L, lua_upvalueindex(CONN_KEY));
    lua_pushvalue(L, conn);
    lua_rawset(L, -3);
    lua_pushvalue(L, lua_upvalueindex(ESCAPED_KEY));
    lua_pushboolean(L, escaped);
    lua_rawset(L, -3);
    lua_pushvalue(L, lua_upvalueindex(METATABLE));
    lua_setmetatable(L, -2);
    lua_pushinteger(
        L, (request->minor == 0 ? TW_HTTP_OLD : 0) | (request->keep_alive ? 0 : TW_HTTP_CLOSE) |
               (tw_slice_is(request->method, TW_SLICE("HEAD")) ? TW_HTTP_HEAD_ONLY : 0) |
               (request->expects_continue ? TW_HTTP_CONTINUE : 0) |
               (tw_is_behind() ? TW_HTTP_BEHIND : 0));
    if (request->length == TW_HTTP_NO_BODY || request->length == 0)
        return RESULTS_WITH_LENGTH - 1;
    lua_pushinteger(L, request->length);
    return RESULTS_WITH_LENGTH;
}

/* RFC 9112 section 2.2. They count as part of the head, so that its deadline covers them. */
static size_t stray_empty_lines(tw_slice in)
{
    size_t len = 0;
    while (len < MAX_STRAY_BYTES && len + 2 <= in.len && memcmp(in.data + len, "\r\n", 2) == 0)
        len += 2;
    return len;
}

enum { MORE = -2, MALFORMED = -1 };

/*
 * Takes a size line off `in`, and before it the CRLF that ends an earlier chunk's data. A response
 * is read leniently: a bare LF may stand for either CRLF, and blanks may surround the size.
 */
static int64_t take_chunk_size(tw_slice *in, bool after_data, size_t max_line, bool lenient)
{
    size_t skipped = after_data ? 2 : 0, most = max_line + 2;
    if (lenient && after_data && in->len > 0 && in->data[0] == '\n')
        skipped = 1;
    else if (after_data && in->len > 0 &&
             (in->data[0] != '\r' || (in->len > 1 && in->data[1] != '\n')))
        return MALFORMED;
    if (in->len <= skipped)
        return MORE;
    tw_slice line = tw_slice_from(*in, skipped);
    const char *lf = memchr(line.data, '\n', line.len < most ? line.len : most);
    if (!lf)
        return line.len < most ? MORE : MALFORMED;
    size_t len = (size_t)(lf - line.data);
    bool has_cr = len > 0 && lf[-1] == '\r';
    tw_slice text = {line.data, len - has_cr};
    if (lenient) {
        const char *extension = memchr(text.data, ';', text.len);
        text.len = extension ? (size_t)(extension - text.data) : text.len;
        text = tw_http_trim(text);
    }
    int64_t size = has_cr || lenient ? tw_http_parse_chunk_line(text) : MALFORMED;
    if (size >= 0)
        *in = tw_slice_from(line, len + 1);
    return size;
}

/*
 * Pushes the data of the chunks that are whole. The line of the first, which gave `size`, is off
 * `in` already. Returns what take_chunk_size gave for the one after them.
 */
static int64_t l_push_chunks(lua_State *L, tw_slice *in, int64_t size, size_t max_line,
                             bool lenient)
{
    luaL_Buffer data;
    char *start = luaL_buffinitsize(L, &data, size > 0 && (uint64_t)size <= in->len ? in->len : 0);
    size_t len = 0;
    while (size > 0 && (uint64_t)size <= in->len) {
        memcpy(start + len, in->data, (size_t)size);
        len += (size_t)size;
        *in = tw_slice_from(*in, (size_t)size);
        size = take_chunk_size(in, true, max_line, lenient);
    }
    luaL_pushresultsize(&data, len);
    return size;
}

typedef struct reader {
    tw_http_limits head;
    size_t max_chunk_line;
} reader;

/*
 * A small body usually comes with its head. If all of it has, this pushes it and returns how much
 * of `in` it took. Otherwise it returns 0, and the body is read, or refused, when the app asks.
 */
static size_t l_push_arrived_body(lua_State *L, tw_slice in, int64_t length, size_t max_chunk_line)
{
    tw_slice rest = {in.data, in.len < MAX_ARRIVED_BODY ? in.len : MAX_ARRIVED_BODY};
    if (length != TW_HTTP_CHUNKED) {
        if ((uint64_t)length > rest.len)
            return 0;
        lua_pushlstring(L, in.data, (size_t)length);
        return (size_t)length;
    }
    int64_t size = take_chunk_size(&rest, false, max_chunk_line, false);
    size = l_push_chunks(L, &rest, size, max_chunk_line, false);
    if (size == 0 && rest.len >= 2 && memcmp(rest.data, "\r\n", 2) == 0)
        return (size_t)(rest.data - in.data) + 2;
    lua_pop(L, 1);
    return 0;
}

static int l_scan_request(lua_State *L, tw_scan *scan)
{
    const reader *settings = lua_touserdata(L, lua_upvalueindex(SETTINGS));
    const tw_http_limits *limits = &settings->head;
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
    int results = tw_push_request(L, &request, head, 0, 1);
    if (results < RESULTS_WITH_LENGTH || request.expects_continue)
        return results;
    size_t taken =
        l_push_arrived_body(L, tw_slice_from(in, len), request.length, settings->max_chunk_line);
    scan->used += taken;
    return results + (taken > 0);
}

/*
 * read_request(conn). May wait.
 *   -> request, flags, [length, or -1 if chunked], [the whole body]
 *    | nil, status | nil, message, code
 */
static int l_read_request(lua_State *L)
{
    static const tw_scanner scanner = {"read_request", l_scan_request, true};
    return tw_conn_scan(L, &scanner);
}

/* http.request_reader(max_line, max_head, max_fields, max_chunk_line) -> read_request */
static int l_request_reader(lua_State *L)
{
    tw_http_limits limits = {(size_t)luaL_checkinteger(L, 1), (size_t)luaL_checkinteger(L, 2),
                             (size_t)luaL_checkinteger(L, 3), false};
    reader settings = {limits, (size_t)luaL_checkinteger(L, 4)};
    *(reader *)lua_newuserdatauv(L, sizeof settings, 0) = settings;
    tw_push_request_maker(L, l_read_request);
    return 1;
}

static int l_scan_chunks(lua_State *L, tw_scan *scan)
{
    size_t max_line = (size_t)lua_tointeger(L, 2);
    tw_slice in = scan->in;
    bool lenient = lua_toboolean(L, 4);
    int64_t size = take_chunk_size(&in, lua_toboolean(L, 3), max_line, lenient);
    if (size < 0)
        return size == MORE ? TW_NEED_MORE : tw_push_refusal(L, 400);

    size = l_push_chunks(L, &in, size, max_line, lenient);
    scan->used = scan->in.len - in.len;
    if (size < 0) /* the next call waits for that line, or refuses it */
        return 1;
    lua_pushinteger(L, size);
    return 2;
}

/*
 * http.read_chunks(conn, max_line, after_data, lenient). May wait.
 *   -> the data of the chunks that have come whole, [the size of the next, whose line is read]
 *    | nil, status | nil, message, code
 */
static int l_read_chunks(lua_State *L)
{
    static const tw_scanner scanner = {"read_chunks", l_scan_chunks, false};
    lua_settop(L, 4);
    return tw_conn_scan(L, &scanner);
}

static int l_scan_trailers(lua_State *L, tw_scan *scan)
{
    size_t max = (size_t)lua_tointeger(L, 2);
    bool lenient = lua_toboolean(L, 4);
    int status = lenient ? tw_http_find_lenient_block(scan->in, max, &scan->seen, &scan->used)
                         : tw_http_find_block(scan->in, max, &scan->seen, &scan->used);
    if (status || scan->used == 0)
        return status ? tw_push_refusal(L, status) : TW_NEED_MORE;
    tw_slice fields = {scan->in.data, scan->used}, name, value;
    lua_Integer count = 0;
    for (int next; !lenient && (next = tw_http_next_field(&fields, &name, &value));)
        if (next < 0 || ++count > lua_tointeger(L, 3))
            return tw_push_refusal(L, next < 0 ? 400 : 431);
    lua_pushboolean(L, 1);
    return 1;
}

/* http.skip_trailers(conn, max_head, max_fields, lenient) -> true | as read_chunks. May wait. */
static int l_skip_trailers(lua_State *L)
{
    static const tw_scanner scanner = {"skip_trailers", l_scan_trailers, false};
    lua_settop(L, 4);
    return tw_conn_scan(L, &scanner);
}

TW_EXPORT int luaopen_tidewheel_core_http(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"request_reader", l_request_reader},
        {"read_chunks", l_read_chunks},
        {"skip_trailers", l_skip_trailers},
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
                 {"BEHIND", TW_HTTP_BEHIND},
                 {"SWITCHED", TW_HTTP_SWITCHED}};
    luaL_newlib(L, functions);
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++)
        tw_set_integer(L, flags[i].name, flags[i].value);
    luaL_newmetatable(L, TW_REQUEST_TYPE);
    lua_setfield(L, -2, "REQUEST");
    tw_open_http_access(L);
    tw_open_http_fields(L);
    tw_open_http_responses(L);
    tw_open_http_routes(L);
    tw_open_http_text(L);
    return 1;
}
