#include "reactor/timer.h"

#include "platform/libc.h"

#include <time.h>

static tw_time last_reading;
static bool is_virtual;
static tw_timer *earliest;
static size_t running;
static uint64_t started;

tw_time tw_real_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    tw_time reading = now.tv_sec * 1000 * TW_MS + now.tv_nsec;
    if (!is_virtual)
        last_reading = reading;
    return reading;
}

tw_time tw_now(void)
{
    return is_virtual ? last_reading : tw_real_now();
}

tw_time tw_roughly_now(void)
{
    struct timespec now;
    if (!is_virtual && clock_gettime(CLOCK_MONOTONIC_COARSE, &now) == 0)
        return now.tv_sec * 1000 * TW_MS + now.tv_nsec;
    return tw_now();
}

tw_time tw_recently(void)
{
    return last_reading;
}

tw_time tw_after(tw_time length)
{
    return length == TW_NEVER ? TW_NEVER : tw_now() + length;
}

/* Joins two heaps: the later root becomes the first child of the earlier one. */
static tw_timer *meld(tw_timer *a, tw_timer *b)
{
    if (!a || !b)
        return a ? a : b;
    bool a_first = a->at < b->at || (a->at == b->at && a->order < b->order);
    tw_timer *parent = a_first ? a : b, *child = a_first ? b : a;
    child->prev = parent;
    child->sibling = parent->child;
    if (parent->child)
        parent->child->prev = child;
    parent->child = child;
    return parent;
}

/* Joins siblings in pairs, then the pairs from last to first, which keeps the heap shallow. */
static tw_timer *meld_siblings(tw_timer *first)
{
    tw_timer *pairs = NULL, *root = NULL;
    while (first) {
        tw_timer *second = first->sibling, *rest = second ? second->sibling : NULL;
        tw_timer *pair = meld(first, second);
        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    }
    while (pairs) {
        tw_timer *rest = pairs->sibling;
        root = meld(root, pairs);
        pairs = rest;
    }
    return root;
}

void tw_timer_stop(tw_timer *timer)
{
    if (!tw_timer_running(timer))
        return;
    if (timer == earliest) {
        earliest = NULL;
    } else {
        *(timer->prev->child == timer ? &timer->prev->child : &timer->prev->sibling) =
            timer->sibling;
        if (timer->sibling)
            timer->sibling->prev = timer->prev;
    }
    earliest = meld(earliest, meld_siblings(timer->child));
    timer->order = 0;
    running--;
}

void tw_timer_start(tw_timer *timer, tw_time at, void (*fire)(tw_timer *timer))
{
    tw_timer_stop(timer);
    if (at == TW_NEVER)
        return;
    *timer = (tw_timer){.at = at, .order = ++started, .fire = fire};
    earliest = meld(earliest, timer);
    running++;
}

size_t tw_timer_count(void)
{
    return running;
}

tw_time tw_timer_next(void)
{
    return earliest ? earliest->at : TW_NEVER;
}

void tw_timer_fire_due(void)
{
    if (!earliest)
        return;
    for (tw_time now = tw_now(); earliest && earliest->at <= now;) {
        tw_timer *timer = earliest;
        tw_timer_stop(timer);
        timer->fire(timer);
    }
}

void tw_clock_set_virtual(bool on)
{
    is_virtual = on;
    last_reading = on ? 0 : tw_real_now();
}

bool tw_clock_is_virtual(void)
{
    return is_virtual;
}

void tw_clock_advance(tw_time to)
{
    if (to > last_reading && to != TW_NEVER)
        last_reading = to;
    tw_timer_fire_due();
}

void tw_lane_init(tw_lane *lane, tw_time length, void (*expire)(tw_deadline *deadline))
{
    *lane = (tw_lane){.deadlines = TW_LIST(lane->deadlines), .length = length, .expire = expire};
}

/* The timer is not moved when deadlines are, so it may find that nothing is due yet. */
static void expire_lane(tw_timer *timer)
{
    tw_lane *lane = TW_CONTAINER(timer, tw_lane, timer);
    while (!tw_list_empty(&lane->deadlines)) {
        tw_deadline *first = TW_CONTAINER(lane->deadlines.next, tw_deadline, link);
        if (first->at > tw_recently()) {
            tw_timer_start(timer, first->at, expire_lane);
            return;
        }
        tw_deadline_clear(first);
        lane->expire(first);
    }
}

void tw_deadline_clear(tw_deadline *deadline)
{
    tw_link *link = &deadline->link;
    if (tw_linked(link) && link->next == link->prev)
        tw_timer_stop(&TW_CONTAINER(link->next, tw_lane, deadlines)->timer);
    tw_unlink(link);
}

void tw_deadline_set(tw_deadline *deadline, tw_lane *lane)
{
    if (deadline->link.next != &lane->deadlines) {
        tw_deadline_clear(deadline);
        if (lane->length == TW_NEVER) {
            deadline->at = tw_recently();
            return;
        }
        tw_list_append(&lane->deadlines, &deadline->link);
    }
    /* At least a nanosecond, or a deadline that is renewed as it expires would be due again. */
    deadline->at = tw_recently() + (lane->length > 0 ? lane->length : 1);
    if (!tw_timer_running(&lane->timer))
        tw_timer_start(&lane->timer, deadline->at, expire_lane);
}
