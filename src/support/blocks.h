/*
 * An allocator for the loop's thread. Lua's collector frees small objects by the million. malloc
 * merges such blocks in one long pause, and can return only the top of its heap to the system. So
 * small blocks come from slabs, each of one block size. Blocks need no header, and the pages of an
 * empty slab can be returned.
 */
#ifndef TW_SUPPORT_BLOCKS_H
#define TW_SUPPORT_BLOCKS_H

#include <stddef.h>

/* As malloc, realloc and free, but a size is never 0, and a block comes back with its size. */
void *tw_block_take(size_t size);
void *tw_block_resize(void *block, size_t old_size, size_t size);
void tw_block_give_back(void *block, size_t size);

/* Returns to the system the pages of all empty slabs, and those that malloc has free. */
void tw_block_release_spares(void);

#endif
