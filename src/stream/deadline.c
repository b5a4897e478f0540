#include "stream/deadline.h"

#include "support/blocks.h"

enum { AGE_SHIFT = 26, AGE_MASK = (1 << 30) - 1 }; /* of a stream's `opened` */

typedef struct tw_timeouts {
    tw_timer timer;
    tw_stream *stream;
    tw_time length[TW_TIMEOUTS];
    tw_time next_heartbeat;
} tw_timeouts;

static void check_own_timeouts(tw_timer *timer);

static tw_time least(tw_time a, tw_time b)
{
    return a < b ? a : b;
}

/* At least a nanosecond later, or a deadline that is renewed as it expires would be due again. */
static tw_time later_by(tw_time start, tw_time length)
{
    return length == TW_NEVER ? TW_NEVER : start + (length > 0 ? length : 1);
}

static bool is_skipping(const tw_stream *s)
{
    return s->skip && !s->eof && !s->closing;
}

static tw_lane *lane_of(const tw_stream *s)
{
    if (tw_stream_lingers(s))
        return &s->policy->linger;
    if (s->opening)
        return &s->policy->first;
    return is_skipping(s) ? &s->policy->skipping : &s->policy->idle;
}

/* For a stream with its own timeouts, the deadline that its lane would otherwise keep. */
static tw_time own_deadline(const tw_stream *s)
{
    const tw_time *length = s->own.timeouts->length;
    if (s->opening)
        return later_by(s->own.renewed, s->policy->limits.first_timeout);
    tw_time read = is_skipping(s) ? length[TW_READ_TIMEOUT] : TW_NEVER;
    return later_by(s->own.renewed, least(read, length[TW_IDLE_TIMEOUT]));
}

static tw_time silence_deadline(const tw_stream *s)
{
    return later_by(s->own.heard, s->own.timeouts->length[TW_SILENCE_TIMEOUT]);
}

/* A timer that will fire too soon is left alone, so that putting a deadline off costs nothing. */
static void set_timer(tw_stream *s)
{
    tw_timeouts *own = s->own.timeouts;
    tw_time at = least(least(own_deadline(s), silence_deadline(s)), own->next_heartbeat);
    if (!tw_timer_running(&own->timer) || at < own->timer.at)
        tw_timer_start(&own->timer, at, check_own_timeouts);
}

static void check_own_timeouts(tw_timer *timer)
{
    tw_timeouts *own = TW_CONTAINER(timer, tw_timeouts, timer);
    tw_stream *s = own->stream;
    tw_time now = tw_recently();
    if (now >= own_deadline(s))
        lane_of(s)->expire(&s->deadline);
    if (now >= silence_deadline(s)) {
        /* The peer is not to blame for input that waits in the socket until we take it. */
        if (s->held || (s->watch.ready & TW_READ && !s->eof))
            s->own.heard = now;
        else
            tw_stream_fail(s, -ETIMEDOUT);
    }
    if (now >= own->next_heartbeat) {
        own->next_heartbeat = TW_NEVER;
        s->heartbeat_due = true;
        tw_stream_requeue(s);
    }
    if (!s->over)
        set_timer(s);
}

void tw_stream_restart_deadline(tw_stream *s)
{
    if (s->over)
        return;
    if (!s->has_own_timeouts) {
        tw_deadline_set(&s->deadline, lane_of(s));
        return;
    }
    s->own.renewed = tw_recently();
    set_timer(s);
}

void tw_stream_touch(tw_stream *s)
{
    if (s->opening || s->over || is_skipping(s) || tw_stream_lingers(s))
        return;
    if (s->has_own_timeouts)
        s->own.renewed = tw_recently();
    else
        tw_deadline_set(&s->deadline, &s->policy->idle);
}

void tw_stream_stop_deadlines(tw_stream *s)
{
    if (s->has_own_timeouts) {
        tw_timer_stop(&s->own.timeouts->timer);
        tw_block_give_back(s->own.timeouts, sizeof(tw_timeouts));
        s->deadline = (tw_deadline){0};
        s->has_own_timeouts = s->heartbeat_due = false;
    }
    tw_deadline_clear(&s->deadline);
}

void tw_stream_hold(tw_stream *s, bool held)
{
    s->held = held;
    if (s->has_own_timeouts)
        s->own.heard = tw_recently();
    tw_stream_restart_deadline(s);
}

