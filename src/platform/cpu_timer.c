#include "platform/cpu_timer.h"

#include "platform/features.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define TICK_SIGNAL (TW_LINUX ? SIGVTALRM : SIGPROF)

static tw_link listeners = TW_LIST(listeners);
static tw_time period; /* the shortest of the listeners' */

static void tell_listeners(tw_time used)
{
    tw_list_each (link, &listeners) {
        tw_cpu_listener *listener = TW_CONTAINER(link, tw_cpu_listener, link);
        listener->elapsed += used;
        int ticks = (int)(listener->elapsed / listener->period);
        listener->elapsed %= listener->period;
        if (ticks > 0)
            listener->on_tick(ticks);
    }
}

#if TW_LINUX
static timer_t timer;

static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)number, (void)context;
    tell_listeners(period * (1 + (info->si_code == SI_TIMER ? info->si_overrun : 0)));
}

static int create_timer(void)
{
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TICK_SIGNAL};
    event._sigev_un._tid = gettid(); /* older C libraries have no public name for it */
    bool failed = sigaction(TICK_SIGNAL, &action, NULL) < 0 ||
                  timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) < 0;
    return failed ? -errno : 0;
}

static void follow_period(void)
{
    struct timespec length = {period / (1000 * TW_MS), period % (1000 * TW_MS)};
    if (period == TW_NEVER)
        timer_delete(timer);
    else
        timer_settime(timer, 0, &(struct itimerspec){length, length}, NULL);
}
#else
/*
 * macOS has only setitimer, which counts the time of every thread. So its signal just says when to
 * read the clock of the loop's own thread.
 */
static pthread_t loop;
static tw_time last_reading;

static tw_time used_since_last_reading(void)
{
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    tw_time before = last_reading;
    last_reading = t.tv_sec * 1000 * TW_MS + t.tv_nsec;
    return last_reading - before;
}

static void on_signal(int number)
{
    if (pthread_equal(pthread_self(), loop))
        tell_listeners(used_since_last_reading());
    else
        pthread_kill(loop, number);
}

static int create_timer(void)
{
    loop = pthread_self();
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    return sigaction(TICK_SIGNAL, &action, NULL) < 0 ? -errno : 0;
}

static void follow_period(void)
{
    tw_time every = period == TW_NEVER ? 0 : period;
    struct timeval length = {every / (1000 * TW_MS), (suseconds_t)(every % (1000 * TW_MS) / 1000)};
    used_since_last_reading();
    setitimer(ITIMER_PROF, &(struct itimerval){length, length}, NULL);
}
#endif

static void set_period(void)
{
    period = TW_NEVER;
    tw_list_each (link, &listeners) {
        tw_time wanted = TW_CONTAINER(link, tw_cpu_listener, link)->period;
        period = wanted < period ? wanted : period;
    }
    follow_period();
}

/* The signal is blocked meanwhile, since its handler walks the list. */
static void set_listening(tw_cpu_listener *listener, bool listens)
{
    sigset_t tick, before;
    sigemptyset(&tick);
    sigaddset(&tick, TICK_SIGNAL);
    pthread_sigmask(SIG_BLOCK, &tick, &before);
    listener->elapsed = 0;
    tw_unlink(&listener->link);
    if (listens)
        tw_list_append(&listeners, &listener->link);
    set_period();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int tw_cpu_timer_add(tw_cpu_listener *listener)
{
    int rc = tw_list_empty(&listeners) ? create_timer() : 0;
    if (rc == 0)
        set_listening(listener, true);
    return rc;
}

void tw_cpu_timer_remove(tw_cpu_listener *listener)
{
    if (tw_linked(&listener->link))
        set_listening(listener, false);
}
