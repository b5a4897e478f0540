/*
 * A timer of the processor time that the loop's thread uses. The watchdog and the debugger both
 * listen to it, each with a period of its own. It exists only while someone listens.
 */
#ifndef TW_CPU_TIMER_H
#define TW_CPU_TIMER_H

#include "reactor/timer.h"

typedef struct tw_cpu_listener {
    tw_link link;
    tw_time period;
    tw_time elapsed;            /* since its last tick */
    void (*on_tick)(int ticks); /* runs in a signal handler, with the periods that have passed */
} tw_cpu_listener;

/* Call these on the loop's thread. Adding returns 0 or a negative errno. */
int tw_cpu_timer_add(tw_cpu_listener *listener);
void tw_cpu_timer_remove(tw_cpu_listener *listener);

#endif
