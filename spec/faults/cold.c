/*
 * tidewheel_cold: in LD_PRELOAD, it makes every file seem to be out of the page cache. Not every
 * file system can be made to forget a file, or can tell a reader that it has.
 */
#include "lua/runtime/module.h"

#include <errno.h>
#include <sys/uio.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
TW_EXPORT ssize_t preadv64v2(int fd, const struct iovec *parts, int count, off64_t at, int flags)
{
    if (!(flags & RWF_NOWAIT))
        return preadv64(fd, parts, count, at);
    errno = EAGAIN;
    return -1;
}
