/*
 * Memory for the loop's thread. A collector frees small objects by the million, which malloc
 * answers by tidying them all at once, and it returns only the top of its heap to the system. So
 * small blocks come from slabs of one size each. They have no header, and an empty slab can go
 * back.
 */
#ifndef TW_SUPPORT_BLOCKS_H
#define TW_SUPPORT_BLOCKS_H

#include <stddef.h>

/* As malloc, realloc and free, but a size is never 0, and a block comes back with its size. */
void *tw_block_take(size_t size);
void *tw_block_resize(void *block, size_t old_size, size_t size);
void tw_block_give_back(void *block, size_t size);

#endif
