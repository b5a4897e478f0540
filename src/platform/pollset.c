#include "platform/pollset.h"

#include "platform/features.h"
#include "reactor/task.h"

#include <errno.h>

#if TW_KQUEUES_NEST
#include "platform/kqueue.h"

int tw_pollset_open(void)
{
    return tw_kqueue_open();
}

void tw_pollset_remove(int set, int fd)
{
    tw_kqueue_change(set, fd, EVFILT_READ, EV_DELETE, 0, 0);
    tw_kqueue_change(set, fd, EVFILT_WRITE, EV_DELETE, 0, 0);
}

int tw_pollset_put(int set, int fd, uintptr_t key, unsigned directions)
{
    if (tw_kqueue_is_file(fd))
        return -EPERM;
    tw_pollset_remove(set, fd);
    int rc = 0;
    for (unsigned direction = TW_READ; rc == 0 && direction <= TW_WRITE; direction++)
        if (directions & direction)
            rc = tw_kqueue_change(set, fd, tw_kqueue_filter(direction), EV_ADD, 0, key);
    return tw_kqueue_is_always_ready(fd, -rc) ? -EPERM : rc;
}

int tw_pollset_collect(int set, tw_pollset_event events[TW_POLLSET_EVENTS])
{
    struct kevent found[TW_POLLSET_EVENTS];
    int count = kevent(set, NULL, 0, found, TW_POLLSET_EVENTS, &(struct timespec){0});
    for (int i = 0; i < count; i++)
        events[i] = (tw_pollset_event){(uintptr_t)found[i].udata,
                                       found[i].filter == EVFILT_READ ? TW_READ : TW_WRITE};
    return count < 0 ? 0 : count;
}
#else
#include <sys/epoll.h>

int tw_pollset_open(void)
{
    int set = epoll_create1(EPOLL_CLOEXEC);
    return set < 0 ? -errno : set;
}

void tw_pollset_remove(int set, int fd)
{
    epoll_ctl(set, EPOLL_CTL_DEL, fd, NULL);
}

int tw_pollset_put(int set, int fd, uintptr_t key, unsigned directions)
{
    struct epoll_event event = {
        .events = (directions & TW_READ ? EPOLLIN : 0) | (directions & TW_WRITE ? EPOLLOUT : 0),
        .data.u64 = key,
    };
    bool failed = epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) < 0 &&
                  (errno != EEXIST || epoll_ctl(set, EPOLL_CTL_MOD, fd, &event) < 0);
    return failed ? -errno : 0;
}

int tw_pollset_collect(int set, tw_pollset_event events[TW_POLLSET_EVENTS])
{
    struct epoll_event found[TW_POLLSET_EVENTS];
    int count = epoll_wait(set, found, TW_POLLSET_EVENTS, 0);
    for (int i = 0; i < count; i++) {
        uint32_t bits = found[i].events;
        events[i] = (tw_pollset_event){found[i].data.u64, (bits & ~EPOLLOUT ? TW_READ : 0) |
                                                              (bits & ~EPOLLIN ? TW_WRITE : 0)};
    }
    return count < 0 ? 0 : count;
}
#endif
