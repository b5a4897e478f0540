/* tidewheel.core.datagram: UDP's system calls. None waits; tidewheel.internal.net.udp does that. */
#include "lua/fiber/object.h"
#include "lua/net/watch.h"
#include "platform/arrival.h"
#include "platform/descriptor.h"
#include "stream/socket.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { MAX_DATAGRAM = 65536 };

/* The last peer, as an address and as text, so that replying to it needs no parsing. */
static tw_address last;
static char last_text[TW_PEER_TEXT];

/* The address that each recent peer asked at, to answer it from. */
typedef struct arrival {
    int fd;
    struct sockaddr_in6 peer; /* or its sockaddr_in */
    tw_arrival at;
} arrival;

enum { ARRIVALS = 4096 };
static arrival arrivals[ARRIVALS];
static bool has_arrivals;

static arrival *slot_for(int fd, const tw_address *peer)
{
    uint32_t hash = (uint32_t)fd;
    for (socklen_t i = 0; i < peer->len; i++)
        hash = (hash ^ ((const uint8_t *)&peer->any)[i]) * 16777619; /* FNV-1a */
    return &arrivals[hash % ARRIVALS];
}

static void note_arrival(int fd, const tw_address *peer, const tw_arrival_message *message)
{
    arrival *slot = slot_for(fd, peer);
    *slot = (arrival){.fd = fd};
    has_arrivals = true;
    memcpy(&slot->peer, &peer->any, peer->len);
    if (!tw_arrival_read(message, peer->any.sa_family, &slot->at))
        *slot = (arrival){0};
}

/* Returns the length of the control message that sets the source, or 0 if none is needed. */
static size_t choose_source(int fd, const tw_address *peer, tw_arrival_message *out)
{
    const arrival *slot = slot_for(fd, peer);
    if (slot->fd != fd || memcmp(&slot->peer, &peer->any, peer->len) != 0)
        return 0;
    return tw_arrival_write(out, peer->any.sa_family, &slot->at);
}

static bool parse(tw_address *address, const char *text)
{
    return tw_address_parse(address, text) == 0 && address->any.sa_family != AF_UNIX;
}

static int l_push_bad_address(lua_State *L, const char *text)
{
    return tw_push_failure(L, text, "not an address (use host:port or [::1]:port)", "bad_address");
}

static int set_option(int fd, int level, int option, int value)
{
    return value ? setsockopt(fd, level, option, &value, sizeof value) : 0;
}

/*
 * Has the kernel report each datagram's local address. Forgets any earlier socket with this number.
 */
static int ask_for_arrivals(int fd, const tw_address *local)
{
    for (size_t i = 0; has_arrivals && i < ARRIVALS; i++)
        if (arrivals[i].fd == fd)
            arrivals[i] = (arrival){0};
    bool is_everywhere = local->any.sa_family == AF_INET
                             ? local->v4.sin_addr.s_addr == INADDR_ANY
                             : IN6_IS_ADDR_UNSPECIFIED(&local->v6.sin6_addr);
    return is_everywhere ? tw_arrival_ask(fd, local->any.sa_family) : 0;
}

/* datagram.open(address, [peer], broadcast, [receive_buffer]) -> descriptor | nil, message, code */
static int l_open(lua_State *L)
{
    tw_address local, peer = {0};
    for (int arg = 1; arg <= (lua_isnoneornil(L, 2) ? 1 : 2); arg++)
        if (!parse(arg == 1 ? &local : &peer, tw_check_text(L, arg)))
            return l_push_bad_address(L, lua_tostring(L, arg));
    bool broadcast = lua_toboolean(L, 3);
    lua_Integer buffer = luaL_optinteger(L, 4, 0);
    const char *what = lua_pushfstring(L, "cannot open UDP on %s", lua_tostring(L, 1));

    int fd = tw_make_socket(local.any.sa_family, SOCK_DGRAM);
    if (fd < 0)
        return tw_push_errno(L, what, fd);
    if (set_option(fd, SOL_SOCKET, SO_BROADCAST, broadcast) < 0 ||
        set_option(fd, SOL_SOCKET, SO_RCVBUF, buffer < INT32_MAX ? (int)buffer : INT32_MAX) < 0 ||
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, local.any.sa_family == AF_INET6) < 0 ||
        ask_for_arrivals(fd, &local) < 0 || bind(fd, &local.any, local.len) < 0 ||
        (peer.len && connect(fd, &peer.any, peer.len) < 0)) {
        int error = -errno;
        close(fd);
        return tw_push_errno(L, what, error);
    }
    lua_pushinteger(L, fd);
    return 1;
}

