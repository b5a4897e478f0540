#include "reactor/virtual.h"

#include "platform/net.h"
#include "reactor/reactor.h"

/*
 * The virtual clock must not advance while TCP is still delivering data. It waits this many real
 * milliseconds for an acknowledgement, and fewer if the peer's window is full and may stay so.
 */
enum { PATIENCE = 250, PATIENCE_WHEN_FULL = 5 };

static int holds;

/* Unix sockets and pipes deliver at once. TCP may not, even on the loopback interface. */
static int patience_for(int fd)
{
    tw_delivery delivery = tw_delivery_of(fd);
    return delivery == TW_ON_ITS_WAY    ? PATIENCE
           : delivery == TW_WINDOW_FULL ? PATIENCE_WHEN_FULL
                                        : 0;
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
