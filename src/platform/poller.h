/* Where readiness comes from. A poller calls tw_watch_report and runs nothing. */
#ifndef TW_PLATFORM_POLLER_H
#define TW_PLATFORM_POLLER_H

#include "reactor/task.h"

typedef struct tw_poller {
    const char *name;
    /* `watch->wanted` has gained a direction. Trouble is reported later, as TW_FAILED. */
    void (*want)(tw_watch *watch);
    /* The watch is stopping; its descriptor is still open. */
    void (*forget)(tw_watch *watch);
    /* Waits up to `ms` for events, without limit if it is negative. */
    void (*wait)(int ms);
    /* Only another program's loop has this: true if its own callbacks might yet queue a task. */
    bool (*has_own_work)(void);
    int ceiling; /* the lowest descriptor that it cannot watch, or 0 */
} tw_poller;

extern const tw_poller tw_poll_poller;
#ifdef __linux__
extern const tw_poller tw_epoll_poller;
#define TW_BEST_POLLER tw_epoll_poller
#else
#define TW_BEST_POLLER tw_poll_poller
#endif

/* Looks, without waiting, for resets on the descriptors of which nothing is wanted. */
void tw_poll_unwanted(void);

#endif
