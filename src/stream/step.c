#include "stream/step.h"

#include "platform/transfer.h"
#include "stream/input.h"
#include "stream/output.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

enum { SALVAGE_READS = 8 };

/* Streams whose step is waiting for one batched read. They are linked through their tasks. */
static tw_link readers = TW_LIST(readers);
static size_t reader_count;

void tw_stream_close(tw_stream *s)
{
    if (s->handshaking)
        tw_stream_fail(s, -ECONNABORTED);
    bool was_open = !s->over && !s->closing;
    s->closing = true;
    if (!was_open)
        return;
    s->opening = false;
    if (s->skips_linger) /* then a short connection never needs to be registered with the poller */
        s->watch.wanted &= ~TW_READ;
    tw_stream_stop_deadlines(s);
    tw_stream_restart_deadline(s);
    tw_stream_shutdown(s);
}

void tw_stream_push_filter(tw_stream *s, tw_filter *filter)
{
    filter->below = s->filter;
    filter->input = s->in;
    s->filter = filter;
    s->in = (tw_buf){0};
    s->skip = 0;
    tw_input_decode(s);
    tw_stream_requeue(s);
}

static void say_goodbye(tw_stream *s)
{
    tw_filter *bottom = s->filter ? tw_filter_bottom(s->filter) : NULL;
    if (bottom)
        bottom->kind->finish(bottom);
}

/* All output has left. Sends TLS's close_notify if any, then FIN, and lingers if it is closing. */
static void end_output(tw_stream *s)
{
    if (!s->shut) {
        say_goodbye(s);
        if (tw_wire(s) && tw_output_of(s))
            tw_output_send(s);
        if (s->out || s->over)
            return;
        if (s->guarded)
            tw_socket_reset_on_close(s->watch.fd, false);
        s->guarded = false;
    }
    if (!s->is_socket || (s->closing && (s->skips_linger || s->eof))) {
        s->over = true;
    } else if (!s->shut) {
        /* The poller will tell why a peer is no longer connected. */
        if (shutdown(s->watch.fd, SHUT_WR) < 0 && errno != ENOTCONN)
            tw_stream_fail(s, -errno);
        s->shut = true;
        if (s->closing)
            tw_stream_restart_deadline(s);
    }
}

/* Reads what the peer sent just before its reset, which is still in the socket. */
static void salvage_input(tw_stream *s)
{
    bool eof = s->eof;
    for (int i = 0; i < SALVAGE_READS && !s->eof && !s->closing; i++) {
        size_t before = tw_buf_len(&s->in);
        tw_input_fill(s, 0);
        if (tw_buf_len(&s->in) == before)
            break;
    }
    s->eof = eof; /* the reset is the end, whatever the last read said */
}

static bool is_cut_short(const tw_stream *s)
{
    return s->resets || s->guarded ||
           (s->out && (s->out->calling || !tw_output_queue_empty(&s->out->queue) ||
                       tw_linked(&s->out->stalled)));
}

static void tear_down(tw_stream *s)
{
    int fd = s->watch.fd;
    if (s->policy->keeps_input && (s->error == -ECONNRESET || s->error == -EPIPE) && !s->connecting)
        salvage_input(s);

    /* Output that was cut short must not look complete, so it ends in a reset. */
    if (is_cut_short(s)) {
        tw_socket_reset_on_close(fd, true);
    } else {
        if (s->error == -ETIMEDOUT)
            say_goodbye(s);
        const tw_buf *last = tw_wire(s); /* close_notify, or the alert of a failed handshake */
        if (last)
            send(fd, tw_buf_bytes(last).data, tw_buf_len(last), MSG_NOSIGNAL);
    }
    tw_stream_stop_deadlines(s);
    s->problem = tw_stream_problem(s);
    tw_output_discard(s);
    tw_filter_destroy(s->filter);
    s->filter = NULL;
    tw_watch_stop(&s->watch);
    close(fd);
}

/* The second half of a step, after its read. */
static void conclude(tw_stream *s)
{
    if (s->shutting && !s->out && !s->over && !s->connecting && !s->handshaking)
        end_output(s);
    if (s->over && !tw_stream_gone(s))
        tear_down(s);
    else if (tw_input_hungry(s) || tw_send_unfinished(s))
        tw_stream_requeue(s);
    s->policy->on_event(s);
}

static void read_batch(void)
{
    tw_stream *streams[TW_BATCH];
    size_t count = 0;
    tw_list_each (link, &readers) {
        tw_stream *s = TW_CONTAINER(link, tw_stream, watch.task.link);
        if (count < TW_BATCH && tw_input_hungry(s))
            streams[count++] = s;
    }
    reader_count = 0;
    tw_now(); /* for the deadlines that this input renews */
    tw_input_fill_all(streams, count);
    for (tw_link *link; (link = tw_list_shift(&readers));) {
        conclude(TW_CONTAINER(link, tw_stream, watch.task.link));
        tw_output_flush_overdue();
    }
}

static void read_batch_step(tw_task *task)
{
    (void)task;
    read_batch();
}

/* libkqueue takes a socket's error for itself, which leaves us to name the likeliest. */
static void check_socket(tw_stream *s)
{
    int error = s->is_socket ? tw_socket_error(s->watch.fd) : -EPIPE;
    if (error < 0 || s->watch.ready & TW_FAILED)
        tw_stream_fail(s, error < 0 ? error : s->connecting ? -ECONNREFUSED : -ECONNRESET);
    else
        s->connecting = false;
}

static void stream_step(tw_task *task)
{
    static tw_task batch_task = {.event_step = read_batch_step};
    tw_stream *s = TW_CONTAINER(task, tw_stream, watch.task);
    if (s->watch.ready & (s->connecting ? TW_WRITE | TW_FAILED : TW_FAILED))
        check_socket(s);
    if (s->out && !tw_linked(&s->out->unflushed))
        tw_output_send(s);
    if (!tw_input_hungry(s)) {
        conclude(s);
        return;
    }
    tw_unlink(&task->link);
    tw_list_append(&readers, &task->link);
    if (++reader_count == TW_BATCH)
        read_batch();
    else
        tw_after_pass(&batch_task);
}

static void do_nothing(int number)
{
    (void)number;
}

/* Ignores a signal by an empty handler. SIG_IGN would be inherited by the programs that we start.
 */
static void survive(int number)
{
    static const struct sigaction action = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
    struct sigaction old;
    if (sigaction(number, NULL, &old) == 0 && old.sa_handler == SIG_DFL)
        sigaction(number, &action, NULL);
}

/* sendfile has no MSG_NOSIGNAL, and a spool file can reach the process's limit on file size. */
static void survive_failed_writes(void)
{
    static bool done;
    if (!done) {
        survive(SIGPIPE);
        survive(SIGXFSZ);
    }
    done = true;
}

int tw_stream_open(tw_stream *s, int fd, int origin, tw_policy *policy)
{
    s->policy = policy;
    s->watch.task.event_step = stream_step;
    int rc = tw_watch_start(&s->watch, fd, TW_EDGE);
    if (rc < 0) {
        close(fd);
        s->watch.fd = -1;
        s->over = true;
        return rc;
    }
    survive_failed_writes();
    s->is_socket = origin != TW_PIPE;
    s->connecting = origin == TW_CONNECTING;
    tw_stream_begin(s, policy);
    if (s->connecting) {
        tw_watch_want(&s->watch, TW_READ | TW_WRITE); /* both now, to register only once */
    } else {
        s->watch.ready = TW_READ | TW_WRITE; /* a request is often here already */
        tw_stream_requeue(s);
    }
    return 0;
}
