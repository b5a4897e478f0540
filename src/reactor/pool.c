#include "reactor/pool.h"

#include "platform/condition.h"
#include "platform/descriptor.h"
#include "reactor/reactor.h"
#include "reactor/thread.h"
#include "reactor/virtual.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { STOP_SECONDS = 5, STACK_SIZE = 8 << 20 };

typedef struct crew {
    tw_link queue;
    pthread_cond_t has_work;
    int size, threads, busy, queued;
} crew;

#define CREW(pool, size) \
    [pool] = {TW_LIST(crews[pool].queue), PTHREAD_COND_INITIALIZER, size, 0, 0, 0}

/* The lock covers these, and the state of all submitted work. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t *thread_ended; /* while tw_pool_stop waits; threads end only then */
static crew crews[TW_POOLS] = {CREW(TW_COMPUTE, 4), CREW(TW_DISK, 4), CREW(TW_LOOKUP, 8)};
static tw_link finished = TW_LIST(finished);
static tw_link keys_in_use = TW_LIST(keys_in_use);
static int bell = -1; /* the end of the pipe that threads write to */
static bool rung;

/*
 * Libraries free a thread's state after its function has returned, and the process's exit must not
 * overtake that. So each thread that ends joins the one before, and tw_pool_stop joins the last.
 */
typedef struct ended_thread {
    bool exists;
    pthread_t id;
} ended_thread;
static ended_thread last_ended;

static void collect_step(tw_task *task);
static tw_watch watch = {.task.event_step = collect_step, .fd = -1};
static int awaited;
static bool has_news[TW_POOLS];

static _Thread_local bool in_pool;
static _Thread_local void (*at_exit)(void);

static bool is_in_use(const char *key)
{
    tw_list_each (link, &keys_in_use)
        if (strcmp(TW_CONTAINER(link, tw_work, key_link)->key, key) == 0)
            return true;
    return false;
}

/* Skips work whose key is in use. The thread that holds the key will find it when it finishes. */
static tw_work *first_runnable(crew *c)
{
    tw_list_each (link, &c->queue) {
        tw_work *work = TW_CONTAINER(link, tw_work, link);
        if (!work->key || !is_in_use(work->key))
            return work;
    }
    return NULL;
}

/* Called with the lock, which it lets go of meanwhile. */
static void do_work(crew *c, tw_work *work)
{
    tw_unlink(&work->link);
    if (work->key)
        tw_list_append(&keys_in_use, &work->key_link);
    work->state = TW_RUNNING;
    bool has_more = --c->queued > 0;
    c->busy++;
    pthread_mutex_unlock(&lock);
    if (has_more)
        pthread_cond_signal(&c->has_work);
    work->run(work);
    pthread_mutex_lock(&lock);
    c->busy--;
    tw_unlink(&work->key_link);
    if (work->state == TW_ABANDONED) {
        work->discard(work);
        return;
    }
    work->state = TW_FINISHED;
    tw_list_append(&finished, &work->link);
    rung = rung || write(bell, "", 1) == 1;
}

/* Called with the lock, which it lets go of. */
static void join_last_ended(ended_thread next)
{
    ended_thread previous = last_ended;
    last_ended = next;
    pthread_mutex_unlock(&lock);
    if (previous.exists)
        pthread_join(previous.id, NULL);
}

static void *thread_main(void *argument)
{
    crew *c = argument;
    in_pool = true;
    pthread_mutex_lock(&lock);
    while (!thread_ended) {
        tw_work *work = first_runnable(c);
        if (work)
            do_work(c, work);
        else
            pthread_cond_wait(&c->has_work, &lock);
    }
    pthread_mutex_unlock(&lock);
    if (at_exit)
        at_exit();
    pthread_mutex_lock(&lock);
    c->threads--;
    if (thread_ended)
        pthread_cond_signal(thread_ended);
    join_last_ended((ended_thread){true, pthread_self()});
    return NULL;
}

