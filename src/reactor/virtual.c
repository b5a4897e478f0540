#include "reactor/virtual.h"

#include "reactor/reactor.h"

#include <netinet/in.h>
#ifdef __linux__
#include <linux/tcp.h>
#endif

/*
 * The virtual clock must not advance while TCP is still delivering data. It waits this many real
 * milliseconds for an acknowledgement, and fewer if the peer's window is full and may stay so.
 */
enum { PATIENCE = 250, PATIENCE_WHEN_FULL = 5 };

static int holds;

/* Unix sockets and pipes deliver at once. TCP may not, even on the loopback interface. */
static int patience_for(int fd)
{
#ifdef __linux__
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0)
        return 0;
    /* The sender may be another of our sockets: spare it the delayed acknowledgement. */
    setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    if (info.tcpi_unacked > 0)
        return PATIENCE;
    if (info.tcpi_notsent_bytes > 0) /* held back by pacing, or by the peer's window */
        return info.tcpi_snd_wnd > 0 ? PATIENCE : PATIENCE_WHEN_FULL;
#endif
    (void)fd;
    return 0;
}

static bool is_in_flight(int waited)
{
    bool in_flight = false;
    for (int fd = 0; tw_watch_count() > 0 && fd < tw_watch_fd_limit(); fd++)
        in_flight |= tw_watch_on(fd) && patience_for(fd) > waited;
    return in_flight;
}

/* Polls until a task is queued, or until nothing is on its way that might queue one. */
static void await_delivery(void)
{
    for (int waited = 0; !tw_reactor_busy(); waited++) {
        bool in_flight = is_in_flight(waited);
        tw_poller_in_use()->wait(in_flight && waited > 0);
        if (!in_flight)
            return;
    }
}

void tw_virtual_hold(int change)
{
    holds += change;
}

void tw_virtual_turn(void)
{
    if (holds == 0 && tw_timer_count() > 0) {
        await_delivery();
        if (!tw_reactor_busy())
            tw_clock_advance(tw_timer_next());
    } else if (!tw_reactor_busy()) {
        tw_poller_in_use()->wait(PATIENCE);
    }
    if (tw_reactor_busy())
        tw_turn();
}
