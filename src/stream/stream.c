#include "stream/stream.h"

void tw_stream_fail(tw_stream *s, int error)
{
    if (s->over)
        return;
    s->over = true;
    s->error = tw_stream_lingers(s) ? 0 : error;
    s->resets |= s->mid_reply && !s->shut;
    tw_stream_requeue(s);
}

void tw_stream_abort(tw_stream *s, int error)
{
    s->resets |= !tw_stream_lingers(s);
    tw_stream_fail(s, error);
}

const char *tw_stream_problem(const tw_stream *s)
{
    if (tw_stream_gone(s))
        return s->problem;
    return s->filter ? tw_filter_bottom(s->filter)->problem : NULL;
}

void tw_stream_shutdown(tw_stream *s)
{
    if (s->over)
        return;
    s->shutting = true;
    tw_stream_requeue(s);
}

void tw_stream_guard_end(tw_stream *s)
{
    if (s->over || s->shut || s->guarded)
        return;
    s->guarded = true;
    tw_socket_reset_on_close(s->watch.fd, true);
}
