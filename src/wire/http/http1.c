#include "wire/http/http1.h"

#include <string.h>

enum { BAD = 400 };

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static int hex_value(char c)
{
    char lower = (char)(c | 0x20);
    return is_digit(c) ? c - '0' : lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

/* What each character may be part of: RFC 9110 section 5.6.2, and RFC 3986 section 3.2.2. */
enum { TOKEN = 1, HOST = 2, PATH = 4, ANY = TOKEN | HOST | PATH };

/* In a path, some server takes it to start a segment, a parameter or an escape. */
enum { DIVIDER = 8 };

/* clang-format off */
static const uint8_t ROLES[256] = {
    ['0' ... '9'] = ANY, ['A' ... 'Z'] = ANY, ['a' ... 'z'] = ANY,
    ['!'] = ANY, ['$'] = ANY, ['&'] = ANY, ['\''] = ANY, ['*'] = ANY, ['+'] = ANY,
    ['-'] = ANY, ['.'] = ANY, ['_'] = ANY, ['~'] = ANY, ['%'] = ANY | DIVIDER,
    ['#'] = TOKEN, ['^'] = TOKEN | PATH, ['`'] = TOKEN | PATH, ['|'] = TOKEN | PATH,
    ['('] = HOST | PATH, [')'] = HOST | PATH, [','] = HOST | PATH, [':'] = HOST | PATH,
    [';'] = HOST | PATH | DIVIDER, ['='] = HOST | PATH, ['['] = HOST | PATH, [']'] = HOST | PATH,
    ['/'] = PATH | DIVIDER, ['@'] = PATH,
    /* No URI has these, but browsers and scripts send them unescaped. */
    ['"'] = PATH, ['<'] = PATH, ['>'] = PATH, ['{'] = PATH, ['}'] = PATH,
    ['\\'] = PATH | DIVIDER, [0x80 ... 0xff] = PATH,
};
/* clang-format on */

/* How many of the first characters can have that role. */
static inline size_t span(tw_slice text, int role)
{
    size_t len = 0;
    while (len < text.len && ROLES[(unsigned char)text.data[len]] & role)
        len++;
    return len;
}

/* How much of the text is a path that has no escape, and that every server reads alike. */
static inline size_t plain_span(tw_slice text)
{
    for (size_t len = 0;; len++) {
        while (len < text.len && (ROLES[(unsigned char)text.data[len]] & (PATH | DIVIDER)) == PATH)
            len++;
        if (len == text.len || text.data[len] != '/' ||
            (len + 1 < text.len && (text.data[len + 1] == '/' || text.data[len + 1] == '.')))
            return len;
    }
}

/* With or without a port. */
static bool is_host(tw_slice text)
{
    return span(text, HOST) == text.len;
}

/* How far it is to the first control character other than a tab, eight bytes at a time. */
static inline size_t value_span(tw_slice text)
{
    const uint64_t ones = 0x0101010101010101;
    size_t len = 0;
    for (;; len++) {
        for (uint64_t word; len + sizeof word <= text.len; len += sizeof word) {
            memcpy(&word, text.data + len, sizeof word);
            uint64_t del = word ^ (ones * 0x7f);
            if ((((word - ones * ' ') & ~word) | ((del - ones) & ~del)) & (ones * 0x80))
                break;
        }
        while (len < text.len && (unsigned char)text.data[len] >= ' ' && text.data[len] != 0x7f)
            len++;
        if (len == text.len || text.data[len] != '\t')
            return len;
    }
}

tw_slice tw_http_trim(tw_slice text)
{
    while (text.len > 0 && is_blank(text.data[0]))
        text = tw_slice_from(text, 1);
    while (text.len > 0 && is_blank(text.data[text.len - 1]))
        text.len--;
    return text;
}

static bool starts_with_crlf(tw_slice text)
{
    return text.len >= 2 && text.data[0] == '\r' && text.data[1] == '\n';
}

bool tw_http_is_token(tw_slice text)
{
    return text.len > 0 && span(text, TOKEN) == text.len;
}

bool tw_http_is_field_value(tw_slice text)
{
    return value_span(text) == text.len;
}

bool tw_http_list_has(tw_slice list, tw_slice lower)
{
    for (;;) {
        const char *comma = memchr(list.data, ',', list.len);
        size_t len = comma ? (size_t)(comma - list.data) : list.len;
        if (tw_http_equal(tw_http_trim((tw_slice){list.data, len}), lower))
            return true;
        if (!comma)
            return false;
        list = tw_slice_from(list, len + 1);
    }
}

static inline int find_block(tw_slice in, size_t max, size_t *seen, size_t *len, bool lenient)
{
    size_t end = in.len < max ? in.len : max;
    *len = 0;
    for (const char *lf; *seen < end && (lf = memchr(in.data + *seen, '\n', end - *seen));) {
        size_t at = (size_t)(lf - in.data);
        *seen = at + 1;
        bool has_cr = at > 0 && lf[-1] == '\r';
        if (!has_cr && !lenient)
            return BAD;
        size_t text_end = at - has_cr;
        if (text_end == 0 || in.data[text_end - 1] == '\n') {
            *len = at + 1;
            return 0;
        }
    }
    *seen = end;
    return in.len >= max ? 431 : 0;
}

int tw_http_find_block(tw_slice in, size_t max, size_t *seen, size_t *len)
{
    return find_block(in, max, seen, len, false);
}

int tw_http_find_lenient_block(tw_slice in, size_t max, size_t *seen, size_t *len)
{
    return find_block(in, max, seen, len, true);
}

int tw_http_next_field(tw_slice *fields, tw_slice *name, tw_slice *value)
{
    if (starts_with_crlf(*fields))
        return 0;
    *name = (tw_slice){fields->data, span(*fields, TOKEN)};
    if (name->len == 0 || name->len == fields->len || fields->data[name->len] != ':')
        return -1;
    tw_slice rest = tw_slice_from(*fields, name->len + 1);
    size_t len = value_span(rest);
    if (!starts_with_crlf(tw_slice_from(rest, len)))
        return -1;
    *value = tw_http_trim((tw_slice){rest.data, len});
    *fields = tw_slice_from(rest, len + 2);
    return 1;
}

int64_t tw_http_parse_length(tw_slice digits)
{
    int64_t length = 0;
    for (size_t i = 0; i < digits.len; i++) {
        if (!is_digit(digits.data[i]) || length >= INT64_MAX / 10)
            return -1;
        length = length * 10 + (digits.data[i] - '0');
    }
    return digits.len > 0 ? length : -1;
}

/* RFC 9112 section 3.2: a path, "*" for OPTIONS, or a whole http URI. */
static int find_path(tw_http_request *request, size_t path_end)
{
    tw_slice path = {request->target.data, path_end};
    request->path = path;
    if (path.data[0] == '/')
        return 0;
    if (tw_slice_is(request->target, TW_SLICE("*")))
        return tw_slice_is(request->method, TW_SLICE("OPTIONS")) ? 0 : BAD;
    if (tw_slice_is(request->method, TW_SLICE("CONNECT")))
        return 501;

    size_t scheme = span(path, TOKEN);
    tw_slice name = {path.data, scheme};
    if ((!tw_http_equal(name, TW_SLICE("http")) && !tw_http_equal(name, TW_SLICE("https"))) ||
        path.len <= scheme + 3 || memcmp(path.data + scheme, "://", 3) != 0)
        return BAD;
    path = tw_slice_from(path, scheme + 3);
    const char *slash = memchr(path.data, '/', path.len);
    tw_slice authority = {path.data, slash ? (size_t)(slash - path.data) : path.len};
    request->path = slash ? tw_slice_from(path, authority.len) : TW_SLICE("/");
    /* It stands for the Host field, and cannot name a user (RFC 9110 section 4.2). */
    return authority.len > 0 && authority.data[0] != ':' && is_host(authority) ? 0 : BAD;
}

/* `line` lacks its CRLF. */
static int parse_request_line(tw_slice line, bool framed, tw_http_request *request)
{
    request->method = (tw_slice){line.data, span(line, TOKEN)};
    if (request->method.len == 0 || request->method.len == line.len ||
        line.data[request->method.len] != ' ')
        return BAD;

    tw_slice rest = tw_slice_from(line, request->method.len + 1);
    size_t plain = plain_span(rest);
    size_t path_end = plain + span(tw_slice_from(rest, plain), PATH), len = path_end;
    request->is_plain = plain == path_end;
    while (len < rest.len && rest.data[len] == '?')
        len += 1 + span(tw_slice_from(rest, len + 1), PATH);
    request->target = (tw_slice){rest.data, len};

    const char *version = rest.data + len;
    if (len == 0 || rest.len - len != strlen(" HTTP/1.1") || memcmp(version, " HTTP/", 6) != 0 ||
        !is_digit(version[6]) || version[7] != '.' || !is_digit(version[8]))
        return BAD;
    request->minor = version[8] != '0' || framed;
    return version[6] != '1' + framed ? 505 : find_path(request, path_end);
}

static int check_line_length(tw_slice in, const tw_http_limits *limits, const char **lf)
{
    size_t most = limits->max_line + 2;
    *lf = memchr(in.data, '\n', in.len < most ? in.len : most);
    return !*lf && in.len >= most ? 414 : 0;
}

int tw_http_check_start(tw_slice in, const tw_http_limits *limits)
{
    const char *lf;
    tw_http_request request;
    if (in.len > 0 && in.data[0] != '\r' && !(ROLES[(unsigned char)in.data[0]] & TOKEN))
        return BAD;
    int status = check_line_length(in, limits, &lf);
    if (status || !lf)
        return status;
    return parse_request_line((tw_slice){in.data, (size_t)(lf - in.data) - 1}, false, &request);
}

typedef struct findings {
    bool host, close, keep_alive;
} findings;

/* The fields that requests and responses have in common. */
static inline int note_framing(tw_slice name, tw_slice value, int minor, int64_t *length,
                               findings *found)
{
    if (tw_http_equal(name, TW_SLICE("content-length"))) {
        if (*length != TW_HTTP_NO_BODY || (*length = tw_http_parse_length(value)) < 0)
            return BAD;
    } else if (tw_http_equal(name, TW_SLICE("transfer-encoding"))) {
        if (*length != TW_HTTP_NO_BODY || minor == 0 || !tw_http_equal(value, TW_SLICE("chunked")))
            return BAD;
        *length = TW_HTTP_CHUNKED;
    } else if (tw_http_equal(name, TW_SLICE("connection"))) {
        found->close |= tw_http_list_has(value, TW_SLICE("close"));
        found->keep_alive |= tw_http_list_has(value, TW_SLICE("keep-alive"));
    }
    return 0;
}

static int note_field(tw_slice name, tw_slice value, tw_http_request *request, findings *found)
{
    if (tw_http_equal(name, TW_SLICE("host"))) {
        if (found->host || !is_host(value))
            return BAD;
        found->host = true;
        return 0;
    }
    if (request->minor > 0 && tw_http_equal(name, TW_SLICE("expect"))) {
        request->expects_continue = true;
        return tw_http_equal(value, TW_SLICE("100-continue")) ? 0 : 417;
    }
    return note_framing(name, value, request->minor, &request->length, found);
}

int tw_http_parse_request(tw_slice head, const tw_http_limits *limits, tw_http_request *request)
{
    *request = (tw_http_request){.length = TW_HTTP_NO_BODY};
    const char *lf;
    int status = check_line_length(head, limits, &lf);
    size_t line_len = lf ? (size_t)(lf - head.data) + 1 : 0;
    if (status || line_len < 2)
        return status ? status : BAD;
    status = parse_request_line((tw_slice){head.data, line_len - 2}, limits->framed, request);

    findings found = {0};
    tw_slice fields = tw_slice_from(head, line_len), name, value;
    for (size_t count = 0; status == 0; count++) {
        int next = tw_http_next_field(&fields, &name, &value);
        if (next == 0)
            break;
        status = next < 0                      ? BAD
                 : count == limits->max_fields ? 431
                                               : note_field(name, value, request, &found);
    }
    request->keep_alive = !found.close && (request->minor > 0 || found.keep_alive);
    return status ? status : request->minor > 0 && !found.host ? BAD : 0;
}

int tw_http_parse_response(tw_slice head, bool answers_head, tw_http_response *response)
{
    const size_t fixed = strlen("HTTP/1.1 200");
    tw_slice line = {head.data, value_span(head)};
    if (line.len < fixed || !starts_with_crlf(tw_slice_from(head, line.len)) ||
        memcmp(line.data, "HTTP/1.", 7) != 0 || !is_digit(line.data[7]) || line.data[8] != ' ' ||
        (line.len > fixed && line.data[fixed] != ' '))
        return BAD;
    int minor = line.data[7] != '0',
        status = (int)tw_http_parse_length((tw_slice){line.data + 9, 3});
    if (status < 100)
        return BAD;

    findings found = {0};
    int64_t length = TW_HTTP_NO_BODY;
    tw_slice fields = tw_slice_from(head, line.len + 2), name, value;
    bool has_terms = false;
    for (int next; (next = tw_http_next_field(&fields, &name, &value));) {
        if (next < 0 || note_framing(name, value, minor, &length, &found))
            return BAD;
        has_terms |= tw_http_equal(name, TW_SLICE("keep-alive"));
    }
    /* Section 6.3. */
    if (answers_head || status < 200 || status == 204 || status == 304)
        length = 0;
    *response = (tw_http_response){
        .status = status,
        .length = length == TW_HTTP_NO_BODY ? TW_HTTP_UNTIL_CLOSE : length,
        .keep_alive = length != TW_HTTP_NO_BODY && !found.close && (minor > 0 || found.keep_alive),
        .has_terms = has_terms,
    };
    return 0;
}

int64_t tw_http_parse_chunk_line(tw_slice line)
{
    int64_t size = 0;
    size_t len = 0;
    for (; len < line.len && hex_value(line.data[len]) >= 0; len++) {
        if (size >= INT64_MAX / 16)
            return -1;
        size = size * 16 + hex_value(line.data[len]);
    }
    if (len == 0 || len == line.len)
        return len > 0 ? size : -1;
    tw_slice rest = tw_slice_from(line, len), extension = tw_http_trim(rest);
    return extension.len > 1 && extension.data[0] == ';' && tw_http_is_field_value(rest) ? size
                                                                                         : -1;
}

bool tw_http_is_ambiguous(tw_slice path)
{
    while ((path = tw_slice_from(path, plain_span(path))).len > 0) {
        if (path.len < 3 || path.data[0] != '%')
            return true;
        int byte = (hex_value(path.data[1]) * 16 + hex_value(path.data[2])) & 0xff;
        if (ROLES[byte] & DIVIDER || byte == '.')
            return true;
        path = tw_slice_from(path, 3);
    }
    return false;
}

int64_t tw_http_unescape(tw_slice text, bool form, char *out)
{
    int64_t len = 0;
    for (size_t i = 0; i < text.len; i++) {
        char c = text.data[i];
        bool escape = c == '%' && i + 2 < text.len && hex_value(text.data[i + 1]) >= 0 &&
                      hex_value(text.data[i + 2]) >= 0;
        if (escape) {
            c = (char)(hex_value(text.data[i + 1]) * 16 + hex_value(text.data[i + 2]));
            i += 2;
        } else if (form && c == '+') {
            c = ' ';
        }
        if (!form && (escape ? c == '\0' : c == '%'))
            return -1;
        out[len++] = c;
    }
    return len;
}
