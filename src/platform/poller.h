/* Where readiness comes from. A poller calls tw_watch_report and runs nothing. */
#ifndef TW_PLATFORM_POLLER_H
#define TW_PLATFORM_POLLER_H

#include "platform/features.h"
#include "reactor/task.h"

#include <sys/types.h>

/* A descriptor from which signals are read, without a handler's help. */
typedef struct tw_signal_queue {
    int (*open)(void); /* negative if it cannot be had */
    void (*route)(int fd, int number, bool on);
    int (*next)(int fd); /* 0 if none has come */
} tw_signal_queue;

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

    /* What comes with the system's own poller. Without them, a pipe and SIGCHLD serve. */
    const tw_signal_queue *signals;
    int (*open_exit)(pid_t child); /* readable once it has ended; negative if it cannot be had */
} tw_poller;

extern const tw_poller tw_epoll_poller, tw_kqueue_poller, tw_poll_poller;
#if TW_LINUX
#define TW_BEST_POLLER tw_epoll_poller
#elif defined TW_HAVE_KQUEUE
#define TW_BEST_POLLER tw_kqueue_poller
#else
#define TW_BEST_POLLER tw_poll_poller
#endif

/* The poller that signals and children go by, also while poll or another program's loop is used. */
extern const tw_poller *tw_system_poller;

/* Takes a value of TIDEWHEEL_IO. Returns NULL if it is not among this build's `tw_poller_names`. */
const tw_poller *tw_poller_choose(const char *name);
extern const char tw_poller_names[];

/* Looks, without waiting, for resets on the descriptors of which nothing is wanted. */
void tw_poll_unwanted(void);

#endif
