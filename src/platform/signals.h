/* Signals as input on a descriptor: the system's own queue, or a pipe that a handler writes to. */
#ifndef TW_SIGNALS_H
#define TW_SIGNALS_H

#include <stdbool.h>

/* Returns the descriptor, which is the same until tw_signals_close, or a negative errno. */
int tw_signals_open(bool use_pipe);

/* Releases every signal, and closes the descriptor. */
void tw_signals_close(void);

/* Returns 0, or -EINVAL for a signal that cannot be caught. Needs tw_signals_open. */
int tw_signal_catch(int number);

/* Gives the signal back the disposition and mask that it had. */
void tw_signal_release(int number);

/* Takes a signal that has arrived; 0 if there is none. Repeats may have merged. */
int tw_signal_next(void);

#endif
