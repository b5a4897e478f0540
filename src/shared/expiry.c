/*
 * A tournament tree in an array. Each node holds the greatest urgency among the leaves below it.
 * Urgency is INT64_MAX minus the time of expiry, so zero means "never expires" and the pages of the
 * tree cost no memory until they are used.
 */
#include "shared/expiry.h"

static size_t most_urgent_child(const tw_region *r, size_t branch)
{
    size_t first = branch * TW_SHARED_FAN_OUT + 1, best = first;
    for (size_t child = first + 1; child < first + TW_SHARED_FAN_OUT; child++)
        best = r->expiries[child] > r->expiries[best] ? child : best;
    return best;
}

void tw_expiry_set(tw_region *r, uint32_t bucket, int64_t expires)
{
    int64_t urgency = INT64_MAX - expires;
    for (size_t node = (size_t)r->branches + bucket; r->expiries[node] != urgency;) {
        int64_t old = r->expiries[node];
        tw_region_put_wide(r, &r->expiries[node], (uint64_t)urgency);
        if (node == 0)
            return;
        node = (node - 1) / TW_SHARED_FAN_OUT;
        if (urgency < r->expiries[node] && old < r->expiries[node])
            return;
        if (urgency < old)
            urgency = r->expiries[most_urgent_child(r, node)];
    }
}

int64_t tw_expiry_first(const tw_region *r)
{
    return INT64_MAX - r->expiries[0];
}

uint32_t tw_expiry_first_bucket(const tw_region *r)
{
    size_t node = 0;
    while (node < r->branches)
        node = most_urgent_child(r, node);
    return (uint32_t)(node - r->branches);
}
