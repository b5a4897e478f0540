/* Giving memory back to the system. These are inline, since src/support/ links to nothing. */
#ifndef TW_PLATFORM_PAGES_H
#define TW_PLATFORM_PAGES_H

#include "platform/features.h"

#include <stdlib.h>
#include <sys/mman.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

/* Frees private pages, and keeps their addresses for later use. */
static inline void tw_pages_release(void *pages, size_t size)
{
#if TW_LINUX
    madvise(pages, size, MADV_DONTNEED);
#else
    /* MADV_DONTNEED is only a hint here. Fresh pages take the place of the old ones. */
    (void)mmap(pages, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
#endif
}

/* Stops the kernel from refilling released pages in order to make a huge one. */
static inline void tw_pages_keep_small(void *pages, size_t size)
{
#ifdef __linux__
    madvise(pages, size, MADV_NOHUGEPAGE);
#else
    (void)pages, (void)size;
#endif
}

/* Other C libraries give back what is free without being asked. */
static inline void tw_trim_malloc(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

#endif
