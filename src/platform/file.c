#include "platform/file.h"

#include "platform/features.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

int tw_sync_file(int fd)
{
#ifdef __APPLE__
    /* Its fsync stops at the drive's cache. Not every file system has the stronger call. */
    if (fcntl(fd, F_FULLFSYNC) == 0)
        return 0;
    if (errno != ENOTSUP && errno != ENOTTY && errno != EINVAL)
        return -errno;
#endif
    return fsync(fd) < 0 ? -errno : 0;
}

int tw_lock_file(int fd, int command, short type)
{
    while (fcntl(fd, command, &(struct flock){.l_type = type, .l_whence = SEEK_SET}) < 0)
        if (errno != EINTR)
            return errno == EACCES ? -EAGAIN : -errno;
    return 0;
}

#if TW_LINUX
ssize_t tw_read_cached(int fd, void *out, size_t len, int64_t offset)
{
    ssize_t got = preadv64v2(fd, &(struct iovec){out, len}, 1, offset, RWF_NOWAIT);
    return got < 0 ? -errno : got;
}

int tw_make_memory_file(const char *label)
{
    int fd = memfd_create(label, MFD_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* The descriptor stays open, or the loader would mistake the next file of that number for it. */
int tw_make_library_file(const char *label, char path[PATH_MAX])
{
    int fd = tw_make_memory_file(label);
    snprintf(path, PATH_MAX, "/proc/self/fd/%d", fd);
    return fd < 0 ? fd : 0;
}
#else
ssize_t tw_read_cached(int fd, void *out, size_t len, int64_t offset)
{
    (void)fd, (void)out, (void)len, (void)offset;
    return -EAGAIN;
}

static int make_temporary(char path[PATH_MAX])
{
    const char *folder = getenv("TMPDIR");
    if (snprintf(path, PATH_MAX, "%s/tidewheel-XXXXXX", folder && *folder ? folder : "/tmp") >=
        PATH_MAX)
        return -ENAMETOOLONG;
    int fd = mkostemp(path, O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int tw_make_memory_file(const char *label)
{
    (void)label;
    char path[PATH_MAX];
    int fd = make_temporary(path);
    if (fd >= 0)
        unlink(path);
    return fd;
}

int tw_make_library_file(const char *label, char path[PATH_MAX])
{
    (void)label;
    int fd = make_temporary(path);
    return fd < 0 ? fd : close(fd);
}
#endif
