#include "support/blocks.h"

#include "platform/pages.h"
#include "support/list.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* A sanitizer sees only what comes from malloc. GCC and Clang each have a way to announce one. */
#ifdef __SANITIZE_ADDRESS__
#define TW_BLOCKS_FROM_MALLOC 1
#elif defined __has_feature
#if __has_feature(address_sanitizer)
#define TW_BLOCKS_FROM_MALLOC 1
#endif
#endif
#ifndef TW_BLOCKS_FROM_MALLOC
#define TW_BLOCKS_FROM_MALLOC 0
#endif

enum { GRAIN = 16, MAX_SMALL = 1024 };
enum { SLAB_SIZE = 64 << 10, SLABS_PER_REGION = 64 }; /* a slab is whole pages on any machine */
enum { REGION_SIZE = SLAB_SIZE * SLABS_PER_REGION, MIN_SPARE_SLABS = 32 };

/*
 * Slabs are mapped in regions. A region's first slab holds an array of these descriptors, one for
 * each slab. The region is aligned to its size, so a block's address leads to its descriptor.
 */
typedef struct slab {
    tw_link link;
    void *freed;    /* a list, linked through the blocks */
    uint32_t fresh; /* the offset from which no block has been handed out yet */
    uint32_t used;
} slab;

static tw_thin_list with_room[MAX_SMALL / GRAIN + 1]; /* by size in grains */
static tw_thin_list spare, unbacked;                  /* empty, with and without their pages */
static size_t spare_count, used_count;

static bool is_small(size_t size)
{
    return !TW_BLOCKS_FROM_MALLOC && size <= MAX_SMALL;
}

static size_t grains_in(size_t size)
{
    return (size + GRAIN - 1) / GRAIN;
}

static slab *region_of(void *inside)
{
    return (slab *)((char *)inside - (uintptr_t)inside % REGION_SIZE);
}

static slab *slab_of(void *block)
{
    return region_of(block) + (uintptr_t)block % REGION_SIZE / SLAB_SIZE;
}

static char *bytes_of(slab *s)
{
    return (char *)region_of(s) + (s - region_of(s)) * SLAB_SIZE;
}

static bool is_full(const slab *s, size_t grains)
{
    return !s->freed && s->fresh + grains * GRAIN > SLAB_SIZE;
}

static bool add_region(void)
{
    size_t size = REGION_SIZE;
    char *mapped = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return false;
    slab *region = region_of(mapped + size);
    size_t before = (size_t)((char *)region - mapped);
    munmap(mapped, before);
    if (before < size)
        munmap(mapped + before + size, size - before);
    tw_pages_keep_small(region, size);
    for (int i = 1; i < SLABS_PER_REGION; i++)
        tw_thin_list_append(&unbacked, &region[i].link);
    return true;
}

static __attribute__((noinline)) bool add_slab(tw_thin_list *list)
{
    if (!spare.first && !unbacked.first && !add_region())
        return false;
    tw_link *link = spare.first ? spare.first->prev : unbacked.first; /* the likeliest in cache */
    spare_count -= spare.first != NULL;
    tw_thin_list_remove(spare.first ? &spare : &unbacked, link);
    *TW_CONTAINER(link, slab, link) = (slab){0};
    tw_thin_list_append(list, link);
    used_count++;
    return true;
}

static void keep_spares(size_t most)
{
    for (; spare_count > most; spare_count--) {
        tw_link *oldest = spare.first;
        tw_thin_list_remove(&spare, oldest);
        tw_pages_release(bytes_of(TW_CONTAINER(oldest, slab, link)), SLAB_SIZE);
        tw_thin_list_append(&unbacked, oldest);
    }
}

void tw_block_release_spares(void)
{
    keep_spares(0);
    tw_trim_malloc();
}

/* A heap doubles between collections, so as many slabs as are in use will soon be wanted again. */
static __attribute__((noinline)) void retire(tw_thin_list *list, slab *s)
{
    tw_thin_list_remove(list, &s->link);
    tw_thin_list_append(&spare, &s->link);
    used_count--;
    spare_count++;
    keep_spares(used_count + MIN_SPARE_SLABS);
}

void *tw_block_take(size_t size)
{
    if (!is_small(size))
        return malloc(size);
    size_t grains = grains_in(size);
    tw_thin_list *list = &with_room[grains];
    if (!list->first && !add_slab(list))
        return NULL;
    slab *s = TW_CONTAINER(list->first, slab, link);
    void *block = s->freed;
    if (block) {
        s->freed = *(void **)block;
        __builtin_prefetch(s->freed, 1); /* the next free block has often left the cache */
    } else {
        block = bytes_of(s) + s->fresh;
        s->fresh += grains * GRAIN;
    }
    s->used++;
    if (is_full(s, grains))
        tw_thin_list_remove(list, &s->link);
    return block;
}

void tw_block_give_back(void *block, size_t size)
{
    if (!is_small(size)) {
        free(block);
        return;
    }
    slab *s = slab_of(block);
    *(void **)block = s->freed;
    s->freed = block;
    if (!tw_linked(&s->link))
        tw_thin_list_append(&with_room[grains_in(size)], &s->link);
    if (--s->used == 0 && s->link.next != &s->link) /* keep the last slab of its size */
        retire(&with_room[grains_in(size)], s);
}

void *tw_block_resize(void *block, size_t old_size, size_t size)
{
    if (!is_small(old_size) && !is_small(size))
        return realloc(block, size);
    if (grains_in(old_size) == grains_in(size))
        return block;
    void *moved = tw_block_take(size);
    if (!moved)
        return NULL;
    memcpy(moved, block, old_size < size ? old_size : size);
    tw_block_give_back(block, old_size);
    return moved;
}
