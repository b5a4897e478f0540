/* Making the head of a reply, for either version, and writing it to an HTTP/1.1 connection. */
#include "lua/http/http.h"

#include "support/decimal.h"

#include <stdio.h>
#include <time.h>

enum { MAX_HEAD = 256 * 1024, SHORT_BODY = 512, STATUS_END = 1000, UNKNOWN = -1 };

typedef struct draft {
    int flags, status;
    int64_t declared; /* the app's own Content-Length */
    bool has_date, has_type;
    size_t len;
} draft;

/* Nothing that runs while a head is being put together can begin another. */
static char head[MAX_HEAD + SHORT_BODY];

/* How many replies have had each status, since the metrics last took these. */
static int64_t counts[STATUS_END];

static inline void l_add(lua_State *L, draft *r, tw_slice text)
{
    if (text.len > MAX_HEAD - r->len) {
        luaL_error(L, "the response headers are over %d KiB", MAX_HEAD / 1024);
        return;
    }
    memcpy(head + r->len, text.data, text.len);
    r->len += text.len;
}

static void l_add_integer(lua_State *L, draft *r, int64_t value)
{
    char digits[TW_DECIMAL_SIZE];
    l_add(L, r, (tw_slice){digits, tw_decimal_from_integer(digits, value)});
}

/* RFC 9110 section 5.6.7. strftime would follow the locale. */
static tw_slice date_field(void)
{
    static char field[64];
    static size_t len;
    static time_t made;
    time_t now = time(NULL);
    struct tm t;
    if (now != made && gmtime_r(&now, &t)) {
        made = now;
        len =
            (size_t)snprintf(field, sizeof field, "date: %.3s, %02d %.3s %d %02d:%02d:%02d GMT\r\n",
                             &"SunMonTueWedThuFriSat"[(size_t)t.tm_wday * 3], t.tm_mday,
                             &"JanFebMarAprMayJunJulAugSepOctNovDec"[(size_t)t.tm_mon * 3],
                             t.tm_year + 1900, t.tm_hour, t.tm_min, t.tm_sec);
    }
    return (tw_slice){field, len};
}

/* Most replies have the status of the one before. */
static tw_slice status_line(int status)
{
    static char line[64];
    static size_t len;
    static int made;
    if (status != made) {
        made = status;
        len =
            (size_t)(stpcpy(stpcpy(stpcpy(line, "HTTP/1.1 000 "), tw_http_reason(status)), "\r\n") -
                     line);
        tw_decimal_from_integer(line + strlen("HTTP/1.1 "), status);
    }
    return (tw_slice){line, len};
}

/* The value is on top of the stack. Framing is the server's, so those fields are only noted. */
static inline void l_add_field(lua_State *L, draft *r, tw_slice name, int type)
{
    char digits[TW_DECIMAL_SIZE];
    tw_slice value = {digits, 0};
    if (type == LUA_TSTRING)
        value.data = lua_tolstring(L, -1, &value.len);
    else if (lua_isinteger(L, -1))
        value.len = tw_decimal_from_integer(digits, lua_tointeger(L, -1));
    else if (type == LUA_TNUMBER)
        value.len = (size_t)snprintf(digits, sizeof digits, "%.15g", lua_tonumber(L, -1));
    else
        luaL_error(L, "response header '%s' is a %s value", name.data, luaL_typename(L, -1));
    if (!tw_http_is_field_value(value))
        luaL_error(L, "response header '%s' has a control character in its value", name.data);

    if (tw_http_equal(name, TW_SLICE("content-length"))) {
        if (r->declared != UNKNOWN || (r->declared = tw_http_parse_length(value)) < 0)
            luaL_error(L, "response header '%s' is not one whole number", name.data);
    } else if (r->status != 101 && tw_http_equal(name, TW_SLICE("connection"))) {
        r->flags |= tw_http_list_has(value, TW_SLICE("close")) ? TW_HTTP_CLOSE : 0;
    } else if (tw_http_equal(name, TW_SLICE("transfer-encoding"))) {
        if (!tw_http_equal(value, TW_SLICE("chunked")))
            luaL_error(L, "response header '%s' can only be chunked", name.data);
    } else {
        r->has_type |= tw_http_equal(name, TW_SLICE("content-type"));
        r->has_date |= tw_http_equal(name, TW_SLICE("date"));
        l_add(L, r, name);
        l_add(L, r, TW_SLICE(": "));
        l_add(L, r, value);
        l_add(L, r, TW_SLICE("\r\n"));
    }
}

