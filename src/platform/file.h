/* File calls that differ between systems. Failures are negative errnos. */
#ifndef TW_PLATFORM_FILE_H
#define TW_PLATFORM_FILE_H

#include <limits.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns when the file is on the disk itself. */
int tw_sync_file(int fd);

/*
 * pread(2) from the page cache: -EAGAIN if it might have to wait, and -EOPNOTSUPP if this file
 * system cannot tell. Only Linux can ask, so elsewhere every read might have to wait.
 */
ssize_t tw_read_cached(int fd, void *out, size_t len, int64_t offset);

/*
 * An empty file without a name, for processes to share. On Linux it is in memory. Elsewhere it is
 * in $TMPDIR, since macOS's own shared memory can be neither locked nor read.
 */
int tw_make_memory_file(const char *label);

/* Makes an empty file for dlopen and writes its path. Remove that after use; Linux will refuse. */
int tw_make_library_file(const char *label, char path[PATH_MAX]);

/*
 * Sets this process's lock on a whole file to F_WRLCK or F_UNLCK, by F_SETLK or F_SETLKW. The lock
 * also excludes processes that share the open file. It ends when this one dies, or closes any
 * descriptor of the file.
 */
int tw_lock_file(int fd, int command, short type);

#endif
