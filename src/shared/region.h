/*
 * Memory that several processes share, any of which may be killed at any instant.
 *
 * One lock guards it. A change is a few words, each noted in a journal before it is
 * overwritten, and whoever next takes a dead process's lock puts those words back. Bulk data is
 * only ever written where nothing refers to it yet. All zeroes is a valid, empty region.
 */
#ifndef TW_SHARED_REGION_H
#define TW_SHARED_REGION_H

#include "platform/process_lock.h"

#include <stddef.h>
#include <stdint.h>

enum {
    TW_SHARED_MAX_NAME = 1024,     /* a key or a topic */
    TW_SHARED_MAX_VALUE = 1 << 20, /* or a message */
    TW_SHARED_BLOCK = 64,
    TW_SHARED_BUS_SIZE = 8 << 20,
    TW_SHARED_SLEEPERS = 1024,
    TW_SHARED_JOURNAL = 32,
    TW_SHARED_FAN_OUT = 16, /* of the tree of expiries */
};

typedef struct tw_region_head {
    pthread_mutex_t lock;
    uint32_t ready;
    uint32_t noted;
    struct {
        uint64_t offset;
        uint32_t old;
    } journal[TW_SHARED_JOURNAL];

    /* table.c's */
    uint64_t seed[2];
    uint32_t first_free, used;

    /* bus.c's */
    uint64_t written;
    uint32_t sleeper_count;
    uint64_t sleepers[TW_SHARED_SLEEPERS];
} tw_region_head;

/* One process's view. */
typedef struct tw_region {
    tw_region_head *head;
    char *messages, *blocks;
    int64_t *expiries; /* expiry.c's tree: its branches, then a leaf for each bucket */
    uint32_t *buckets;
    uint32_t branches;
    uint32_t capacity; /* in blocks; there are as many buckets */
    size_t size;
    tw_process_lock lock;
} tw_region;

/* How large a file must be to hold `capacity` bytes of entries. */
size_t tw_region_size(size_t capacity);

/* Maps such a file, which may then be closed. Returns 0 or a negative errno. */
int tw_region_open(tw_region *region, int fd);
void tw_region_close(tw_region *region);

void tw_region_lock(tw_region *region);

/* Overwrites a word of the region, in a way that is undone unless a commit follows. */
void tw_region_put(tw_region *region, uint32_t *word, uint32_t value);
void tw_region_put_wide(tw_region *region, void *words, uint64_t value);
void tw_region_commit(tw_region *region);

/* Commits too. */
void tw_region_unlock(tw_region *region);

#endif
