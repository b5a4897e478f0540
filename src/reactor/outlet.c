#include "reactor/outlet.h"

#include "reactor/thread.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { BATCH = 256 * 1024, MAX_QUEUED = 4 * 1024 * 1024, STACK = 256 * 1024 };

enum { IDLE_ROUNDS = 20 }; /* of GATHER, after which the thread ends */

static const int64_t SECOND = 1000000000, GATHER = SECOND / 10, PATIENCE = SECOND / 100;

typedef struct batch {
    char *data;
    size_t len, capacity;
} batch;

struct tw_outlet {
    tw_outlet *next;
    int fd, error;
    batch queued;
    bool running, writing, urgent;
    bool torn; /* inside a line that could not be taken back; the thread's own */
    uint64_t dropped;
    int64_t second_ends, patience; /* what is left of the time that senders may wait in it */
    pthread_cond_t work, done;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tw_outlet *outlets;

/* The loop's clock belongs to the loop's thread. */
static int64_t now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * SECOND + t.tv_nsec;
}

static bool wait_until(pthread_cond_t *condition, int64_t deadline)
{
    struct timespec t = {deadline / SECOND, deadline % SECOND};
    return pthread_cond_timedwait(condition, &lock, &t) == 0;
}

/* Several workers share a pipe, which keeps only writes of up to PIPE_BUF whole. */
static size_t piece_length(const char *data, size_t len)
{
    const char *end = len > PIPE_BUF ? memrchr(data, '\n', PIPE_BUF) : NULL;
    if (!end && len > PIPE_BUF)
        end = memchr(data, '\n', len);
    return end ? (size_t)(end + 1 - data) : len;
}

/* An indented line continues the one before. */
static bool ends_entry(const char *data, size_t len, size_t at)
{
    return data[at] == '\n' && (at + 1 == len || data[at + 1] != ' ');
}

/*
 * A full disk has taken only `written` bytes, so this cuts the file back to the last whole entry,
 * and returns how many stay. No other worker can have added to it, for the same lack of room.
 */
static size_t take_back_part(int fd, const char *data, size_t len, size_t written)
{
    size_t whole = written;
    while (whole > 0 && !ends_entry(data, len, whole - 1))
        whole--;
    struct stat info;
    if (whole == written || fstat(fd, &info) < 0 || lseek(fd, 0, SEEK_CUR) != info.st_size)
        return written;
    off_t size = info.st_size - (off_t)(written - whole);
    return ftruncate(fd, size) == 0 && lseek(fd, size, SEEK_SET) == size ? whole : written;
}

/* Returns how much was written; if not all, errno says why. */
static size_t write_lines(tw_outlet *o, const char *data, size_t len)
{
    struct stat info;
    bool is_file = len > PIPE_BUF && fstat(o->fd, &info) == 0 && S_ISREG(info.st_mode);
    size_t at = 0;
    while (at < len) {
        ssize_t count =
            write(o->fd, data + at, is_file ? len - at : piece_length(data + at, len - at));
        if (count > 0)
            at += (size_t)count;
        else if (count < 0 && (errno == EAGAIN || errno == EINTR))
            poll(&(struct pollfd){.fd = o->fd, .events = POLLOUT}, 1, -1);
        else
            break;
    }
    int error = errno;
    if (at < len)
        at = take_back_part(o->fd, data, len, at);
    errno = error;
    if (at > 0)
        o->torn = data[at - 1] != '\n';
    return at;
}

static uint64_t count_lines(const char *data, size_t len)
{
    uint64_t count = 0;
    for (size_t i = 0; i < len; i++)
        count += ends_entry(data, len, i);
    return count;
}

/* Called with the lock, which it gives up meanwhile. Leaves `spare` empty. */
static void write_queued(tw_outlet *o, batch *spare)
{
    batch lines = o->queued;
    o->queued = *spare;
    o->writing = true;
    o->urgent = false;
    pthread_mutex_unlock(&lock);

    bool at_line_start = !o->torn || write_lines(o, "\n", 1) == 1;
    size_t written = at_line_start ? write_lines(o, lines.data, lines.len) : 0;
    int error = -errno;
    uint64_t lost = count_lines(lines.data + written, lines.len - written);
    *spare = (batch){lines.data, 0, lines.capacity};

    pthread_mutex_lock(&lock);
    o->writing = false;
    o->dropped += lost;
    o->error = lost ? error : o->error;
    pthread_cond_broadcast(&o->done);
}

