#include "lua/db/sqlite_nowait.h"

#include <errno.h>
#include <sqlite3.h>
#include <sys/uio.h>
#include <unistd.h>

static _Thread_local struct {
    bool refuses, is_unsupported;
    unsigned refusals;
} reads;

static ssize_t read_at(int fd, void *out, size_t len, off64_t offset)
{
    if (reads.refuses && !reads.is_unsupported) {
        ssize_t got = preadv64v2(fd, &(struct iovec){out, len}, 1, offset, RWF_NOWAIT);
        if (got > 0) /* Linux 5.9 and 5.10 can give 0 before the end of the file */
            return got;
        if (got < 0 && errno == EAGAIN) {
            reads.refusals++;
            return -1;
        }
        reads.is_unsupported = got < 0 && errno == EOPNOTSUPP;
    }
    return pread64(fd, out, len, offset);
}

void tw_nowait_install(void)
{
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);
    if (!vfs || vfs->iVersion < 3 || !vfs->xGetSystemCall || !vfs->xSetSystemCall)
        return;
    const char *name = vfs->xGetSystemCall(vfs, "pread") ? "pread" : "pread64";
    if (vfs->xGetSystemCall(vfs, name))
        vfs->xSetSystemCall(vfs, name, (sqlite3_syscall_ptr)read_at);
}

unsigned tw_nowait_set(bool refuse)
{
    reads.refuses = refuse;
    return reads.refusals;
}
