#include "platform/process.h"

#include "platform/features.h"
#include "reactor/thread.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#ifdef __APPLE__
#include <dlfcn.h>
#include <libproc.h>
#include <sys/sysctl.h>

/* The module must outlive Lua, as its threads may. Other systems' linkers have a flag for this. */
__attribute__((constructor)) static void stay_loaded(void)
{
    Dl_info own;
    if (dladdr(&tw_spawn_flags, &own))
        dlopen(own.dli_fname, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD | RTLD_NODELETE);
}

int tw_program_path(char path[PATH_MAX])
{
    return proc_pidpath(getpid(), path, PATH_MAX) > 0 ? 0 : -errno;
}

int64_t tw_resident_bytes(pid_t pid)
{
    struct proc_taskinfo task;
    bool known = proc_pidinfo(pid, PROC_PIDTASKINFO, 0, &task, sizeof task) > 0;
    return known ? (int64_t)task.pti_resident_size : -1;
}
#elif defined __FreeBSD__
#include <sys/sysctl.h>
#include <sys/user.h>

int tw_program_path(char path[PATH_MAX])
{
    const int name[] = {CTL_KERN, KERN_PROC, KERN_PROC_PATHNAME, -1};
    return sysctl(name, 4, path, &(size_t){PATH_MAX}, NULL, 0) < 0 ? -errno : 0;
}

int64_t tw_resident_bytes(pid_t pid)
{
    const int name[] = {CTL_KERN, KERN_PROC, KERN_PROC_PID, pid};
    struct kinfo_proc process;
    bool known = sysctl(name, 4, &process, &(size_t){sizeof process}, NULL, 0) == 0;
    return known ? process.ki_rssize * getpagesize() : -1;
}
#else
#include <sys/prctl.h>

int tw_program_path(char path[PATH_MAX])
{
    return realpath("/proc/self/exe", path) ? 0 : -errno;
}

int64_t tw_resident_bytes(pid_t pid)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/statm", (int)pid);
    FILE *pages = fopen(text, "re");
    if (!pages)
        return -1;
    const char *second = fgets(text, sizeof text, pages) ? strchr(text, ' ') : NULL;
    fclose(pages);
    return second ? strtoll(second, NULL, 10) * getpagesize() : -1;
}
#endif

int tw_core_count(void)
{
#if TW_LINUX || defined __FreeBSD__
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0)
        return CPU_COUNT(&cores);
#endif
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

void tw_raise_descriptor_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return;
    files.rlim_cur = files.rlim_max;
#ifdef __APPLE__ /* whose hard limit is infinite, and whose real one is elsewhere */
    int most = OPEN_MAX;
    sysctlbyname("kern.maxfilesperproc", &most, &(size_t){sizeof most}, NULL, 0);
    if (files.rlim_cur > (rlim_t)most)
        files.rlim_cur = (rlim_t)most;
#endif
    setrlimit(RLIMIT_NOFILE, &files);
}

static atomic_uint orphan_seconds;

#if TW_LINUX
static void on_orphaned(int number)
{
    (void)number;
    alarm(orphan_seconds);
}

/* A change of user undoes this. */
void tw_alarm_when_orphaned(unsigned seconds)
{
    orphan_seconds = seconds;
    sigaction(SIGRTMAX, &(struct sigaction){.sa_handler = on_orphaned, .sa_flags = SA_RESTART},
              NULL);
    prctl(PR_SET_PDEATHSIG, seconds ? SIGRTMAX : 0);
}
#else
enum { LOOK_MICROSECONDS = 250 * 1000, THREAD_STACK = 256 * 1024 };

static pid_t parent;

/* A thread looks, since the loop may be the very thing that hangs. */
static void *await_new_parent(void *unused)
{
    while (getppid() == parent)
        usleep(LOOK_MICROSECONDS);
    alarm(orphan_seconds);
    return unused;
}

void tw_alarm_when_orphaned(unsigned seconds)
{
    orphan_seconds = seconds;
    if (parent)
        return;
    parent = getppid();
    if (tw_thread_start(await_new_parent, NULL, THREAD_STACK, PTHREAD_CREATE_DETACHED) < 0)
        parent = 0;
}
#endif

#ifdef __APPLE__
/* This flag closes all that is not passed. An action that closes what is not open would fail. */
const short tw_spawn_flags = POSIX_SPAWN_CLOEXEC_DEFAULT;

int tw_spawn_pass(posix_spawn_file_actions_t *actions, int source, int target)
{
    return source == target ? posix_spawn_file_actions_addinherit_np(actions, source)
                            : posix_spawn_file_actions_adddup2(actions, source, target);
}

int tw_spawn_close_gap(posix_spawn_file_actions_t *actions, int target)
{
    (void)actions, (void)target;
    return 0;
}
#else
const short tw_spawn_flags = 0;

int tw_spawn_pass(posix_spawn_file_actions_t *actions, int source, int target)
{
    return posix_spawn_file_actions_adddup2(actions, source, target);
}

int tw_spawn_close_gap(posix_spawn_file_actions_t *actions, int target)
{
    return posix_spawn_file_actions_addclose(actions, target);
}
#endif

int tw_spawn_close_rest(posix_spawn_file_actions_t *actions, int first)
{
#if defined __FreeBSD__ || (defined __GLIBC__ && __GLIBC_MINOR__ >= 34)
    return posix_spawn_file_actions_addclosefrom_np(actions, first);
#else
    (void)actions, (void)first;
    return 0;
#endif
}
