#include "stream/socket.h"

#include "platform/descriptor.h"
#include "platform/net.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int parse_path(tw_address *address, const char *path)
{
    size_t len = strlen(path);
    if (len == 0)
        return -EINVAL;
    if (len >= sizeof address->local.sun_path)
        return -ENAMETOOLONG;
    address->local.sun_family = AF_UNIX;
    memcpy(address->local.sun_path, path, len + 1);
    address->len = sizeof address->local;
    return 0;
}

int tw_address_parse(tw_address *address, const char *text)
{
    memset(address, 0, sizeof *address);
    if (strncmp(text, "unix:", strlen("unix:")) == 0)
        return parse_path(address, text + strlen("unix:"));

    char host[INET6_ADDRSTRLEN], digits[6];
    int end = 0;
    bool v6 = text[0] == '[';
    if (sscanf(text, v6 ? "[%45[^]]]:%5[0-9]%n" : "%45[^:]:%5[0-9]%n", host, digits, &end) != 2)
        return -EINVAL;
    long port = strtol(digits, NULL, 10);
    if (text[end] != '\0' || port > UINT16_MAX)
        return -EINVAL;

    address->any.sa_family = v6 ? AF_INET6 : AF_INET;
    address->len = v6 ? sizeof address->v6 : sizeof address->v4;
    tw_stamp_length(&address->any, address->len);
    *(v6 ? &address->v6.sin6_port : &address->v4.sin_port) = htons((uint16_t)port);
    void *binary = v6 ? (void *)&address->v6.sin6_addr : (void *)&address->v4.sin_addr;
    return inet_pton(address->any.sa_family, host, binary) == 1 ? 0 : -EINVAL;
}

tw_peer tw_peer_of(const tw_address *address)
{
    tw_peer peer = {.family = (uint8_t)address->any.sa_family};
    if (peer.family == AF_INET) {
        memcpy(peer.host, &address->v4.sin_addr, sizeof address->v4.sin_addr);
        peer.port = ntohs(address->v4.sin_port);
    } else if (peer.family == AF_INET6) {
        memcpy(peer.host, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
        peer.port = ntohs(address->v6.sin6_port);
    }
    return peer;
}

void tw_peer_format(const tw_peer *peer, char text[TW_PEER_TEXT])
{
    char host[INET6_ADDRSTRLEN];
    if (inet_ntop(peer->family, peer->host, host, sizeof host))
        snprintf(text, TW_PEER_TEXT, peer->family == AF_INET6 ? "[%s]:%u" : "%s:%u", host,
                 peer->port);
    else
        snprintf(text, TW_PEER_TEXT, "unix:");
}

static void enable(int fd, int level, int option)
{
    int on = 1;
    setsockopt(fd, level, option, &on, sizeof on);
}

/* Accepted sockets inherit these options from their listener. */
static void tune_tcp(int fd)
{
    enable(fd, IPPROTO_TCP, TCP_NODELAY);
    enable(fd, SOL_SOCKET, SO_KEEPALIVE);
}

int tw_socket_inherit(int fd)
{
    int type;
    if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) < 0)
        return -errno;
    if (type == SOCK_STREAM)
        tune_tcp(fd); /* which does nothing to a Unix socket */
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    return type == SOCK_STREAM && tw_is_listening(fd);
}

static int open_socket(const tw_address *address)
{
    int fd = tw_make_socket(address->any.sa_family, SOCK_STREAM);
    if (fd >= 0 && address->any.sa_family != AF_UNIX)
        tune_tcp(fd);
    return fd;
}

static int give_up(int fd)
{
    int error = errno;
    close(fd);
    return -error;
}

/* A socket file that refuses connections was left by a process that is gone. */
static void remove_if_stale(const tw_address *address)
{
    struct stat file;
    if (lstat(address->local.sun_path, &file) < 0 || !S_ISSOCK(file.st_mode))
        return;
    int probe = tw_socket_connect(address);
    if (probe >= 0)
        close(probe);
    else if (probe == -ECONNREFUSED)
        unlink(address->local.sun_path);
}

int tw_socket_listen(const tw_address *address)
{
    int fd = open_socket(address);
    if (fd < 0)
        return fd;
    if (address->any.sa_family == AF_UNIX)
        remove_if_stale(address);
    else
        enable(fd, SOL_SOCKET, SO_REUSEADDR);
    if (address->any.sa_family == AF_INET6)
        enable(fd, IPPROTO_IPV6, IPV6_V6ONLY);
    /* The kernel lowers the backlog to the most it allows. */
    if (bind(fd, &address->any, address->len) < 0 || listen(fd, INT_MAX) < 0)
        return give_up(fd);
    return fd;
}

bool tw_socket_has_waiting(int listener)
{
    return poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, 0) > 0;
}

int tw_socket_accept(int listener, tw_peer *peer)
{
    tw_address address = {.len = sizeof address.local};
    int fd = tw_accept(listener, &address.any, &address.len);
    if (fd >= 0)
        *peer = tw_peer_of(&address);
    return fd;
}

int tw_socket_connect(const tw_address *address)
{
    int fd = open_socket(address);
    if (fd >= 0 && connect(fd, &address->any, address->len) < 0 && errno != EINPROGRESS)
        return give_up(fd);
    return fd;
}

void tw_socket_reset_on_close(int fd, bool on)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = on}, sizeof(struct linger));
}

int tw_socket_error(int fd)
{
    int error = 0;
    socklen_t len = sizeof error;
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &len) < 0 ? -errno : -error;
}
