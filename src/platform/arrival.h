/*
 * A UDP socket on every interface must answer from the address that it was asked at, or the peer
 * drops the answer. Control messages carry that address in both directions.
 */
#ifndef TW_PLATFORM_ARRIVAL_H
#define TW_PLATFORM_ARRIVAL_H

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

/* Where a datagram arrived. */
typedef struct tw_arrival {
    union {
        struct in_addr v4;
        struct in6_addr v6;
    };
    unsigned interface; /* 0 unless the address is link-local: the kernel chooses the route */
} tw_arrival;

typedef union tw_arrival_message {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(tw_arrival))];
} tw_arrival_message;

/* Has the kernel report each datagram's arrival. Returns as setsockopt does. */
int tw_arrival_ask(int fd, int family);

/* False if no answer can be sent from there, as from a multicast address. */
bool tw_arrival_read(const tw_arrival_message *message, int family, tw_arrival *at);

/* Makes the message that sets an answer's source, and returns its length. */
size_t tw_arrival_write(tw_arrival_message *message, int family, const tw_arrival *at);

#endif
