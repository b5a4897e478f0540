/* Names from Linux's C library that the others lack, or spell differently. */
#ifndef TW_PLATFORM_LIBC_H
#define TW_PLATFORM_LIBC_H

#include "platform/features.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
#include <crt_externs.h>
#include <sys/random.h>            /* getentropy */
#define environ (*_NSGetEnviron()) /* a loadable module cannot link to the variable */
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#define O_PATH O_SEARCH /* enough for a folder that may be entered but not listed */
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#elif defined __FreeBSD__
extern char **environ;
/* Only our own code raises these. */
#define ENODATA (ELAST + 1)
#define ETIME (ELAST + 2)
#endif

#if !TW_LINUX && !defined __FreeBSD__
static inline void *tw_memrchr(const void *bytes, int wanted, size_t len)
{
    for (const unsigned char *at = (const unsigned char *)bytes + len; len-- > 0;)
        if (*--at == (unsigned char)wanted)
            return (void *)at;
    return NULL;
}

static inline void *tw_mempcpy(void *out, const void *bytes, size_t len)
{
    return (char *)memcpy(out, bytes, len) + len;
}

static inline char *tw_strchrnul(const char *text, int wanted)
{
    const char *found = strchr(text, wanted);
    return (char *)(found ? found : text + strlen(text));
}

#undef mempcpy
#define memrchr tw_memrchr
#define mempcpy tw_mempcpy
#define strchrnul tw_strchrnul
#endif

#endif
