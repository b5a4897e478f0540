#include "reactor/virtual.h"

#include "reactor/poller.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

/* How long a peer may take to acknowledge, in real milliseconds, before it counts as silent. */
enum { PATIENCE = 250 };

static int holds;

/* Unix sockets and pipes deliver at once. TCP may not, even on the loopback interface. */
static bool is_in_flight(int fd)
{
#ifdef __linux__
    struct tcp_info info;
    socklen_t size = sizeof info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0 || info.tcpi_state == TCP_LISTEN)
        return false;
    /* The sender may be another of our sockets: spare it the delayed acknowledgement. */
    setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    return info.tcpi_unacked > 0;
#else
    (void)fd;
    return false;
#endif
}

static void await_delivery(void)
{
    for (int waited = 0; waited < PATIENCE; waited++) {
        bool in_flight = false;
        for (int fd = 0; fd < tw_watch_fd_limit(); fd++)
            in_flight |= tw_watch_on(fd) && is_in_flight(fd);
        if (!in_flight)
            return;
        poll(NULL, 0, waited > 0);
    }
}

void tw_virtual_hold(int change)
{
    holds += change;
}

void tw_virtual_turn(void)
{
    if (!tw_reactor_busy()) {
        bool may_jump = holds == 0 && tw_timer_count() > 0;
        if (may_jump && tw_watch_count() > 0)
            await_delivery();
        tw_poller_in_use()->wait(may_jump ? 0 : PATIENCE);
        if (may_jump && !tw_reactor_busy())
            tw_clock_advance(tw_timer_next());
    }
    if (tw_reactor_busy())
        tw_turn();
}
