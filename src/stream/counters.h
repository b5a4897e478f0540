/* Running totals for the metrics. Counting is one increment, so it is always on. */
#ifndef TW_COUNTERS_H
#define TW_COUNTERS_H

#include <stdint.h>

extern struct tw_counters {
    int64_t accepted;
} tw_counters;

#endif