static int open_bell(void)
{
    int ends[2];
    int rc = tw_make_pipe(ends, false);
    if (rc < 0)
        return rc;
    rc = tw_watch_start(&watch, ends[0], TW_EDGE);
    if (rc < 0) {
        close(ends[0]);
        close(ends[1]);
        return rc;
    }
    tw_watch_want(&watch, TW_READ);
    bell = ends[1];
    return 0;
}

static void close_bell(void)
{
    int fd = watch.fd;
    tw_watch_stop(&watch);
    close(fd);
    close(bell);
    bell = -1;
}

/*
 * When no work is awaited, the pipe is closed in the next pass and not at once, because the fiber
 * that has just been woken often submits more.
 */
static void count_awaited(int change)
{
    awaited += change;
    tw_virtual_hold(change);
    if (awaited == 0)
        tw_requeue(&watch.task);
}

static void collect_step(tw_task *task)
{
    (void)task;
    tw_link batch = TW_LIST(batch);
    pthread_mutex_lock(&lock);
    rung = rung && read(watch.fd, &(char){0}, 1) != 1;
    tw_list_splice(&batch, &finished);
    pthread_mutex_unlock(&lock);

    if (watch.fd >= 0 && awaited == 0)
        close_bell();
    if (watch.fd < 0)
        return;
    tw_watch_want(&watch, TW_READ);
    for (tw_link *link; (link = tw_list_shift(&batch));) {
        tw_work *work = TW_CONTAINER(link, tw_work, link);
        work->state = TW_UNSUBMITTED;
        work->done(work);
        count_awaited(-1);
    }
}

/* One wake-up serves all that a pass has submitted: each thread wakes the next as needed. */
static void rouse_step(tw_task *task)
{
    (void)task;
    for (int pool = 0; pool < TW_POOLS; pool++) {
        if (has_news[pool])
            pthread_cond_signal(&crews[pool].has_work);
        has_news[pool] = false;
    }
}

int tw_work_submit(tw_work *work)
{
    static tw_task rouse = {.event_step = rouse_step};
    crew *c = &crews[work->pool];
    int rc = watch.fd < 0 ? open_bell() : 0;
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&lock);
    if (c->busy + c->queued >= c->threads && c->threads < c->size) {
        rc = tw_thread_start(thread_main, c, STACK_SIZE, PTHREAD_CREATE_JOINABLE);
        c->threads += rc == 0;
    }
    if (c->threads > 0) {
        rc = 0;
        work->state = TW_QUEUED;
        tw_list_append(&c->queue, &work->link);
        c->queued++;
    }
    pthread_mutex_unlock(&lock);
    has_news[work->pool] = true;
    tw_after_pass(&rouse);
    count_awaited(rc == 0);
    return rc;
}

void tw_work_abandon(tw_work *work)
{
    pthread_mutex_lock(&lock);
    int state = work->state;
    work->state = TW_ABANDONED;
    crews[work->pool].queued -= state == TW_QUEUED;
    tw_unlink(&work->link);
    pthread_mutex_unlock(&lock);
    if (state != TW_RUNNING)
        work->discard(work);
    if (state != TW_UNSUBMITTED)
        count_awaited(-1);
}

bool tw_in_pool(void)
{
    return in_pool;
}

void tw_pool_set_size(tw_pool pool, int threads)
{
    crews[pool].size = threads;
}

void tw_pool_at_exit(void (*cleanup)(void))
{
    at_exit = cleanup;
}

static bool has_stopped(void)
{
    for (int pool = 0; pool < TW_POOLS; pool++)
        if (crews[pool].threads > (pool == TW_DISK ? 0 : crews[pool].busy))
            return false;
    return true;
}

void tw_pool_stop(void)
{
    int64_t deadline = tw_condition_now() + TW_MS * 1000 * STOP_SECONDS;
    pthread_cond_t ended;
    tw_condition_init(&ended);
    pthread_mutex_lock(&lock);
    thread_ended = &ended;
    for (int pool = 0; pool < TW_POOLS; pool++)
        pthread_cond_broadcast(&crews[pool].has_work);
    while (!has_stopped() && tw_condition_wait(&ended, &lock, deadline))
        continue;
    thread_ended = NULL;
    join_last_ended((ended_thread){0});
    pthread_cond_destroy(&ended);
}
