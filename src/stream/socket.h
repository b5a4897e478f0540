/* Addresses, and making sockets for them. Every descriptor is non-blocking and close-on-exec. */
#ifndef TW_SOCKET_H
#define TW_SOCKET_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

typedef struct tw_address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t len;
} tw_address;

/* What a connection remembers of an address, in a sixth of the space. */
typedef struct tw_peer {
    uint8_t host[16];
    uint16_t port;
    uint8_t family;
} tw_peer;

enum { TW_PEER_TEXT = INET6_ADDRSTRLEN + sizeof "[]:65535" };

/* Reads "1.2.3.4:port", "[::1]:port" or "unix:/path". Returns 0, -EINVAL or -ENAMETOOLONG. */
int tw_address_parse(tw_address *address, const char *text);

tw_peer tw_peer_of(const tw_address *address);

/* Writes "1.2.3.4:port", "[::1]:port" or "unix:". */
void tw_peer_format(const tw_peer *peer, char text[TW_PEER_TEXT]);

/* These return a descriptor or a negative errno. A connection may still be under way. */
int tw_socket_listen(const tw_address *address);
int tw_socket_accept(int listener, tw_peer *peer);
int tw_socket_connect(const tw_address *address);

/* Far cheaper than an accept that finds nobody, for which the kernel makes a socket. */
bool tw_socket_has_waiting(int listener);

/* Makes a socket from our parent like one of ours. Returns whether it listens, or -errno. */
int tw_socket_inherit(int fd);

/* While this is on, the peer sees a reset however the socket is closed, even by a SIGKILL. */
void tw_socket_reset_on_close(int fd, bool on);

/* Takes the socket's pending error: 0 or a negative errno. */
int tw_socket_error(int fd);

#endif
