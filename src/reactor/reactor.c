#include "platform/poller.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { TABLE_GRAIN = 1024 };

static tw_link queue = TW_LIST(queue), pass = TW_LIST(pass), after_pass = TW_LIST(after_pass);
static const tw_poller *poller = &TW_BEST_POLLER;
static tw_watch **watches; /* by descriptor */
static int fd_limit;
static size_t watch_count;

void (*tw_on_turn)(tw_time length);

void tw_requeue(tw_task *task)
{
    if (!tw_linked(&task->link))
        tw_list_append(&queue, &task->link);
}

void tw_after_pass(tw_task *task)
{
    if (!tw_linked(&task->link))
        tw_list_append(&after_pass, &task->link);
}

bool tw_reactor_busy(void)
{
    return !tw_list_empty(&queue) || !tw_list_empty(&pass) || !tw_list_empty(&after_pass);
}

bool tw_reactor_has_guest_work(void)
{
    return poller->has_own_work && poller->has_own_work();
}

static void step_all(tw_link *tasks)
{
    for (tw_link *link; (link = tw_list_shift(tasks));) {
        tw_task *task = TW_CONTAINER(link, tw_task, link);
        task->event_step(task);
    }
}

/* Rounded up, or the loop would spin through the last millisecond before a timer. */
static int poll_timeout(void)
{
    if (tw_reactor_busy())
        return 0;
    if (tw_timer_next() == TW_NEVER)
        return -1;
    tw_time ms = (tw_timer_next() - tw_now() + TW_MS - 1) / TW_MS;
    return ms < 0 ? 0 : ms > INT_MAX ? INT_MAX : (int)ms;
}

void tw_turn(void)
{
    int timeout = poll_timeout();
    if (timeout != 0 || watch_count > 0 || poller->has_own_work)
        poller->wait(timeout);
    tw_time began = tw_on_turn ? tw_real_now() : TW_NEVER;
    tw_timer_fire_due();
    tw_list_splice(&pass, &queue);
    step_all(&pass);
    step_all(&after_pass);
    if (began != TW_NEVER)
        tw_on_turn(tw_real_now() - began);
}

static int grow_table(int fd)
{
    int limit = (fd / TABLE_GRAIN + 1) * TABLE_GRAIN;
    tw_watch **table = realloc(watches, (size_t)limit * sizeof(tw_watch *));
    if (!table)
        return -ENOMEM;
    memset(table + fd_limit, 0, (size_t)(limit - fd_limit) * sizeof(tw_watch *));
    watches = table;
    fd_limit = limit;
    return 0;
}

bool tw_watchable(int fd)
{
    return !poller->ceiling || fd < poller->ceiling;
}

int tw_watch_start(tw_watch *watch, int fd, tw_watch_mode mode)
{
    static uint8_t generation;
    if (!tw_watchable(fd))
        return -EMFILE;
    if (fd >= fd_limit && grow_table(fd) < 0)
        return -ENOMEM;
    if (watches[fd])
        return -EEXIST;
    *watch = (tw_watch){.task = watch->task, .fd = fd, .mode = mode, .generation = ++generation};
    watches[fd] = watch;
    watch_count++;
    return 0;
}

void tw_watch_stop(tw_watch *watch)
{
    if (watch->fd < 0)
        return;
    poller->forget(watch);
    watches[watch->fd] = NULL;
    watch_count--;
    watch->fd = -1;
    watch->ready = watch->wanted = 0;
}

void tw_watch_want(tw_watch *watch, unsigned directions)
{
    watch->ready &= ~directions;
    watch->wanted |= directions;
    poller->want(watch);
}

void tw_watch_report(tw_watch *watch, unsigned events)
{
    watch->ready |= events;
    watch->wanted &= ~events;
    tw_requeue(&watch->task);
}

tw_watch *tw_watch_on(int fd)
{
    return fd >= 0 && fd < fd_limit ? watches[fd] : NULL;
}

int tw_watch_fd_limit(void)
{
    return fd_limit;
}

size_t tw_watch_count(void)
{
    return watch_count;
}

const tw_poller *tw_poller_in_use(void)
{
    return poller;
}

void tw_poller_use(const tw_poller *next)
{
    for (int fd = 0; fd < fd_limit; fd++) {
        if (!watches[fd])
            continue;
        poller->forget(watches[fd]);
        watches[fd]->polled = 0;
        if (watches[fd]->wanted)
            next->want(watches[fd]);
    }
    poller = next;
}
