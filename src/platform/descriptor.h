/*
 * Making descriptors, and asking what they are. Each is made to close on exec. macOS needs a second
 * call for that, and an os.execute on another thread in between passes the descriptor on.
 * These return a negative errno when they fail.
 */
#ifndef TW_PLATFORM_DESCRIPTOR_H
#define TW_PLATFORM_DESCRIPTOR_H

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/types.h>

int tw_make_pipe(int ends[2], bool blocks);

/* A pair of connected Unix sockets, which block. */
int tw_make_socket_pair(int ends[2]);

/* These two give a socket that does not block. */
int tw_make_socket(int family, int type);
int tw_accept(int listener, struct sockaddr *peer, socklen_t *len);

/* dup2(2), with a choice of whether `target` closes on exec. */
int tw_copy_onto(int fd, int target, bool closes_on_exec);

/* recvmsg(2), for a message that may carry descriptors. */
ssize_t tw_receive_message(int fd, struct msghdr *message);

/*
 * Opens a pipe or a terminal again, so that it has status flags of its own. Only Linux can do that
 * to a pipe. Anything else gives -ENOTSUP.
 */
int tw_reopen(int fd, int flags);

/* Writes what the descriptor refers to, as far as the system says, and returns the length. */
size_t tw_describe_descriptor(int fd, char *text, size_t size);

#endif
