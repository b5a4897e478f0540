#include "reactor/task.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { TABLE_GRAIN = 1024 };

static tw_link queue = TW_LIST(queue), pass = TW_LIST(pass), after_pass = TW_LIST(after_pass);
static tw_watch **watches; /* by descriptor */
static int fd_limit;
static size_t watch_count;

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

bool tw_turn_has_settled(void)
{
    return tw_list_empty(&pass) && tw_list_empty(&after_pass);
}

static void step_all(tw_link *tasks)
{
    for (tw_link *link; (link = tw_list_shift(tasks));) {
        tw_task *task = TW_CONTAINER(link, tw_task, link);
        task->event_step(task);
    }
}

void tw_step_tasks(void)
{
    tw_list_splice(&pass, &queue);
    step_all(&pass);
    step_all(&after_pass);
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

int tw_watch_add(tw_watch *watch, int fd, tw_watch_mode mode)
{
    static uint8_t generation;
    if (fd >= fd_limit && grow_table(fd) < 0)
        return -ENOMEM;
    if (watches[fd])
        return -EEXIST;
    *watch = (tw_watch){.task = watch->task, .fd = fd, .mode = mode, .generation = ++generation};
    watches[fd] = watch;
    watch_count++;
    return 0;
}

void tw_watch_remove(tw_watch *watch)
{
    watches[watch->fd] = NULL;
    watch_count--;
    watch->fd = -1;
    watch->ready = watch->wanted = 0;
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