static void *run_writer(void *outlet)
{
    tw_outlet *o = outlet;
    batch spare = {0};
    pthread_mutex_lock(&lock);
    for (int idle = 0; idle < IDLE_ROUNDS;) {
        int64_t deadline = now() + GATHER;
        while (!o->urgent && wait_until(&o->work, deadline))
            continue;
        idle = o->queued.len == 0 ? idle + 1 : 0;
        if (idle == 0)
            write_queued(o, &spare);
    }
    free(spare.data);
    free(o->queued.data);
    o->queued = (batch){0};
    o->running = o->urgent = false;
    pthread_mutex_unlock(&lock);
    return NULL;
}

static int append(batch *b, const char *line, size_t len)
{
    if (len > MAX_QUEUED - b->len)
        return -EAGAIN;
    if (len > b->capacity - b->len) {
        size_t capacity = 2 * (b->len + len) < MAX_QUEUED ? 2 * (b->len + len) : MAX_QUEUED;
        char *data = realloc(b->data, capacity);
        if (!data)
            return -ENOMEM;
        *b = (batch){data, b->len, capacity};
    }
    if (len > 0)
        memcpy(b->data + b->len, line, len);
    b->len += len;
    return 0;
}

static void enqueue(tw_outlet *o, const char *line, size_t len)
{
    int rc = append(&o->queued, line, len);
    if (rc < 0) {
        o->dropped++;
        o->error = rc;
    }
    if (!o->running)
        o->running = tw_thread_start(run_writer, o, STACK) == 0;
}

static void hurry(tw_outlet *o)
{
    if (o->queued.len > 0 && !o->urgent)
        pthread_cond_signal(&o->work);
    o->urgent = o->queued.len > 0;
}

static bool is_empty(const tw_outlet *o)
{
    return o->queued.len == 0 && !o->writing;
}

static void await_empty(tw_outlet *o, int64_t deadline)
{
    while (!is_empty(o) && wait_until(&o->done, deadline))
        continue;
}

uint64_t tw_outlet_add(tw_outlet *o, const char *line, size_t len)
{
    pthread_mutex_lock(&lock);
    enqueue(o, line, len);
    if (o->queued.len >= BATCH)
        hurry(o);
    uint64_t dropped = o->dropped;
    pthread_mutex_unlock(&lock);
    return dropped;
}

bool tw_outlet_send(tw_outlet *o, const char *line, size_t len)
{
    pthread_mutex_lock(&lock);
    uint64_t dropped = o->dropped;
    bool stalled = o->writing;
    int64_t start = now();
    if (start >= o->second_ends) {
        o->second_ends = start + SECOND;
        o->patience = PATIENCE;
    }
    enqueue(o, line, len);
    if (o->patience > 0 || o->queued.len >= BATCH)
        hurry(o);
    if (!stalled && o->patience > 0) {
        await_empty(o, start + o->patience);
        o->patience -= now() - start;
    }
    bool sent = is_empty(o) && o->dropped == dropped;
    pthread_mutex_unlock(&lock);
    return sent;
}

uint64_t tw_outlet_dropped(tw_outlet *o, int *error)
{
    pthread_mutex_lock(&lock);
    uint64_t dropped = o->dropped;
    *error = o->error;
    pthread_mutex_unlock(&lock);
    return dropped;
}

void tw_outlet_flush_all(void)
{
    pthread_mutex_lock(&lock);
    int64_t deadline = now() + SECOND;
    for (tw_outlet *o = outlets; o; o = o->next)
        hurry(o);
    for (tw_outlet *o = outlets; o; o = o->next)
        await_empty(o, deadline);
    pthread_mutex_unlock(&lock);
}

static void enlist(tw_outlet *o, int fd)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&o->work, &monotonic);
    pthread_cond_init(&o->done, &monotonic);
    pthread_condattr_destroy(&monotonic);
    if (!outlets)
        atexit(tw_outlet_flush_all);
    o->fd = fd;
    o->next = outlets;
    outlets = o;
}

tw_outlet *tw_outlet_of(int fd)
{
    pthread_mutex_lock(&lock);
    tw_outlet *o = outlets;
    while (o && o->fd != fd)
        o = o->next;
    if (!o && (o = calloc(1, sizeof *o)))
        enlist(o, fd);
    pthread_mutex_unlock(&lock);
    return o;
}
