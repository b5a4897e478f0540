#include "reactor/blocks.h"

#include <stdlib.h>

enum { GRAIN = 16, MALLOC_HEADER = 8, CLASSES = 32 };
#ifdef __SANITIZE_ADDRESS__
enum { MAX_SPARE = 0 };
#else
enum { MAX_SPARE = 2 * 1024 * 1024 / GRAIN };
#endif

static void *spare[CLASSES];
static size_t spare_grains;

static size_t class_of(size_t size)
{
    return (size + MALLOC_HEADER + GRAIN - 1) / GRAIN;
}

static size_t size_of(size_t class)
{
    return class * GRAIN - MALLOC_HEADER;
}

void *tw_block_take(size_t size)
{
    size_t class = class_of(size);
    void *block = class < CLASSES ? spare[class] : NULL;
    if (!block)
        return malloc(size_of(class));
    spare[class] = *(void **)block;
    __builtin_prefetch(spare[class], 1); /* it was freed long ago, and has left the cache */
    spare_grains -= class;
    return block;
}

void tw_block_give_back(void *block, size_t size)
{
    size_t class = class_of(size);
    if (class >= CLASSES || spare_grains + class > MAX_SPARE) {
        free(block);
        return;
    }
    *(void **)block = spare[class];
    spare[class] = block;
    spare_grains += class;
}

void *tw_block_resize(void *block, size_t size)
{
    return realloc(block, size_of(class_of(size)));
}
