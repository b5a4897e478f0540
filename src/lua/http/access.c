/* A request's line in the access log. */
#include "lua/http/http.h"

#include "wire/log/access_line.h"
#include "wire/log/printable.h"

enum { HEAD = 3, STATUS, BYTES, STARTED, REQUEST, SENT }; /* the arguments of log_request */
enum { USER_KEY = 1, CLIENT_KEY, ID_KEY, BACKEND_KEY };   /* and its upvalues */

enum { CLIENT_LEFT = 499 }; /* as in nginx */

static tw_slice masked(char out[TW_ACCESS_FIELD], tw_slice text)
{
    if (text.len > TW_ACCESS_FIELD)
        text.len = TW_ACCESS_FIELD;
    return (tw_slice){out, text.len > 0 ? tw_mask_secrets(out, text) : 0};
}

/* Takes a line off `head`, and gives it without its CRLF. */
static tw_slice next_line(tw_slice *head)
{
    const char *end = memchr(head->data, '\r', head->len);
    tw_slice line = {head->data, end ? (size_t)(end - head->data) : head->len};
    *head = tw_slice_from(*head, line.len + 2 < head->len ? line.len + 2 : head->len);
    return line;
}

/* For a lower-case prefix of 8 to 16 bytes. Setting the case bit turns only control characters
 * into "-" or ":", and a valid head has none. */
static inline bool begins_with(tw_slice line, tw_slice prefix)
{
    const uint64_t LOWER = 0x2020202020202020;
    uint64_t first, last, want_first, want_last;
    if (line.len < prefix.len)
        return false;
    memcpy(&first, line.data, sizeof first);
    memcpy(&want_first, prefix.data, sizeof first);
    memcpy(&last, line.data + prefix.len - sizeof last, sizeof last);
    memcpy(&want_last, prefix.data + prefix.len - sizeof last, sizeof last);
    return (first | LOWER) == want_first && (last | LOWER) == want_last;
}

static inline tw_slice value_of(tw_slice line, tw_slice prefix)
{
    tw_slice value = tw_slice_from(line, prefix.len);
    while (value.len > 0 && (value.data[0] == ' ' || value.data[0] == '\t'))
        value = tw_slice_from(value, 1);
    return value;
}

static inline void take_field(tw_slice line, tw_slice prefix, tw_slice *value)
{
    if (begins_with(line, prefix))
        *value = value_of(line, prefix);
}

/* The host of a Host field or of a target in absolute form, without its port. */
static tw_slice host_of(tw_slice text)
{
    size_t len = 0;
    for (bool in_brackets = false; len < text.len; len++) {
        char c = text.data[len];
        if (c == '/' || c == '?' || c == ' ' || (c == ':' && !in_brackets))
            break;
        in_brackets = c == '[' || (in_brackets && c != ']');
    }
    return (tw_slice){text.data, len};
}

/* What follows the scheme of a request line's target, which overrules the Host field. */
static tw_slice after_scheme(tw_slice line)
{
    const char *space = memchr(line.data, ' ', line.len);
    tw_slice target = tw_slice_from(line, space ? (size_t)(space + 1 - line.data) : line.len);
    const char *mark =
        target.len > 0 && target.data[0] != '/' ? memmem(target.data, target.len, "://", 3) : NULL;
    return tw_slice_from(target, mark ? (size_t)(mark + 3 - target.data) : target.len);
}

/* Pushes a field of the request itself, and gives it as text. */
static tw_slice l_push_field(lua_State *L, int key)
{
    lua_pushvalue(L, lua_upvalueindex(key));
    return lua_rawget(L, REQUEST) == LUA_TNIL ? TW_SLICE("") : tw_to_slice(L, -1);
}

/*
 * http.log_request(log, conn, head, status, bytes, started, req, [sent]). `sent` is the reply's
 * flags; without them the client has left. The user is req's `user`.
 */
static int l_log_request(lua_State *L)
{
    const tw_slice HOST = TW_SLICE("host:");
    static char request[TW_ACCESS_FIELD], referer[TW_ACCESS_FIELD];
    luaL_checktype(L, REQUEST, LUA_TTABLE);
    int answered;
    lua_Integer sent = lua_tointegerx(L, SENT, &answered);
    bool has_body = answered && !(sent & (TW_HTTP_HEAD_ONLY | TW_HTTP_SWITCHED));
    tw_access_entry entry = {
        .status = answered ? lua_tointeger(L, STATUS) : CLIENT_LEFT,
        .bytes = has_body ? lua_tointeger(L, BYTES) : 0,
        .started = luaL_checknumber(L, STARTED),
    };
    entry.user = l_push_field(L, USER_KEY);
    entry.id = l_push_field(L, ID_KEY);
    entry.backend = l_push_field(L, BACKEND_KEY);
    tw_slice client = l_push_field(L, CLIENT_KEY);
    entry.client = client.len > 0 ? client.data : NULL;

    tw_slice head = tw_check_slice(L, HEAD);
    tw_slice first = next_line(&head), host = after_scheme(first);
    entry.request = masked(request, first);
    while (head.len > 0) {
        tw_slice line = next_line(&head);
        take_field(line, TW_SLICE("referer:"), &entry.referer);
        take_field(line, TW_SLICE("user-agent:"), &entry.agent);
        if (host.len == 0 && line.len > HOST.len &&
            tw_http_equal((tw_slice){line.data, HOST.len}, HOST))
            host = value_of(line, HOST);
    }
    entry.host = host_of(host);
    entry.referer = masked(referer, entry.referer);
    tw_log_access(L, &entry);
    return 0;
}

/* http.mask(url) -> the URL without its secrets */
static int l_mask(lua_State *L)
{
    tw_slice text = tw_check_slice(L, 1);
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, text.len);
    luaL_pushresultsize(&buffer, tw_mask_secrets(out, text));
    return 1;
}

void tw_open_http_access(lua_State *L)
{
    lua_pushliteral(L, "user");
    lua_pushliteral(L, "tw.forwarded_for");
    lua_pushliteral(L, "tw.id");
    lua_pushliteral(L, "tw.backend");
    lua_pushcclosure(L, l_log_request, 4);
    lua_setfield(L, -2, "log_request");
    lua_pushcfunction(L, l_mask);
    lua_setfield(L, -2, "mask");
}