/* Pushes false if the call would have blocked, and otherwise the failure in errno. */
static int l_push_problem(lua_State *L, const char *what)
{
    if (errno == EBADF)
        return tw_push_failure(L, what, "the socket is closed", "closed");
    if (errno == EDESTADDRREQ)
        return tw_push_failure(L, what, "no address, and the socket has no peer", "bad_address");
    if (errno == EMSGSIZE)
        return tw_push_failure(L, what, "the datagram is too long", "too_long");
    if (errno != EAGAIN)
        return tw_push_errno(L, what, -errno);
    lua_pushboolean(L, 0);
    return 1;
}

/* datagram.receive(socket) -> data, peer | false | nil, message, code */
static int l_receive(lua_State *L)
{
    static char data[MAX_DATAGRAM];
    tw_address from = {.len = sizeof from.v6};
    tw_arrival_message extra;
    struct msghdr message = {.msg_name = &from.any,
                             .msg_namelen = from.len,
                             .msg_iov = &(struct iovec){data, sizeof data},
                             .msg_iovlen = 1,
                             .msg_control = &extra,
                             .msg_controllen = sizeof extra};
    int fd = tw_watched_fd(L, 1);
    ssize_t len = recvmsg(fd, &message, 0);
    if (len < 0)
        return l_push_problem(L, "receive");
    from.len = message.msg_namelen;
    if (CMSG_FIRSTHDR(&message))
        note_arrival(fd, &from, &extra);
    lua_pushlstring(L, data, (size_t)len);
    if (from.len != last.len || memcmp(&from.any, &last.any, from.len) != 0) {
        tw_peer peer = tw_peer_of(&from);
        tw_peer_format(&peer, last_text);
        last = from;
    }
    lua_pushstring(L, last_text);
    return 2;
}

/* datagram.send(socket, data, [address]) -> true | false | nil, message, code */
static int l_send(lua_State *L)
{
    size_t len;
    int fd = tw_watched_fd(L, 1);
    const char *data = luaL_checklstring(L, 2, &len);
    const char *text = lua_isnoneornil(L, 3) ? NULL : tw_check_text(L, 3);
    tw_address to = last;
    if (text && (!last.len || strcmp(text, last_text) != 0) && !parse(&to, text))
        return l_push_bad_address(L, text);
    tw_arrival_message extra = {0};
    size_t extra_len = text && has_arrivals ? choose_source(fd, &to, &extra) : 0;
    struct msghdr message = {.msg_name = &to.any,
                             .msg_namelen = to.len,
                             .msg_iov = &(struct iovec){(void *)data, len},
                             .msg_iovlen = 1,
                             .msg_control = &extra,
                             .msg_controllen = extra_len};
    if ((extra_len ? sendmsg(fd, &message, 0)
                   : sendto(fd, data, len, 0, text ? &to.any : NULL, text ? to.len : 0)) < 0)
        return l_push_problem(L, "send");
    lua_pushboolean(L, 1);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_datagram(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"open", l_open}, {"receive", l_receive}, {"send", l_send}, {NULL, NULL}};
    tw_require_loop(L);
    luaL_newlib(L, functions);
    return 1;
}