static void l_add_fields(lua_State *L, draft *r)
{
    for (lua_pushnil(L); lua_next(L, TW_REPLY_HEADERS); lua_pop(L, 1)) {
        tw_slice name = {"", 0};
        if (lua_type(L, -2) == LUA_TSTRING)
            name.data = lua_tolstring(L, -2, &name.len);
        if (!tw_http_is_token(name))
            luaL_error(L,
                       "a response header's name must be a string of letters, digits and dashes");
        int type = lua_type(L, -1);
        if (type == LUA_TTABLE) {
            for (lua_Integer i = 1; (type = lua_rawgeti(L, -1, i)) != LUA_TNIL; i++, lua_pop(L, 1))
                l_add_field(L, r, name, type);
            lua_pop(L, 1);
        } else if (type != LUA_TBOOLEAN || lua_toboolean(L, -1)) {
            l_add_field(L, r, name, type);
        } else { /* false asks for no type, not for the default */
            r->has_type |= tw_http_equal(name, TW_SLICE("content-type"));
        }
    }
}

/* RFC 9112 section 6. Returns the length that the body must have, or UNKNOWN. */
static int64_t l_add_framing(lua_State *L, draft *r, int status, int64_t length)
{
    if (status < 200 || status == 204 || status == 304) {
        r->flags |= TW_HTTP_HEAD_ONLY;
        return 0;
    }
    bool stands_for_a_get = r->flags & TW_HTTP_HEAD_ONLY && length == 0;
    if (r->declared != UNKNOWN && length != UNKNOWN && r->declared != length && !stands_for_a_get)
        luaL_error(L, "content-length is %I, but the body has %I bytes", (lua_Integer)r->declared,
                   (lua_Integer)length);
    length = r->declared != UNKNOWN ? r->declared : length;

    /* Left to guess, a browser would take echoed text for HTML. */
    if (!r->has_type && length != 0)
        l_add(L, r, TW_SLICE("content-type: text/plain; charset=utf-8\r\n"));
    if (length != UNKNOWN) {
        l_add(L, r, TW_SLICE("content-length: "));
        l_add_integer(L, r, length);
        l_add(L, r, TW_SLICE("\r\n"));
    } else if (r->flags & TW_HTTP_OLD) {
        r->flags |= r->flags & TW_HTTP_HEAD_ONLY ? 0 : TW_HTTP_CLOSE;
    } else {
        r->flags |= TW_HTTP_CHUNKS;
        l_add(L, r, TW_SLICE("transfer-encoding: chunked\r\n"));
    }
    return length;
}

static int64_t l_make_head(lua_State *L, draft *r, int64_t length)
{
    int valid;
    lua_Integer number = lua_tointegerx(L, TW_REPLY_STATUS, &valid);
    if (!valid && lua_type(L, TW_REPLY_STATUS) != LUA_TNUMBER) /* often a body, so not shown */
        luaL_error(L,
                   "an app must return a status first, as in `return 200, headers, body`, not %s%s",
                   lua_isnil(L, TW_REPLY_STATUS) ? "" : "a ", luaL_typename(L, TW_REPLY_STATUS));
    if (!valid || (number != 101 && (number < 200 || number >= STATUS_END)))
        luaL_error(L, "an app must return a status from 200 to 999, not %s",
                   luaL_tolstring(L, TW_REPLY_STATUS, NULL));
    int status = r->status = (int)number;
    if (status == 101) /* whatever the client said of closing, it said of HTTP */
        r->flags = TW_HTTP_SWITCHED;
    l_add(L, r, status_line(status));

    if (lua_istable(L, TW_REPLY_HEADERS))
        l_add_fields(L, r);
    else if (!lua_isnil(L, TW_REPLY_HEADERS))
        luaL_error(L, "an app must return headers in a table, not a %s",
                   luaL_typename(L, TW_REPLY_HEADERS));
    length = l_add_framing(L, r, status, length);
    if (!r->has_date)
        l_add(L, r, date_field());
    if (r->flags & TW_HTTP_CLOSE)
        l_add(L, r, TW_SLICE("connection: close\r\n"));
    else if (r->flags & TW_HTTP_OLD)
        l_add(L, r, TW_SLICE("connection: keep-alive\r\n"));
    l_add(L, r, TW_SLICE("\r\n"));
    return length;
}

