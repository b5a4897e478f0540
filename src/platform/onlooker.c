#include "platform/onlooker.h"

#include "platform/features.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __APPLE__
#include <mach/mach.h>

tw_observed tw_observed_self(void)
{
    return (tw_observed){.id = pthread_mach_thread_np(pthread_self())};
}

bool tw_onlooker_is_asleep(const tw_observed *thread)
{
    thread_basic_info_data_t info;
    mach_msg_type_number_t count = THREAD_BASIC_INFO_COUNT;
    return thread_info((thread_t)thread->id, THREAD_BASIC_INFO, (thread_info_t)&info, &count) ==
               KERN_SUCCESS &&
           (info.run_state == TH_STATE_WAITING || info.run_state == TH_STATE_UNINTERRUPTIBLE);
}
#elif defined __FreeBSD__
#include <pthread_np.h>
#include <sys/sysctl.h>
#include <sys/user.h>

tw_observed tw_observed_self(void)
{
    return (tw_observed){.id = pthread_getthreadid_np()};
}

bool tw_onlooker_is_asleep(const tw_observed *thread)
{
    static struct kinfo_proc threads[256];
    const int name[] = {CTL_KERN, KERN_PROC, KERN_PROC_PID | KERN_PROC_INC_THREAD, getpid()};
    size_t size = sizeof threads;
    if (sysctl(name, 4, threads, &size, NULL, 0) < 0)
        return false;
    for (size_t i = 0; i < size / sizeof *threads; i++)
        if (threads[i].ki_tid == thread->id)
            return threads[i].ki_stat == SSLEEP;
    return false;
}
#else
#include <sys/prctl.h>
#include <sys/syscall.h>

tw_observed tw_observed_self(void)
{
    tw_observed self = {.id = gettid()};
    pthread_getcpuclockid(pthread_self(), &self.processor_clock);
    return self;
}

bool tw_onlooker_is_asleep(const tw_observed *thread)
{
    char path[64], stat[128] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", (int)thread->id);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    const char *name_end = read(fd, stat, sizeof stat - 1) > 0 ? strrchr(stat, ')') : NULL;
    close(fd);
    return name_end && (strncmp(name_end, ") S", 3) == 0 || strncmp(name_end, ") D", 3) == 0);
}
#endif

#if TW_LINUX
bool tw_onlooker_begin(void)
{
    return close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_UNSHARE) == 0 &&
           close_range(STDIN_FILENO, STDOUT_FILENO, 0) == 0;
}

static long long processor_time(const tw_observed *thread)
{
    struct timespec t = {0};
    clock_gettime(thread->processor_clock, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

/*
 * Not fork(), which takes locks that the sleeper may hold. Without flags the copy also ends without
 * a SIGCHLD, and a plain wait() elsewhere cannot reap it.
 */
static pid_t copy_process(void)
{
    return (pid_t)syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
}

bool tw_onlooker_describe(const tw_observed *thread, void (*describe)(char *text, size_t size),
                          char *text, size_t size)
{
    long long before = processor_time(thread);
    if (!tw_onlooker_is_asleep(thread))
        return false;
    text[0] = '\0';
    char *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return true;

    pid_t copy = copy_process();
    if (copy == 0) {
        prctl(PR_SET_DUMPABLE, 0); /* if the thread woke, this copy is torn and may crash */
        describe(shared, size - 1);
        syscall(SYS_exit_group, 0);
    }
    bool slept = processor_time(thread) == before;
    if (copy > 0 && !slept)
        kill(copy, SIGKILL);
    if (copy > 0)
        waitpid(copy, NULL, __WALL);
    memcpy(text, shared, size);
    munmap(shared, size);
    return slept;
}
#else
bool tw_onlooker_begin(void)
{
    return false;
}

bool tw_onlooker_describe(const tw_observed *thread, void (*describe)(char *text, size_t size),
                          char *text, size_t size)
{
    (void)describe, (void)size;
    text[0] = '\0';
    return tw_onlooker_is_asleep(thread);
}
#endif
