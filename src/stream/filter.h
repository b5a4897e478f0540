/* A layer between a stream's plain bytes and its socket, such as TLS. Layers stack. */
#ifndef TW_FILTER_H
#define TW_FILTER_H

#include "stream/buf.h"

#include <stdbool.h>

typedef struct tw_filter tw_filter;

typedef struct tw_filter_kind {
    /* Turns a bounded amount of `input` into `plain`. Returns 0 or a negative errno. */
    int (*decode)(tw_filter *filter, tw_buf *plain);
    /* Appends all of `plain`, encoded and complete, to `output`. Returns 0 or a negative errno. */
    int (*encode)(tw_filter *filter, tw_slice plain);
    /* Appends what ends this layer, such as TLS's close_notify, to `output`. */
    void (*finish)(tw_filter *filter);
    void (*destroy)(tw_filter *filter);
} tw_filter_kind;

struct tw_filter {
    const tw_filter_kind *kind;
    tw_filter *below;
    tw_buf input, output; /* encoded bytes, from and for the socket's side */
    bool more;            /* decode stopped at its bound, and has more to give */
    bool ended;           /* the peer has ended this layer, as by close_notify */
    const char *problem;  /* static text that explains a failure */
};

/* The rest take the top of a stack and work on all of it. */

tw_filter *tw_filter_bottom(tw_filter *top);
bool tw_filter_has_more(const tw_filter *top);
int tw_filter_decode(tw_filter *top, tw_buf *plain);
int tw_filter_encode(tw_filter *top, tw_slice plain);
void tw_filter_destroy(tw_filter *top);

#endif
