/* The portable poller. poll(2) is linear anyway, so its array is made afresh for each wait. */
#include "platform/poller.h"

#include <poll.h>
#include <stdlib.h>

static struct pollfd *entries;
static size_t capacity;

static void keep_nothing(tw_watch *watch)
{
    (void)watch;
}

static nfds_t fill_entries(bool only_unwanted)
{
    if (capacity < tw_watch_count()) {
        struct pollfd *grown = realloc(entries, 2 * tw_watch_count() * sizeof *entries);
        if (grown) {
            entries = grown;
            capacity = 2 * tw_watch_count();
        }
    }
    nfds_t count = 0;
    for (int fd = 0; fd < tw_watch_fd_limit() && count < capacity; fd++) {
        const tw_watch *watch = tw_watch_on(fd);
        /* A watch that wants nothing still hears of a reset, but only once. */
        if (!watch || (watch->wanted ? only_unwanted : watch->ready & (TW_HANGUP | TW_FAILED)))
            continue;
        entries[count++] = (struct pollfd){
            .fd = fd,
            .events = (short)((watch->wanted & TW_READ ? POLLIN : 0) |
                              (watch->wanted & TW_WRITE ? POLLOUT : 0)),
        };
    }
    return count;
}

static unsigned translate(int events)
{
    return (events & POLLIN ? TW_READ : 0) | (events & POLLOUT ? TW_WRITE : 0) |
           (events & POLLHUP ? TW_READ | TW_WRITE | TW_HANGUP : 0) |
           (events & (POLLERR | POLLNVAL) ? TW_READ | TW_WRITE | TW_FAILED : 0);
}

static void poll_entries(nfds_t count, int ms)
{
    if (poll(entries, count, ms) <= 0)
        return;
    for (nfds_t i = 0; i < count; i++)
        if (entries[i].revents)
            tw_watch_report(tw_watch_on(entries[i].fd), translate(entries[i].revents));
}

static void wait_for_events(int ms)
{
    poll_entries(fill_entries(false), ms);
}

void tw_poll_unwanted(void)
{
    poll_entries(fill_entries(true), 0);
}

const tw_poller tw_poll_poller = {
    .name = "poll", .want = keep_nothing, .forget = keep_nothing, .wait = wait_for_events};
