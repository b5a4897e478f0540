#include "reactor/thread.h"

#include <pthread.h>
#include <signal.h>

/* A thread is born with its parent's mask, so no signal can slip in before it could set one. */
int tw_thread_start(void *(*run)(void *), void *argument, size_t stack_size, int detach_state)
{
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_t thread;
    sigfillset(&all);
    /* A fault is undefined while its signal is blocked: sigprocmask(2). */
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGFPE);
    sigdelset(&all, SIGILL);
    sigdelset(&all, SIGSEGV);
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, detach_state);
    pthread_attr_setstacksize(&attributes, stack_size);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int rc = pthread_create(&thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return -rc;
}
