#include "platform/poller.h"

#include "platform/transfer.h"

#include <string.h>

const tw_poller *tw_system_poller = &TW_BEST_POLLER;

const char tw_poller_names[] =
#if TW_LINUX
    "ring, epoll, "
#endif
#ifdef TW_HAVE_KQUEUE
    "kqueue, "
#endif
    "poll";

const tw_poller *tw_poller_choose(const char *name)
{
    if (TW_LINUX && strcmp(name, "ring") == 0)
        return tw_system_poller;
    tw_transfer_allow_ring(false);
#ifdef TW_HAVE_KQUEUE
    if (strcmp(name, tw_kqueue_poller.name) == 0)
        tw_system_poller = &tw_kqueue_poller;
#endif
    if (strcmp(name, tw_system_poller->name) == 0)
        return tw_system_poller;
    return strcmp(name, tw_poll_poller.name) == 0 ? &tw_poll_poller : NULL;
}
