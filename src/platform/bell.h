/*
 * A datagram socket by which one process wakes another. Its address fits in a word of shared
 * memory, and leaves nothing behind when the process is killed. On Linux it is an abstract Unix
 * socket, and elsewhere a UDP port on the loopback interface.
 */
#ifndef TW_PLATFORM_BELL_H
#define TW_PLATFORM_BELL_H

#include <stdbool.h>
#include <stdint.h>

/* Returns the descriptor, which does not block, or a negative errno. */
int tw_bell_open(uint64_t *address);

/* True if the datagram was sent, or if its process has gone; false if it should be sent again. */
bool tw_bell_ring(int own, uint64_t address);

#endif
