/*
 * Finds the bucket of the table whose entry expires first, so that the table can make room without
 * searching. The caller holds the region's lock, and commits.
 */
#ifndef TW_SHARED_EXPIRY_H
#define TW_SHARED_EXPIRY_H

#include "shared/region.h"

/* Records the first expiry among a bucket's entries. INT64_MAX is never. */
void tw_expiry_set(tw_region *region, uint32_t bucket, int64_t expires);

/* The first expiry of all, and its bucket. */
int64_t tw_expiry_first(const tw_region *region);
uint32_t tw_expiry_first_bucket(const tw_region *region);

#endif