void tw_stream_begin(tw_stream *s, tw_policy *policy)
{
    tw_stream_stop_deadlines(s);
    s->policy = policy;
    s->unheard = true;
    s->opening = policy->limits.first_timeout != TW_NEVER;
    s->opened = (tw_now() >> AGE_SHIFT) & AGE_MASK;
    tw_stream_restart_deadline(s);
}

tw_time tw_stream_timeout(const tw_stream *s, tw_timeout which)
{
    if (s->has_own_timeouts)
        return s->own.timeouts->length[which];
    if (which == TW_IDLE_TIMEOUT)
        return s->policy->limits.idle_timeout;
    return which == TW_READ_TIMEOUT ? s->policy->limits.line_timeout : TW_NEVER;
}

/* Takes the deadline out of its lane, and goes on with it in a record of the stream's own. */
static int leave_lanes(tw_stream *s)
{
    tw_timeouts *own = tw_block_take(sizeof *own);
    if (!own)
        return -ENOMEM;
    *own = (tw_timeouts){.stream = s, .next_heartbeat = TW_NEVER};
    for (tw_timeout which = 0; which < TW_TIMEOUTS; which++)
        own->length[which] = tw_stream_timeout(s, which);
    tw_time renewed = tw_stream_renewed(s);
    tw_deadline_clear(&s->deadline);
    s->own.timeouts = own;
    s->own.renewed = renewed;
    s->own.heard = tw_recently();
    s->has_own_timeouts = true;
    return 0;
}

int tw_stream_set_timeout(tw_stream *s, tw_timeout which, tw_time length)
{
    tw_time now = tw_now();
    if (!s->has_own_timeouts && leave_lanes(s) < 0)
        return -ENOMEM;
    s->own.timeouts->length[which] = length;
    if (which == TW_IDLE_TIMEOUT) {
        tw_stream_touch(s);
    } else if (which == TW_SILENCE_TIMEOUT) {
        s->own.heard = now;
    } else if (which == TW_HEARTBEAT) {
        s->own.timeouts->next_heartbeat = later_by(now, length);
        s->heartbeat_due = false;
    }
    set_timer(s);
    return 0;
}

void tw_stream_next_heartbeat(tw_stream *s)
{
    if (s->has_own_timeouts && s->own.timeouts->next_heartbeat == TW_NEVER && !s->heartbeat_due)
        tw_stream_set_timeout(s, TW_HEARTBEAT, s->own.timeouts->length[TW_HEARTBEAT]);
}

tw_time tw_stream_renewed(const tw_stream *s)
{
    if (s->has_own_timeouts)
        return s->own.renewed;
    /* A skip that has ended leaves its deadline in the shorter lane until the next traffic. */
    tw_time length = tw_linked(&s->deadline.link) ? lane_of(s)->length : 0;
    return length == TW_NEVER ? tw_recently() : s->deadline.at - length;
}

tw_time tw_stream_age(const tw_stream *s)
{
    return (((tw_recently() >> AGE_SHIFT) - s->opened) & AGE_MASK) << AGE_SHIFT;
}

tw_time tw_stream_first_deadline(const tw_stream *s)
{
    tw_time next_unit = ((tw_recently() >> AGE_SHIFT) + 1) << AGE_SHIFT;
    return later_by(next_unit - tw_stream_age(s), s->policy->limits.first_timeout);
}

static void expire(tw_deadline *deadline)
{
    tw_stream *s = TW_CONTAINER(deadline, tw_stream, deadline);
    if (s->held)
        tw_stream_restart_deadline(s);
    else
        tw_stream_fail(s, -ETIMEDOUT);
}

static void expire_if_idle(tw_deadline *deadline)
{
    tw_stream *s = TW_CONTAINER(deadline, tw_stream, deadline);
    if (s->policy->is_working(s))
        tw_stream_touch(s);
    else
        expire(deadline);
}

static void expire_if_skipping(tw_deadline *deadline)
{
    tw_stream *s = TW_CONTAINER(deadline, tw_stream, deadline);
    if (is_skipping(s))
        expire(deadline);
    else
        tw_stream_touch(s);
}

void tw_policy_init(tw_policy *policy)
{
    const tw_limits *limits = &policy->limits;
    tw_lane_init(&policy->skipping, least(limits->line_timeout, limits->idle_timeout),
                 expire_if_skipping);
    tw_lane_init(&policy->idle, limits->idle_timeout, expire_if_idle);
    tw_lane_init(&policy->first, limits->first_timeout, expire);
    tw_lane_init(&policy->linger, limits->linger_timeout, expire);
}
