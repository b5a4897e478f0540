/* What systems say differently about a socket. Failures are negative errnos. */
#ifndef TW_PLATFORM_NET_H
#define TW_PLATFORM_NET_H

#include "platform/features.h"

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/types.h>

/* Holds back a partial segment, since more follows. Other systems send it at once. */
#if TW_LINUX
#define TW_MSG_MORE MSG_MORE
#else
#define TW_MSG_MORE 0
#endif

/* The same for tw_send_file, until it is turned off again. */
void tw_cork(int fd, bool on);

/* Sends up to `len` bytes of a file to a socket or a pipe. Returns how many; 0 past its end. */
ssize_t tw_send_file(int fd, int file, off_t offset, size_t len);

/* Bytes that the kernel has taken and the peer has not acknowledged; 0 if there is no telling. */
int tw_unacknowledged(int fd);

/* Keeps down what the kernel takes ahead of sending it. FreeBSD cannot. */
void tw_limit_unsent(int fd, int bytes);

/* Whether TCP is still delivering what was written. Asking hurries our own acknowledgements. */
typedef enum tw_delivery { TW_DELIVERED, TW_ON_ITS_WAY, TW_WINDOW_FULL } tw_delivery;
tw_delivery tw_delivery_of(int fd);

bool tw_is_listening(int fd);

/* Who is at the other end of a Unix socket. On macOS, `pid` is 0 once the peer has closed. */
int tw_peer_identity(int fd, uid_t *uid, pid_t *pid);

/* Makes an address that we filled in equal, byte for byte, to one from the kernel. */
static inline void tw_stamp_length(struct sockaddr *address, socklen_t len)
{
#ifdef __linux__
    (void)address, (void)len;
#else
    address->sa_len = (unsigned char)len;
#endif
}

#endif
