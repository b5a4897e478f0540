/* macOS hides IPV6_PKTINFO without this. */
#define __APPLE_USE_RFC_3542 /* NOLINT(bugprone-reserved-identifier,cert-dcl*) */

#include "platform/arrival.h"

#include <string.h>

_Static_assert(sizeof(struct in6_pktinfo) <= sizeof(tw_arrival), "a message has too little room");

#ifdef __FreeBSD__
enum { ASK_V4 = IP_RECVDSTADDR, SET_V4 = IP_SENDSRCADDR };
typedef struct v4_info {
    struct in_addr ipi_spec_dst;
} v4_info;
#else
enum { ASK_V4 = IP_PKTINFO, SET_V4 = IP_PKTINFO };
typedef struct in_pktinfo v4_info;
#endif

int tw_arrival_ask(int fd, int family)
{
    bool v4 = family == AF_INET;
    return setsockopt(fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? ASK_V4 : IPV6_RECVPKTINFO, &(int){1},
                      sizeof(int));
}

bool tw_arrival_read(const tw_arrival_message *message, int family, tw_arrival *at)
{
    if (family == AF_INET) {
        v4_info info;
        memcpy(&info, CMSG_DATA(&message->header), sizeof info);
#ifdef __APPLE__ /* which leaves ipi_spec_dst empty */
        *at = (tw_arrival){.v4 = info.ipi_addr};
#else
        *at = (tw_arrival){.v4 = info.ipi_spec_dst};
#endif
        return !IN_MULTICAST(ntohl(at->v4.s_addr)) && at->v4.s_addr != INADDR_BROADCAST;
    }
    struct in6_pktinfo info;
    memcpy(&info, CMSG_DATA(&message->header), sizeof info);
    at->v6 = info.ipi6_addr;
    at->interface = IN6_IS_ADDR_LINKLOCAL(&at->v6) ? info.ipi6_ifindex : 0;
    return !IN6_IS_ADDR_MULTICAST(&at->v6);
}

static size_t fill(tw_arrival_message *message, int level, int type, const void *info, size_t len)
{
    message->header =
        (struct cmsghdr){.cmsg_len = CMSG_LEN(len), .cmsg_level = level, .cmsg_type = type};
    memcpy(CMSG_DATA(&message->header), info, len);
    return CMSG_SPACE(len);
}

size_t tw_arrival_write(tw_arrival_message *message, int family, const tw_arrival *at)
{
    if (family == AF_INET)
        return fill(message, IPPROTO_IP, SET_V4, &(v4_info){.ipi_spec_dst = at->v4},
                    sizeof(v4_info));
    struct in6_pktinfo info = {.ipi6_addr = at->v6, .ipi6_ifindex = at->interface};
    return fill(message, IPPROTO_IPV6, IPV6_PKTINFO, &info, sizeof info);
}
