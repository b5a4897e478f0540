#include "wire/proxy/header.h"

#include <arpa/inet.h>
#include <errno.h>

#define V1_SIGNATURE TW_SLICE("PROXY ")
#define V2_SIGNATURE TW_SLICE("\r\n\r\n\0\r\nQUIT\n")

enum { V1_MAX = 107, V2_FIXED = 16 };
enum { V2_LOCAL = 0x20, V2_PROXY = 0x21 };
enum { V2_UNSPEC, V2_INET, V2_INET6, V2_UNIX };
enum { V2_LAST_TRANSPORT = 2 };

/* 0.0.0.0:0. A client that is not named must not pass for the proxy, which may have rights. */
static const tw_peer UNKNOWN = {.family = AF_INET};

static bool may_begin_with(tw_slice in, tw_slice signature)
{
    return memcmp(in.data, signature.data, in.len < signature.len ? in.len : signature.len) == 0;
}

/* Takes the text up to the next space, and the space, off `rest`. */
static tw_slice next_word(tw_slice *rest)
{
    const char *space = memchr(rest->data, ' ', rest->len);
    tw_slice word = {rest->data, space ? (size_t)(space - rest->data) : rest->len};
    *rest = tw_slice_from(*rest, word.len + (space != NULL));
    return word;
}

static bool parse_host(tw_slice word, tw_peer *peer)
{
    char text[INET6_ADDRSTRLEN] = "";
    if (word.len >= sizeof text || memchr(word.data, '\0', word.len))
        return false;
    memcpy(text, word.data, word.len);
    return inet_pton(peer->family, text, peer->host) == 1;
}

static bool parse_port(tw_slice word, tw_peer *peer)
{
    unsigned port = 0;
    if (word.len == 0 || word.len > 5 || (word.len > 1 && word.data[0] == '0'))
        return false;
    for (size_t i = 0; i < word.len; i++) {
        if (word.data[i] < '0' || word.data[i] > '9')
            return false;
        port = 10 * port + (unsigned)(word.data[i] - '0');
    }
    peer->port = (uint16_t)port;
    return port <= UINT16_MAX;
}

static int scan_v1(tw_slice in, tw_peer *client)
{
    const char *end = memchr(in.data, '\n', in.len < V1_MAX ? in.len : V1_MAX);
    if (!end)
        return in.len < V1_MAX ? 0 : -EPROTO;
    if (end[-1] != '\r')
        return -EPROTO;
    int len = (int)(end - in.data) + 1;
    tw_slice rest = tw_slice_from((tw_slice){in.data, (size_t)len - 2}, V1_SIGNATURE.len);
    tw_slice protocol = next_word(&rest);
    if (tw_slice_is(protocol, TW_SLICE("UNKNOWN"))) {
        *client = UNKNOWN;
        return len;
    }

    bool is_v6 = tw_slice_is(protocol, TW_SLICE("TCP6"));
    tw_peer source = {.family = is_v6 ? AF_INET6 : AF_INET}, destination = source;
    if (!(is_v6 || tw_slice_is(protocol, TW_SLICE("TCP4"))) ||
        !parse_host(next_word(&rest), &source) || !parse_host(next_word(&rest), &destination) ||
        !parse_port(next_word(&rest), &source) || !parse_port(rest, &destination))
        return -EPROTO;
    *client = source;
    return len;
}

static uint16_t big_endian(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

/* After the fixed part come two hosts, two ports, and extensions, which are skipped. */
static int scan_v2(tw_slice in, tw_peer *client)
{
    if (in.len < V2_FIXED)
        return 0;
    const uint8_t *bytes = (const uint8_t *)in.data;
    int command = bytes[12], family = bytes[13] >> 4, transport = bytes[13] & 0xF;
    size_t len = V2_FIXED + (size_t)big_endian(bytes + 14);
    if (command == V2_LOCAL)
        return in.len < len ? 0 : (int)len;

    size_t host_len = family == V2_INET ? 4 : family == V2_INET6 ? 16 : 0;
    if (command != V2_PROXY || family > V2_UNIX || transport > V2_LAST_TRANSPORT ||
        (host_len > 0 && len < V2_FIXED + 2 * (host_len + sizeof(uint16_t))))
        return -EPROTO;
    if (in.len < len)
        return 0;
    if (family == V2_UNIX) {
        *client = (tw_peer){.family = AF_UNIX};
    } else if (family == V2_UNSPEC) {
        *client = UNKNOWN;
    } else {
        *client = (tw_peer){.family = family == V2_INET ? AF_INET : AF_INET6,
                            .port = big_endian(bytes + V2_FIXED + 2 * host_len)};
        memcpy(client->host, bytes + V2_FIXED, host_len);
    }
    return (int)len;
}

int tw_proxy_scan(tw_slice in, tw_peer *client)
{
    if (in.len == 0)
        return 0;
    if (may_begin_with(in, V1_SIGNATURE))
        return scan_v1(in, client);
    return may_begin_with(in, V2_SIGNATURE) ? scan_v2(in, client) : -EPROTO;
}
