#include "platform/process_lock.h"

#include "platform/file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

#if TW_LINUX
enum { SPINS = 200, NAP_NS = 100 * 1000 * 1000, SECOND_NS = 1000 * 1000 * 1000 };

int tw_process_lock_prepare(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    int error = pthread_mutex_init(mutex, &kind);
    pthread_mutexattr_destroy(&kind);
    return -error;
}

int tw_process_lock_open(tw_process_lock *lock, pthread_mutex_t *mutex, int fd)
{
    (void)fd;
    *lock = (tw_process_lock){mutex, -1};
    return 0;
}

/*
 * The lock is usually held for less time than going to sleep takes, so this spins first. It then
 * sleeps only briefly at a time: an unlock wakes one waiter, and if that one is killed before it
 * takes the lock, nothing would wake the others.
 */
static int await_lock(pthread_mutex_t *lock)
{
    int rc = EBUSY;
    for (int i = 0; i < SPINS && rc == EBUSY; i++)
        rc = pthread_mutex_trylock(lock);
    while (rc == EBUSY || rc == ETIMEDOUT) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + NAP_NS) / SECOND_NS;
        until.tv_nsec = (until.tv_nsec + NAP_NS) % SECOND_NS;
        rc = pthread_mutex_timedlock(lock, &until);
    }
    return rc;
}

bool tw_process_lock_take(const tw_process_lock *lock)
{
    if (await_lock(lock->mutex) != EOWNERDEAD)
        return false;
    pthread_mutex_consistent(lock->mutex); /* if we die too, the next holder is told again */
    return true;
}

void tw_process_lock_release(const tw_process_lock *lock)
{
    pthread_mutex_unlock(lock->mutex);
}
#else
int tw_process_lock_prepare(pthread_mutex_t *mutex)
{
    (void)mutex;
    return 0;
}

int tw_process_lock_open(tw_process_lock *lock, pthread_mutex_t *mutex, int fd)
{
    *lock = (tw_process_lock){mutex, fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)};
    return lock->fd < 0 ? -errno : 0;
}

/* It fails only while the kernel is short of locks, and to go on without one would do damage. */
bool tw_process_lock_take(const tw_process_lock *lock)
{
    while (tw_lock_file(lock->fd, F_SETLKW, F_WRLCK) < 0)
        poll(NULL, 0, 1);
    return true;
}

void tw_process_lock_release(const tw_process_lock *lock)
{
    tw_lock_file(lock->fd, F_SETLK, F_UNLCK);
}
#endif

void tw_process_lock_close(tw_process_lock *lock)
{
    if (lock->fd >= 0)
        close(lock->fd);
    lock->fd = -1;
}
