/* Running totals for the metrics. Counting is one increment, so it is always on. */
#ifndef TW_COUNTERS_H
#define TW_COUNTERS_H

#include <stdint.h>

enum { TW_STATUS_END = 1000 };

extern struct tw_counters {
    int64_t accepted;
    int64_t http_responses[TW_STATUS_END]; /* by status */
} tw_counters;

#endif
