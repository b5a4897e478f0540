#include "stream/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SPOOL_NAME "/tidewheel-XXXXXX"

enum { LARGEST_FILE = 8 << 20 };

static char spool_directory[PATH_MAX - sizeof SPOOL_NAME] = "/var/tmp";
static int64_t spool_total, total_quota = 1 << 30;
static int spool_error;

int tw_spool_set_directory(const char *path)
{
    char absolute[PATH_MAX];
    if (!realpath(path, absolute) || access(absolute, W_OK | X_OK) < 0)
        return -errno;
    int len = snprintf(spool_directory, sizeof spool_directory, "%s", absolute);
    return len < (int)sizeof spool_directory ? 0 : -ENAMETOOLONG;
}

void tw_spool_set_total_quota(int64_t bytes)
{
    total_quota = bytes;
}

int64_t tw_spool_total(void)
{
    return spool_total;
}

void tw_spool_count(int64_t change)
{
    spool_total += change;
}

bool tw_spool_has_room(int64_t bytes)
{
    return spool_total + bytes <= total_quota;
}

int64_t tw_spool_quota(int64_t max_spool)
{
    return max_spool < total_quota ? max_spool : total_quota;
}

/* A quota is split over several files, so that a waiting writer need not see all of it drain. */
int64_t tw_spool_file_size(int64_t max_spool)
{
    int64_t size = tw_spool_quota(max_spool) / 4 + 1;
    return size < LARGEST_FILE ? size : LARGEST_FILE;
}

void tw_spool_note_error(int error)
{
    spool_error = error;
}

int tw_spool_take_error(void)
{
    int error = spool_error;
    spool_error = 0;
    return error;
}

int tw_spool_open_file(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s" SPOOL_NAME, spool_directory);
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    unlink(path);
    return fd;
}
