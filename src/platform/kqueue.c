/*
 * The poller of macOS and FreeBSD. Each direction of a descriptor is a filter of its own. Changes
 * to the filters wait until the loop polls, and go to the kernel in that same call.
 */
#include "platform/poller.h"

#ifdef TW_HAVE_KQUEUE
#include "platform/kqueue.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

/* A refused change comes back as an event, so a call has room for as many of those as changes. */
enum { MAX_EVENTS = 512 };
enum { DIRECTIONS = TW_READ | TW_WRITE };
enum { CHANGED = 16 }; /* in `polled`, beside the directions that have a filter */

static int queue = -1;
static int *changed; /* descriptors */
static size_t changed_count, changed_capacity;

static void want(tw_watch *watch)
{
    if (watch->polled & CHANGED || (watch->mode != TW_ONESHOT && !(watch->wanted & ~watch->polled)))
        return;
    if (changed_count == changed_capacity) {
        size_t capacity = 2 * changed_capacity + MAX_EVENTS;
        int *grown = realloc(changed, capacity * sizeof *changed);
        if (!grown) {
            tw_watch_report(watch, watch->wanted | TW_FAILED);
            return;
        }
        changed = grown;
        changed_capacity = capacity;
    }
    changed[changed_count++] = watch->fd;
    watch->polled |= CHANGED;
}

/* The descriptor may stay open, as a paused listener's does. */
static void forget(tw_watch *watch)
{
    for (unsigned direction = TW_READ; direction <= TW_WRITE; direction++)
        if (watch->polled & direction)
            tw_kqueue_change(queue, watch->fd, tw_kqueue_filter(direction), EV_DELETE, 0, 0);
}

/* What must be done to one direction's filter, or 0. */
static int action_for(const tw_watch *watch, unsigned direction)
{
    static const int trigger[] = {
        [TW_EDGE] = EV_CLEAR, [TW_ONESHOT] = EV_DISPATCH, [TW_SHARED] = 0};
    bool is_wanted = watch->wanted & direction;
    if (!(watch->polled & direction))
        return is_wanted ? EV_ADD | trigger[watch->mode] : 0;
    if (watch->mode != TW_ONESHOT)
        return 0;
    return is_wanted ? EV_ENABLE | EV_DISPATCH : EV_DISABLE;
}

/* Writes up to two changes, and returns how many. */
static int describe_changes(tw_watch *watch, struct kevent *changes)
{
    watch->polled &= ~CHANGED;
    if (!watch->polled && watch->wanted && tw_kqueue_is_file(watch->fd)) {
        tw_watch_report(watch, watch->wanted);
        return 0;
    }
    int count = 0;
    for (unsigned direction = TW_READ; direction <= TW_WRITE; direction++) {
        int action = action_for(watch, direction);
        if (action)
            changes[count++] = tw_kqueue_event(watch->fd, tw_kqueue_filter(direction), action, 0,
                                               watch->generation);
    }
    watch->polled |= watch->wanted & DIRECTIONS;
    return count;
}

static bool has_ended(const struct kevent *event)
{
#ifdef __linux__
    /* Once a socket has both filters, libkqueue misses an end that comes along with input. */
    struct pollfd peer = {.fd = (int)event->ident, .events = POLLRDHUP};
    if (event->filter == EVFILT_READ && poll(&peer, 1, 0) > 0)
        return true;
#endif
    return event->flags & EV_EOF;
}

/*
 * The end of input is a hangup. The end of output is not, since our own shutdown causes it too.
 * With either, `fflags` holds the socket's error.
 */
static unsigned translate(const struct kevent *event, unsigned direction)
{
    if (!has_ended(event))
        return direction;
    return direction | (direction == TW_READ ? TW_HANGUP : 0) |
           (event->fflags ? DIRECTIONS | TW_FAILED : 0);
}

/* The generation guards against a descriptor that its owner closed without telling us. */
static void report(const struct kevent *event)
{
    tw_watch *watch = tw_watch_on((int)event->ident);
    if (!watch || watch->generation != (uintptr_t)event->udata)
        return;
    unsigned direction = event->filter == EVFILT_READ ? TW_READ : TW_WRITE;
    if (!(event->flags & EV_ERROR)) {
        tw_watch_report(watch, translate(event, direction));
        return;
    }
    watch->polled &= ~direction;
    bool is_always_ready = tw_kqueue_is_always_ready(watch->fd, (int)event->data);
    tw_watch_report(watch, is_always_ready ? direction : direction | TW_FAILED);
}

/* An interrupted call has still made its changes: kevent(2). */
static void exchange(struct kevent *changes, int change_count, int ms)
{
    if (queue < 0)
        queue = tw_kqueue_open();
    struct kevent events[MAX_EVENTS];
    struct timespec timeout = {ms / 1000, ms % 1000 * 1000000L};
    int count = kevent(queue, changes, change_count, events, MAX_EVENTS, ms < 0 ? NULL : &timeout);
    bool has_failed = count < 0 && errno != EINTR;
    for (int i = 0; has_failed && i < change_count; i++) {
        changes[i].flags = EV_ERROR;
        report(&changes[i]);
    }
    for (int i = 0; i < count; i++)
        report(&events[i]);
}

static void wait_for_events(int ms)
{
    struct kevent changes[MAX_EVENTS];
    int count = 0;
    for (size_t i = 0; i < changed_count; i++) {
        if (count > MAX_EVENTS - 2) {
            exchange(changes, count, 0);
            count = 0;
        }
        tw_watch *watch = tw_watch_on(changed[i]);
        if (watch && watch->polled & CHANGED)
            count += describe_changes(watch, changes + count);
    }
    changed_count = 0;
    exchange(changes, count, tw_reactor_busy() ? 0 : ms);
}

/* Signals and each child get a kqueue of their own, which another program's loop can watch too. */
static void route_signal(int fd, int number, bool on)
{
    tw_kqueue_change(fd, number, EVFILT_SIGNAL, on ? EV_ADD : EV_DELETE, 0, 0);
}

static int next_signal(int fd)
{
    struct kevent event;
    return kevent(fd, NULL, 0, &event, 1, &(struct timespec){0}) == 1 ? (int)event.ident : 0;
}

/* This fails if the child has ended already. */
static int open_exit(pid_t child)
{
    int fd = tw_kqueue_open();
    if (fd < 0 || tw_kqueue_change(fd, child, EVFILT_PROC, EV_ADD, NOTE_EXIT, 0) == 0)
        return fd;
    close(fd);
    return -1;
}

static const tw_signal_queue signals = {tw_kqueue_open, route_signal, next_signal};

const tw_poller tw_kqueue_poller = {.name = "kqueue",
                                    .want = want,
                                    .forget = forget,
                                    .wait = wait_for_events,
                                    .signals = TW_KQUEUES_NEST ? &signals : NULL,
                                    .open_exit = TW_KQUEUES_NEST ? open_exit : NULL};
#endif
