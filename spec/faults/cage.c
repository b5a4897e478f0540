/*
 * tidewheel_cage: child processes in which a wild call can do no harm. The kernel sees to that, so
 * it also holds for a binding that is written later. Needs Linux 5.13 with Landlock.
 */
#include "lua/runtime/module.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NOTE_SIZE = 4096, MAX_FILE = 64 << 20 };

static char *note; /* shared with the children, and out of reach of a wild `close` */

static void l_must(lua_State *L, long result, const char *what)
{
    if (result < 0)
        luaL_error(L, "cannot cage the process: %s: %s", what, strerror(errno));
}

static void l_allow(lua_State *L, int rules, const char *folder, __u64 access)
{
    struct landlock_path_beneath_attr rule = {access, open(folder, O_PATH | O_DIRECTORY)};
    if (rule.parent_fd < 0)
        return;
    l_must(L, syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0), folder);
    close(rule.parent_fd);
}

static void l_confine_files(lua_State *L)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    l_must(L, version, "Landlock");
    /* The first version knows 13 rights. The next two add moving and truncating. */
    __u64 all = (1ULL << (version < 3 ? 12 + version : 15)) - 1;
    struct landlock_ruleset_attr handled = {.handled_access_fs = all};
    int rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    l_must(L, rules, "Landlock");
    l_allow(L, rules, ".", all & ~LANDLOCK_ACCESS_FS_EXECUTE);
    for (int arg = 1; arg <= lua_gettop(L); arg++)
        l_allow(L, rules, luaL_checkstring(L, arg),
                LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR);
    l_must(L, syscall(SYS_landlock_restrict_self, rules, 0), "Landlock");
    close(rules);
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP(value, if_equal, if_not) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, if_equal, if_not)
#define REFUSE BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)
#define DENY(call) SKIP(SYS_##call, 0, 1), REFUSE
#define DENY_UNLESS(call, arg, value) \
    SKIP(SYS_##call, 0, 3), LOAD(args[arg]), SKIP(value, 1, 0), REFUSE, LOAD(nr)

static void l_confine_calls(lua_State *L)
{
    struct sock_filter filter[] = {
        LOAD(nr),
        DENY(execve),
        DENY(execveat),
        DENY(kill),
        DENY(tkill),
        DENY(rt_sigqueueinfo),
        DENY(pidfd_send_signal),
        DENY_UNLESS(tgkill, 0, getpid()), /* for abort */
        DENY_UNLESS(socket, 0, AF_UNIX),
        DENY(connect),
        DENY_UNLESS(sendto, 5, 0), /* an address */
        DENY(sendmsg),
        DENY(sendmmsg),
        DENY(setgroups),
        DENY(setresgid),
        DENY(setresuid),
        /* Landlock has no say in these. */
        DENY(truncate),
        DENY(fchmodat),
        DENY(fchownat),
        DENY(utimensat),
#ifdef SYS_chmod
        DENY(chmod),
        DENY(chown),
        DENY(lchown),
#endif
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    l_must(L, prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
}

/*
 * cage.close(folder...). From now on the process can write only under its working directory, and
 * read only there and in those folders. It cannot signal, run a program, connect or look up a name.
 */
static int l_close(lua_State *L)
{
    l_must(L, setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), "setrlimit");
    l_must(L, setrlimit(RLIMIT_FSIZE, &(struct rlimit){MAX_FILE, MAX_FILE}), "setrlimit");
    signal(SIGXFSZ, SIG_IGN);
#ifndef __SANITIZE_ADDRESS__ /* which needs terabytes of addresses, and has an option for this */
    l_must(L, setrlimit(RLIMIT_AS, &(struct rlimit){1 << 30, 1 << 30}), "setrlimit");
#endif
    l_must(L, prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    l_confine_files(L);
    l_confine_calls(L);
    return 0;
}

/* cage.note(text): what a child is about to do */
static int l_note(lua_State *L)
{
    snprintf(note, NOTE_SIZE, "%s", luaL_checkstring(L, 1));
    return 0;
}

static pid_t child;

static void on_overdue(int number)
{
    (void)number;
    kill(child, SIGKILL);
}

/*
 * cage.fork(seconds) -> nothing in the child, which has that long. The parent waits for it, and
 * gets its last note and its exit status, or 128 plus the signal.
 */
static int l_fork(lua_State *L)
{
    unsigned seconds = (unsigned)luaL_checkinteger(L, 1);
    note[0] = '\0';
    fflush(NULL);
    l_must(L, child = fork(), "fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        /* A wild write to descriptor 1 must not spoil the parent's report. */
        l_must(L, freopen("/dev/null", "w", stdout) ? 0 : -1, "/dev/null");
        return 0;
    }
    int status = 0;
    signal(SIGALRM, on_overdue);
    alarm(seconds);
    waitpid(child, &status, 0);
    alarm(0);
    signal(SIGALRM, SIG_DFL);
    lua_pushstring(L, note);
    lua_pushinteger(L, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    return 2;
}

TW_EXPORT int luaopen_tidewheel_cage(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"close", l_close}, {"note", l_note}, {"fork", l_fork}, {NULL, NULL}};
    note = mmap(NULL, NOTE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    l_must(L, note == MAP_FAILED ? -1 : 0, "mmap");
    luaL_newlib(L, functions);
    return 1;
}
