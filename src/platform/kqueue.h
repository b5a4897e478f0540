/* What the kqueue poller and the poll set have in common. Failures are negative errnos. */
#ifndef TW_PLATFORM_KQUEUE_H
#define TW_PLATFORM_KQUEUE_H

#include "reactor/task.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/event.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static inline int tw_kqueue_open(void)
{
    int fd = kqueue();
    if (fd < 0)
        return -errno;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

static inline int tw_kqueue_filter(unsigned direction)
{
    return direction == TW_READ ? EVFILT_READ : EVFILT_WRITE;
}

static inline struct kevent tw_kqueue_event(int subject, int filter, int action, unsigned notes,
                                            uintptr_t key)
{
    struct kevent event;
    EV_SET(&event, subject, filter, action, notes, 0, (void *)key);
    return event;
}

static inline int tw_kqueue_change(int queue, int subject, int filter, int action, unsigned notes,
                                   uintptr_t key)
{
    struct kevent change = tw_kqueue_event(subject, filter, action, notes, key);
    return kevent(queue, &change, 1, NULL, 0, NULL) < 0 ? -errno : 0;
}

/* kqueue would not report a file at its end, which poll(2) calls always ready. */
static inline bool tw_kqueue_is_file(int fd)
{
    struct stat info;
    return fstat(fd, &info) == 0 && (S_ISREG(info.st_mode) || S_ISDIR(info.st_mode));
}

/* Whether a refusal means a device like /dev/null. macOS also refuses /dev/tty, which waits. */
static inline bool tw_kqueue_is_always_ready(int fd, int error)
{
    return (error == ENODEV || error == EINVAL || error == EOPNOTSUPP || error == EPERM) &&
           !isatty(fd);
}

#endif
