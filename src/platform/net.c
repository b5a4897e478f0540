#include "platform/net.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/un.h>
#include <unistd.h>
#ifdef __linux__
#include <linux/tcp.h>
#include <sys/sendfile.h>
#else
#include <netinet/tcp.h>
#include <sys/ucred.h>
#include <sys/uio.h>
#endif
#ifdef __APPLE__
#include <libproc.h>
#endif

static int get_option(int fd, int level, int option, void *value, socklen_t size)
{
    return getsockopt(fd, level, option, value, &size) < 0 ? -errno : 0;
}

#if TW_LINUX
void tw_cork(int fd, bool on)
{
    setsockopt(fd, IPPROTO_TCP, TCP_CORK, &(int){on}, sizeof(int));
}

ssize_t tw_send_file(int fd, int file, off_t offset, size_t len)
{
    ssize_t sent = sendfile(fd, file, &offset, len);
    return sent < 0 ? -errno : sent;
}

tw_delivery tw_delivery_of(int fd)
{
    struct tcp_info info = {0};
    if (get_option(fd, IPPROTO_TCP, TCP_INFO, &info, sizeof info) < 0)
        return TW_DELIVERED;
    setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    if (info.tcpi_unacked > 0)
        return TW_ON_ITS_WAY;
    if (info.tcpi_notsent_bytes > 0) /* held back by pacing, or by the peer's window */
        return info.tcpi_snd_wnd > 0 ? TW_ON_ITS_WAY : TW_WINDOW_FULL;
    return TW_DELIVERED;
}
#else
void tw_cork(int fd, bool on)
{
    (void)fd, (void)on;
}

static ssize_t copy_piece(int fd, int file, off_t offset, size_t len)
{
    static char piece[64 * 1024];
    ssize_t count = pread(file, piece, len < sizeof piece ? len : sizeof piece, offset);
    if (count > 0)
        count = write(fd, piece, (size_t)count);
    return count < 0 ? -errno : count;
}

/*
 * These sendfiles fail with EAGAIN even when they have sent a part, and take a length of 0 to mean
 * the whole file. They refuse pipes, and some file systems.
 */
ssize_t tw_send_file(int fd, int file, off_t offset, size_t len)
{
#ifndef __linux__
    if (len == 0)
        return 0;
#ifdef __APPLE__
    off_t sent = (off_t)len;
    int rc = sendfile(file, fd, offset, &sent, NULL, 0);
#else
    off_t sent = 0;
    int rc = sendfile(file, fd, offset, len, NULL, &sent, 0);
#endif
    if (rc == 0 || ((errno == EAGAIN || errno == EINTR) && sent > 0))
        return sent;
    if (errno == ENOTCONN) /* after a reset, when a write would say EPIPE */
        return -EPIPE;
    if (errno != ENOTSOCK && errno != EINVAL && errno != ENOTSUP && errno != EOPNOTSUPP)
        return -errno;
#endif
    return copy_piece(fd, file, offset, len);
}

tw_delivery tw_delivery_of(int fd)
{
    int no_delay;
    bool is_tcp = get_option(fd, IPPROTO_TCP, TCP_NODELAY, &no_delay, sizeof no_delay) == 0;
    return is_tcp && tw_unacknowledged(fd) > 0 ? TW_ON_ITS_WAY : TW_DELIVERED;
}
#endif

int tw_unacknowledged(int fd)
{
    int bytes = 0;
#ifdef __APPLE__
    get_option(fd, SOL_SOCKET, SO_NWRITE, &bytes, sizeof bytes);
#elif defined __FreeBSD__
    ioctl(fd, FIONWRITE, &bytes);
#else
    ioctl(fd, TIOCOUTQ, &bytes);
#endif
    return bytes;
}

void tw_limit_unsent(int fd, int bytes)
{
#ifdef __FreeBSD__
    (void)fd, (void)bytes;
#else
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &bytes, sizeof bytes);
#endif
}

bool tw_is_listening(int fd)
{
#ifdef __APPLE__ /* which defines SO_ACCEPTCONN, but will not answer it */
    struct socket_fdinfo info;
    return proc_pidfdinfo(getpid(), fd, PROC_PIDFDSOCKETINFO, &info, sizeof info) > 0 &&
           info.psi.soi_options & SO_ACCEPTCONN;
#else
    int listens = 0;
    get_option(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, sizeof listens);
    return listens;
#endif
}

int tw_peer_identity(int fd, uid_t *uid, pid_t *pid)
{
#ifdef __linux__
    struct ucred peer = {0};
    int rc = get_option(fd, SOL_SOCKET, SO_PEERCRED, &peer, sizeof peer);
    *uid = peer.uid;
    *pid = peer.pid;
#else
    struct xucred peer = {0};
    int rc = get_option(fd, SOL_LOCAL, LOCAL_PEERCRED, &peer, sizeof peer);
    *uid = peer.cr_uid;
#ifdef __APPLE__
    if (get_option(fd, SOL_LOCAL, LOCAL_PEERPID, pid, sizeof *pid) < 0)
        *pid = 0;
#else
    *pid = peer.cr_pid;
#endif
#endif
    return rc;
}
