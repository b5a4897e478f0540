/*
 * The Linux poller. Registration waits until the loop is about to poll, so a connection that is
 * served and closed within a turn or two never costs an epoll_ctl.
 */
#include "platform/poller.h"

#if TW_LINUX
#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_EVENTS = 512, MAX_CHANGES = 256 };
enum { CHANGED = 16 }; /* in `polled`, beside the directions that are registered */

static int epoll_fd = -1;
static int changes[MAX_CHANGES];
static int change_count;

static int instance(void)
{
    if (epoll_fd < 0)
        epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return epoll_fd;
}

static void apply_change(tw_watch *watch)
{
    static const uint32_t trigger[] = {[TW_EDGE] = EPOLLET | EPOLLRDHUP,
                                       [TW_ONESHOT] = EPOLLONESHOT,
                                       [TW_SHARED] = EPOLLEXCLUSIVE};
    unsigned before = watch->polled & ~CHANGED;
    unsigned after = watch->mode == TW_ONESHOT ? watch->wanted : watch->wanted | before;
    watch->polled = before;
    if (!after)
        return;

    /* The generation guards against a descriptor that its owner closed without telling us. */
    struct epoll_event event = {
        .events = trigger[watch->mode] | (after & TW_READ ? EPOLLIN : 0) |
                  (after & TW_WRITE ? EPOLLOUT : 0),
        .data.u64 = (uint64_t)watch->generation << 32 | (uint32_t)watch->fd,
    };
    if (epoll_ctl(instance(), before ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, watch->fd, &event) == 0)
        watch->polled = after;
    else /* EPERM is a regular file, which poll(2) calls always ready */
        tw_watch_report(watch, errno == EPERM ? after : after | TW_FAILED);
}

static void apply_changes(void)
{
    for (int i = 0; i < change_count; i++) {
        tw_watch *watch = tw_watch_on(changes[i]);
        if (watch && watch->polled & CHANGED)
            apply_change(watch);
    }
    change_count = 0;
}

static void want(tw_watch *watch)
{
    if (watch->polled & CHANGED || (watch->mode != TW_ONESHOT && !(watch->wanted & ~watch->polled)))
        return;
    if (change_count == MAX_CHANGES)
        apply_changes();
    changes[change_count++] = watch->fd;
    watch->polled |= CHANGED;
}

/* Closing is not enough: a copy of the descriptor in a child would keep it registered. */
static void forget(tw_watch *watch)
{
    if (watch->polled & ~CHANGED)
        epoll_ctl(epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

static unsigned translate(uint32_t events)
{
    return (events & EPOLLIN ? TW_READ : 0) | (events & EPOLLOUT ? TW_WRITE : 0) |
           (events & EPOLLRDHUP ? TW_READ | TW_HANGUP : 0) |
           (events & EPOLLHUP ? TW_READ | TW_WRITE | TW_HANGUP : 0) |
           (events & EPOLLERR ? TW_READ | TW_WRITE | TW_FAILED : 0);
}

static void wait_for_events(int ms)
{
    apply_changes();
    struct epoll_event events[MAX_EVENTS];
    int count = epoll_wait(instance(), events, MAX_EVENTS, tw_reactor_busy() ? 0 : ms);
    for (int i = 0; i < count; i++) {
        tw_watch *watch = tw_watch_on((int)(uint32_t)events[i].data.u64);
        if (!watch || watch->generation != events[i].data.u64 >> 32)
            continue;
        tw_watch_report(watch, translate(events[i].events));
        if (watch->mode == TW_ONESHOT && watch->wanted)
            want(watch); /* the event disarmed the other direction too */
    }
}

static sigset_t routed;

static int open_signals(void)
{
    sigemptyset(&routed);
    return signalfd(-1, &routed, SFD_NONBLOCK | SFD_CLOEXEC);
}

static void route_signal(int fd, int number, bool on)
{
    (on ? sigaddset : sigdelset)(&routed, number);
    signalfd(fd, &routed, 0);
}

static int next_signal(int fd)
{
    struct signalfd_siginfo info;
    return read(fd, &info, sizeof info) == sizeof info ? (int)info.ssi_signo : 0;
}

static int open_exit(pid_t child)
{
    return (int)syscall(SYS_pidfd_open, child, 0);
}

static const tw_signal_queue signals = {open_signals, route_signal, next_signal};

const tw_poller tw_epoll_poller = {.name = "epoll",
                                   .want = want,
                                   .forget = forget,
                                   .wait = wait_for_events,
                                   .signals = &signals,
                                   .open_exit = open_exit};
#endif
