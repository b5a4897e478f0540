/* Turning the loop while the clock is virtual: time passes only when nothing else can happen. */
#ifndef TW_VIRTUAL_H
#define TW_VIRTUAL_H

/* In place of tw_turn. It never blocks for long, so the caller can watch the real clock. */
void tw_virtual_turn(void);

/* Counts work that is under way on another thread, by +1 and -1. The clock waits for it. */
void tw_virtual_hold(int change);

#endif