tw_reply tw_make_reply(lua_State *L)
{
    draft r = {.flags = (int)luaL_checkinteger(L, TW_REPLY_FLAGS), .declared = UNKNOWN};
    bool whole = lua_type(L, TW_REPLY_BODY) == LUA_TSTRING;
    int64_t length =
        whole ? (int64_t)lua_rawlen(L, TW_REPLY_BODY) : luaL_optinteger(L, TW_REPLY_BODY, UNKNOWN);
    length = l_make_head(L, &r, length);
    return (tw_reply){.head = {head, r.len},
                      .flags = r.flags,
                      .status = r.status,
                      .length = length,
                      .has_body = whole && !(r.flags & TW_HTTP_HEAD_ONLY)};
}

int tw_push_reply_outcome(lua_State *L, const tw_reply *reply)
{
    counts[reply->status]++;
    lua_pushinteger(L, reply->flags);
    if (reply->length == UNKNOWN)
        return 1;
    lua_pushinteger(L, reply->length);
    return 2;
}

/*
 * http.write_response(conn, flags, status, headers, body) -> flags, [length] | nil, message, code
 * `body` is the whole of it, or the length of what the caller will write, or nil if that is not
 * known. Raises on a bad status or header, having written nothing. May wait.
 */
static int l_write_response(lua_State *L)
{
    lua_settop(L, TW_REPLY_BODY);
    tw_conn *conn = tw_conn_check(L, TW_REPLY_TO);
    tw_reply reply = tw_make_reply(L);
    size_t len = reply.head.len + (reply.has_body ? (size_t)reply.length : 0);
    if (!tw_conn_begin_write(L, conn, "write_response", len))
        return tw_conn_await_room(L, conn, l_write_response);
    if (reply.has_body && reply.length <= SHORT_BODY) { /* a copy costs less than a write */
        memcpy(head + reply.head.len, lua_tostring(L, TW_REPLY_BODY), (size_t)reply.length);
        reply.head.len += (size_t)reply.length;
        reply.has_body = false;
    }
    if (reply.length == UNKNOWN && !(reply.flags & (TW_HTTP_CHUNKS | TW_HTTP_HEAD_ONLY)))
        tw_conn_guard_end(conn); /* only the close will mark the end of this body */
    tw_conn_write_bytes(L, conn, reply.head);
    if (reply.has_body)
        tw_conn_write_string(L, conn, TW_REPLY_BODY);
    return tw_push_reply_outcome(L, &reply);
}

/* http.reason(status) -> phrase */
static int l_reason(lua_State *L)
{
    lua_pushstring(L, tw_http_reason((int)luaL_checkinteger(L, 1)));
    return 1;
}

/* http.take_counts() -> { [status] = replies since the last call } */
static int l_take_counts(lua_State *L)
{
    lua_newtable(L);
    for (int status = 0; status < STATUS_END; status++) {
        if (counts[status] > 0) {
            lua_pushinteger(L, counts[status]);
            lua_rawseti(L, -2, status);
        }
    }
    memset(counts, 0, sizeof counts);
    return 1;
}

void tw_open_http_responses(lua_State *L)
{
    static const luaL_Reg functions[] = {{"write_response", l_write_response},
                                         {"reason", l_reason},
                                         {"take_counts", l_take_counts},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
