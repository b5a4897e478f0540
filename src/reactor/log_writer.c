#include "reactor/log_writer.h"

#include "platform/condition.h"
#include "platform/libc.h"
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

enum { IDLE_ROUNDS = 20 }; /* the thread ends after this many waits of GATHER without a line */

static const int64_t SECOND = 1000000000, GATHER = SECOND / 10, PATIENCE = SECOND / 100;

typedef struct batch {
    char *data;
    size_t len, capacity;
} batch;

struct tw_log_writer {
    tw_log_writer *next;
    int fd, error;
    batch queued;
    bool running, writing, urgent;
    bool torn; /* the output ends in half a line; only the writing thread uses this */
    uint64_t dropped;
    int64_t second_ends, patience; /* how long senders may still wait in this second */
    pthread_cond_t work, done;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tw_log_writer *writers;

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
static size_t write_lines(tw_log_writer *w, const char *data, size_t len)
{
    struct stat info;
    bool is_file = len > PIPE_BUF && fstat(w->fd, &info) == 0 && S_ISREG(info.st_mode);
    size_t at = 0;
    while (at < len) {
        ssize_t count =
            write(w->fd, data + at, is_file ? len - at : piece_length(data + at, len - at));
        if (count > 0)
            at += (size_t)count;
        else if (count < 0 && (errno == EAGAIN || errno == EINTR))
            poll(&(struct pollfd){.fd = w->fd, .events = POLLOUT}, 1, -1);
        else
            break;
    }
    int error = errno;
    if (at < len)
        at = take_back_part(w->fd, data, len, at);
    errno = error;
    if (at > 0)
        w->torn = data[at - 1] != '\n';
    return at;
}

static uint64_t count_lines(const char *data, size_t len)
{
    uint64_t count = 0;
    for (size_t i = 0; i < len; i++)
        count += ends_entry(data, len, i);
    return count;
}

/* Called with the lock, and releases it while it writes. Leaves `spare` empty. */
static void write_queued(tw_log_writer *w, batch *spare)
{
    batch lines = w->queued;
    w->queued = *spare;
    w->writing = true;
    w->urgent = false;
    pthread_mutex_unlock(&lock);

    bool at_line_start = !w->torn || write_lines(w, "\n", 1) == 1;
    size_t written = at_line_start ? write_lines(w, lines.data, lines.len) : 0;
    int error = -errno;
    uint64_t lost = count_lines(lines.data + written, lines.len - written);
    *spare = (batch){lines.data, 0, lines.capacity};

    pthread_mutex_lock(&lock);
    w->writing = false;
    w->dropped += lost;
    w->error = lost ? error : w->error;
    pthread_cond_broadcast(&w->done);
}

static void *run_writer(void *writer)
{
    tw_log_writer *w = writer;
    batch spare = {0};
    pthread_mutex_lock(&lock);
    for (int idle = 0; idle < IDLE_ROUNDS;) {
        int64_t deadline = tw_condition_now() + GATHER;
        while (!w->urgent && tw_condition_wait(&w->work, &lock, deadline))
            continue;
        idle = w->queued.len == 0 ? idle + 1 : 0;
        if (idle == 0)
            write_queued(w, &spare);
    }
    free(spare.data);
    free(w->queued.data);
    w->queued = (batch){0};
    w->running = w->urgent = false;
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

static void enqueue(tw_log_writer *w, const char *line, size_t len)
{
    int rc = append(&w->queued, line, len);
    if (rc < 0) {
        w->dropped++;
        w->error = rc;
    }
    if (!w->running)
        w->running = tw_thread_start(run_writer, w, STACK, PTHREAD_CREATE_DETACHED) == 0;
}

static void hurry(tw_log_writer *w)
{
    if (w->queued.len > 0 && !w->urgent)
        pthread_cond_signal(&w->work);
    w->urgent = w->queued.len > 0;
}

static bool is_empty(const tw_log_writer *w)
{
    return w->queued.len == 0 && !w->writing;
}

static void await_empty(tw_log_writer *w, int64_t deadline)
{
    while (!is_empty(w) && tw_condition_wait(&w->done, &lock, deadline))
        continue;
}

uint64_t tw_log_writer_add(tw_log_writer *w, const char *line, size_t len)
{
    pthread_mutex_lock(&lock);
    enqueue(w, line, len);
    if (w->queued.len >= BATCH)
        hurry(w);
    uint64_t dropped = w->dropped;
    pthread_mutex_unlock(&lock);
    return dropped;
}

bool tw_log_writer_send(tw_log_writer *w, const char *line, size_t len)
{
    pthread_mutex_lock(&lock);
    uint64_t dropped = w->dropped;
    bool stalled = w->writing;
    int64_t start = tw_condition_now();
    if (start >= w->second_ends) {
        w->second_ends = start + SECOND;
        w->patience = PATIENCE;
    }
    enqueue(w, line, len);
    if (w->patience > 0 || w->queued.len >= BATCH)
        hurry(w);
    if (!stalled && w->patience > 0) {
        await_empty(w, start + w->patience);
        w->patience -= tw_condition_now() - start;
    }
    bool sent = is_empty(w) && w->dropped == dropped;
    pthread_mutex_unlock(&lock);
    return sent;
}

uint64_t tw_log_writer_dropped(tw_log_writer *w, int *error)
{
    pthread_mutex_lock(&lock);
    uint64_t dropped = w->dropped;
    *error = w->error;
    pthread_mutex_unlock(&lock);
    return dropped;
}

void tw_log_writer_flush_all(void)
{
    pthread_mutex_lock(&lock);
    int64_t deadline = tw_condition_now() + SECOND;
    for (tw_log_writer *w = writers; w; w = w->next)
        hurry(w);
    for (tw_log_writer *w = writers; w; w = w->next)
        await_empty(w, deadline);
    pthread_mutex_unlock(&lock);
}

static void enlist(tw_log_writer *w, int fd)
{
    tw_condition_init(&w->work);
    tw_condition_init(&w->done);
    if (!writers)
        atexit(tw_log_writer_flush_all);
    w->fd = fd;
    w->next = writers;
    writers = w;
}

tw_log_writer *tw_log_writer_of(int fd)
{
    pthread_mutex_lock(&lock);
    tw_log_writer *w = writers;
    while (w && w->fd != fd)
        w = w->next;
    if (!w && (w = calloc(1, sizeof *w)))
        enlist(w, fd);
    pthread_mutex_unlock(&lock);
    return w;
}
