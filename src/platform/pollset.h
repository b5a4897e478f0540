/*
 * Many descriptors behind one, which is readable while any of them is ready: an epoll set or a
 * kqueue. Directions are TW_READ and TW_WRITE, and failures negative errnos.
 */
#ifndef TW_PLATFORM_POLLSET_H
#define TW_PLATFORM_POLLSET_H

#include <stdint.h>

enum { TW_POLLSET_EVENTS = 512 };

typedef struct tw_pollset_event {
    uintptr_t key;
    unsigned directions;
} tw_pollset_event;

/* Returns the set's own descriptor. */
int tw_pollset_open(void);

/* Adds or changes a descriptor. -EPERM means one that is always ready, such as a regular file. */
int tw_pollset_put(int set, int fd, uintptr_t key, unsigned directions);
void tw_pollset_remove(int set, int fd);

/* Returns how many events it wrote, without waiting. A key may come once for each direction. */
int tw_pollset_collect(int set, tw_pollset_event events[TW_POLLSET_EVENTS]);

#endif
