/*
 * Memory for the loop's thread. Small objects are freed by the thousand and the next requests want
 * the same sizes back, but malloc keeps only seven of each at hand. So spare blocks wait here, up
 * to a bound.
 */
#ifndef TW_BLOCKS_H
#define TW_BLOCKS_H

#include <stddef.h>

/* As malloc, realloc and free, but a block is given back with its size. */
void *tw_block_take(size_t size);
void *tw_block_resize(void *block, size_t size);
void tw_block_give_back(void *block, size_t size);

#endif
