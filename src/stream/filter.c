#include "stream/filter.h"

tw_filter *tw_filter_bottom(tw_filter *top)
{
    while (top->below)
        top = top->below;
    return top;
}

bool tw_filter_has_more(const tw_filter *top)
{
    while (top && !top->more)
        top = top->below;
    return top != NULL;
}

int tw_filter_decode(tw_filter *top, tw_buf *plain)
{
    int rc = top->below && !top->more ? tw_filter_decode(top->below, &top->input) : 0;
    if (rc == 0)
        rc = top->kind->decode(top, plain);
    tw_buf_trim(&top->input);
    return rc;
}

int tw_filter_encode(tw_filter *top, tw_slice plain)
{
    int rc = top->kind->encode(top, plain);
    if (rc == 0 && top->below) {
        rc = tw_filter_encode(top->below, tw_buf_bytes(&top->output));
        tw_buf_clear(&top->output);
    }
    return rc;
}

void tw_filter_destroy(tw_filter *top)
{
    while (top) {
        tw_filter *below = top->below;
        tw_buf_clear(&top->input);
        tw_buf_clear(&top->output);
        top->kind->destroy(top);
        top = below;
    }
}
