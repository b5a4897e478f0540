#include "platform/signals.h"

#include "platform/descriptor.h"
#include "platform/poller.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

enum { READ_END, WRITE_END };

static int ends[2] = {-1, -1};       /* a queue has no write end */
static const tw_signal_queue *queue; /* NULL if the pipe is used */
static sigset_t caught, blocked_before;
static struct sigaction dispositions[NSIG];
static atomic_bool in_pipe[NSIG]; /* one byte for each at most, so a storm cannot fill the pipe */

static void write_to_pipe(int number)
{
    int saved = errno;
    if (!atomic_exchange(&in_pipe[number], true) &&
        write(ends[WRITE_END], &(char){(char)number}, 1) < 0)
        in_pipe[number] = false;
    errno = saved;
}

static int read_from_pipe(void)
{
    unsigned char number;
    if (read(ends[READ_END], &number, 1) != 1)
        return 0;
    in_pipe[number] = false;
    return number;
}

static void mask(int how, int number)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    pthread_sigmask(how, &one, NULL);
}

#ifdef __linux__
/*
 * A signalfd only sees what every thread blocks. Another library's thread, or ours during
 * os.execute, may not block the signal, and so runs this handler. The handler has that thread block
 * it from now on, and sends it again for the signalfd to see.
 */
static void on_queued_signal(int number, siginfo_t *info, void *context)
{
    (void)info;
    int saved = errno;
    sigaddset(&((ucontext_t *)context)->uc_sigmask, number);
    kill(getpid(), number);
    errno = saved;
}

static void start_queueing(int number)
{
    queue->route(ends[READ_END], number, true);
}
#else
/* A kqueue notes a signal and still delivers it. Our children would inherit SIG_IGN. */
static void on_queued_signal(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info, (void)context;
}

/* A kqueue notes a signal only as it is sent, so one that is already pending is sent again. */
static void start_queueing(int number)
{
    queue->route(ends[READ_END], number, true);
    sigset_t pending;
    if (sigpending(&pending) == 0 && sigismember(&pending, number) == 1)
        kill(getpid(), number);
    mask(SIG_UNBLOCK, number);
}
#endif

int tw_signals_open(bool use_pipe)
{
    if (ends[READ_END] >= 0)
        return ends[READ_END];
    sigemptyset(&caught);
    pthread_sigmask(SIG_BLOCK, NULL, &blocked_before);
    queue = use_pipe ? NULL : tw_system_poller->signals;
    if (queue && (ends[READ_END] = queue->open()) < 0)
        queue = NULL;
    int rc = queue ? 0 : tw_make_pipe(ends, false);
    return rc < 0 ? rc : ends[READ_END];
}

void tw_signals_close(void)
{
    for (int number = 1; number < NSIG; number++) {
        tw_signal_release(number);
        in_pipe[number] = false;
    }
    for (int end = READ_END; end <= WRITE_END; end++) {
        if (ends[end] >= 0)
            close(ends[end]);
        ends[end] = -1;
    }
}

int tw_signal_catch(int number)
{
    if (ends[READ_END] < 0 || number < 1 || number >= NSIG)
        return -EINVAL;
    if (sigismember(&caught, number) == 1)
        return 0;
    struct sigaction action = {.sa_flags = SA_RESTART | (queue ? SA_SIGINFO : 0)};
    if (queue)
        action.sa_sigaction = on_queued_signal;
    else
        action.sa_handler = write_to_pipe;
    mask(SIG_BLOCK, number); /* until the queue is ready for it */
    if (sigaction(number, &action, &dispositions[number]) < 0)
        return -errno;
    sigaddset(&caught, number);
    if (queue)
        start_queueing(number);
    else
        mask(SIG_UNBLOCK, number);
    return 0;
}

void tw_signal_release(int number)
{
    if (sigismember(&caught, number) != 1)
        return;
    sigdelset(&caught, number);
    if (queue) {
        queue->route(ends[READ_END], number, false);
        /* Ignoring drops one that came while it was ours, which could now end the process. */
        sigaction(number, &(struct sigaction){.sa_handler = number == SIGCHLD ? SIG_DFL : SIG_IGN},
                  NULL);
    }
    sigaction(number, &dispositions[number], NULL);
    mask(sigismember(&blocked_before, number) ? SIG_BLOCK : SIG_UNBLOCK, number);
}

int tw_signal_next(void)
{
    return queue ? queue->next(ends[READ_END]) : read_from_pipe();
}
