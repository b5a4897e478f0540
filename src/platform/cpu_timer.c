#include "platform/cpu_timer.h"

#include <errno.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#define TICK_SIGNAL SIGVTALRM

static tw_link listeners = TW_LIST(listeners);
static timer_t timer;
static tw_time period; /* the shortest of the listeners' */

static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)number, (void)context;
    int expiries = 1 + (info->si_code == SI_TIMER ? info->si_overrun : 0);
    tw_list_each (link, &listeners) {
        tw_cpu_listener *listener = TW_CONTAINER(link, tw_cpu_listener, link);
        listener->elapsed += expiries * period;
        int ticks = (int)(listener->elapsed / listener->period);
        listener->elapsed %= listener->period;
        if (ticks > 0)
            listener->on_tick(ticks);
    }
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

static void set_period(void)
{
    period = TW_NEVER;
    tw_list_each (link, &listeners) {
        tw_time wanted = TW_CONTAINER(link, tw_cpu_listener, link)->period;
        period = wanted < period ? wanted : period;
    }
    struct timespec length = {period / (1000 * TW_MS), period % (1000 * TW_MS)};
    if (tw_list_empty(&listeners))
        timer_delete(timer);
    else
        timer_settime(timer, 0, &(struct itimerspec){length, length}, NULL);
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
