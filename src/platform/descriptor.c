#include "platform/descriptor.h"

#include "platform/features.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#ifndef __linux__
#include <sys/event.h>
#endif

static int or_errno(int result)
{
    return result < 0 ? -errno : result;
}

#if TW_LINUX || defined __FreeBSD__
int tw_make_pipe(int ends[2], bool blocks)
{
    return or_errno(pipe2(ends, O_CLOEXEC | (blocks ? 0 : O_NONBLOCK)));
}

int tw_make_socket_pair(int ends[2])
{
    return or_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
}

int tw_make_socket(int family, int type)
{
    return or_errno(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int tw_accept(int listener, struct sockaddr *peer, socklen_t *len)
{
    return or_errno(accept4(listener, peer, len, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

int tw_copy_onto(int fd, int target, bool closes_on_exec)
{
    return or_errno(dup3(fd, target, closes_on_exec ? O_CLOEXEC : 0));
}

ssize_t tw_receive_message(int fd, struct msghdr *message)
{
    return or_errno((int)recvmsg(fd, message, MSG_CMSG_CLOEXEC));
}
#else
/* Takes the result of a call that makes a descriptor. */
static int set_flags(int fd, bool blocks)
{
    if (fd < 0)
        return -errno;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    if (!blocks)
        fcntl(fd, F_SETFL, O_NONBLOCK);
    return fd;
}

static int set_flags_of_pair(int result, const int ends[2], bool blocks)
{
    for (int i = 0; result == 0 && i < 2; i++)
        set_flags(ends[i], blocks);
    return or_errno(result);
}

int tw_make_pipe(int ends[2], bool blocks)
{
    return set_flags_of_pair(pipe(ends), ends, blocks);
}

int tw_make_socket_pair(int ends[2])
{
    return set_flags_of_pair(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), ends, true);
}

int tw_make_socket(int family, int type)
{
    return set_flags(socket(family, type, 0), false);
}

int tw_accept(int listener, struct sockaddr *peer, socklen_t *len)
{
    return set_flags(accept(listener, peer, len), false);
}

int tw_copy_onto(int fd, int target, bool closes_on_exec)
{
    return closes_on_exec ? set_flags(dup2(fd, target), true) : or_errno(dup2(fd, target));
}

ssize_t tw_receive_message(int fd, struct msghdr *message)
{
    ssize_t got = recvmsg(fd, message, 0);
    if (got < 0)
        return -errno;
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);
    if (!header || header->cmsg_type != SCM_RIGHTS)
        return got;
    size_t end =
        header->cmsg_len < message->msg_controllen ? header->cmsg_len : message->msg_controllen;
    for (size_t at = CMSG_LEN(0); at + sizeof(int) <= end; at += sizeof(int)) {
        int passed;
        memcpy(&passed, (const char *)header + at, sizeof passed);
        set_flags(passed, true);
    }
    return got;
}
#endif

/* Opening a master again would make a new terminal. */
static bool is_terminal(int fd)
{
    return isatty(fd) && !ptsname(fd);
}

#if TW_LINUX
int tw_reopen(int fd, int flags)
{
    char link[32], target[16] = "";
    tw_describe_descriptor(fd, target, sizeof target - 1);
    if (strncmp(target, "pipe:", strlen("pipe:")) != 0 && !is_terminal(fd))
        return -ENOTSUP;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return or_errno(open(link, flags | O_NOCTTY | O_CLOEXEC));
}
#else
int tw_reopen(int fd, int flags)
{
    char path[PATH_MAX];
    if (!is_terminal(fd) || ttyname_r(fd, path, sizeof path) != 0)
        return -ENOTSUP;
    return or_errno(open(path, flags | O_NOCTTY | O_CLOEXEC));
}
#endif

#ifdef __linux__
size_t tw_describe_descriptor(int fd, char *text, size_t size)
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t len = readlink(link, text, size);
    return len > 0 ? (size_t)len : 0;
}
#else
/* A kqueue calls itself a pipe, but is the only thing on which a kevent call succeeds. */
static const char *kind_of(int fd)
{
    struct stat info;
    if (kevent(fd, NULL, 0, NULL, 0, &(struct timespec){0}) == 0)
        return "kqueue";
    if (fstat(fd, &info) < 0)
        return "";
    return S_ISSOCK(info.st_mode) ? "socket" : S_ISFIFO(info.st_mode) ? "pipe" : "file";
}

size_t tw_describe_descriptor(int fd, char *text, size_t size)
{
#ifdef __APPLE__
    if (size >= PATH_MAX && fcntl(fd, F_GETPATH, text) == 0)
        return strlen(text);
#endif
    snprintf(text, size, "%s", kind_of(fd));
    return strlen(text);
}
#endif
