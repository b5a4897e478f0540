/*
 * Lets one thread look at another without a signal, which would cut short the very system call
 * that it wants to look at.
 */
#ifndef TW_ONLOOKER_H
#define TW_ONLOOKER_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>
#include <time.h>

typedef struct tw_observed {
    long id;
    clockid_t processor_clock; /* on Linux */
} tw_observed;

/* The calling thread. */
tw_observed tw_observed_self(void);

/*
 * Gives the calling thread a descriptor table of its own, with nothing but standard error in it. A
 * table that threads share makes each system call dearer, and stops them all whenever it grows.
 * Returns false if the system refuses, as all but Linux do.
 */
bool tw_onlooker_begin(void);

/* True if the thread sleeps in the kernel; not if it runs, waits for a processor or is stopped. */
bool tw_onlooker_is_asleep(const tw_observed *thread);

/*
 * Calls `describe` in a copy of the process that was made while the thread slept, so it may read
 * the thread's data although the thread can wake at any moment. It must take no lock and allocate
 * nothing. `text` is left empty if the system refuses the copy, or is not Linux. Returns false if
 * the thread woke.
 */
bool tw_onlooker_describe(const tw_observed *thread, void (*describe)(char *text, size_t size),
                          char *text, size_t size);

#endif
