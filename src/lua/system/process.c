/* tidewheel.core.process: starting and reaping children. Only `destroy` waits for one. */
#include "platform/process.h"
#include "lua/fiber/object.h"
#include "platform/libc.h"
#include "platform/poller.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_DESCRIPTORS = 1024 };
enum { CLOSED = -1, NULL_DEVICE = -2 }; /* beside our own descriptors, in `sources` */

typedef struct launch {
    char **argv, **env;
    const char *directory;
    bool own_group;
    int count;
    int sources[MAX_DESCRIPTORS]; /* by the child's number */
} launch;

/* The strings stay in the list, and the array on the stack. */
static char **l_check_strings(lua_State *L, int arg)
{
    luaL_checktype(L, arg, LUA_TTABLE);
    size_t count = lua_rawlen(L, arg);
    luaL_argcheck(L, count < INT32_MAX, arg, "too long");
    char **strings = (char **)lua_newuserdatauv(L, (count + 1) * sizeof(char *), 0);
    for (size_t i = 0; i < count; i++) {
        luaL_argexpected(L, lua_rawgeti(L, arg, (lua_Integer)i + 1) == LUA_TSTRING, arg, "strings");
        strings[i] = (char *)tw_check_text(L, lua_gettop(L));
        lua_pop(L, 1);
    }
    strings[count] = NULL;
    return strings;
}

static void l_check_sources(lua_State *L, int arg, launch *plan)
{
    luaL_checktype(L, arg, LUA_TTABLE);
    for (lua_pushnil(L); lua_next(L, arg); lua_pop(L, 1)) {
        lua_Integer target = lua_isinteger(L, -2) ? lua_tointeger(L, -2) : -1;
        luaL_argcheck(L, target >= 0 && target < MAX_DESCRIPTORS, arg, "a number is out of range");
        while (plan->count <= target)
            plan->sources[plan->count++] = CLOSED;
        plan->sources[target] =
            lua_toboolean(L, -1) ? tw_check_descriptor(L, lua_gettop(L)) : NULL_DEVICE;
    }
}

/*
 * Placing one descriptor could overwrite the source of a later one, so such a source is first
 * copied out of the way. What was not asked for is closed: Lua's files lack close-on-exec.
 * Like the posix_spawn calls, this returns a positive errno.
 */
static int arrange(posix_spawn_file_actions_t *actions, const launch *plan, int *copies)
{
    int rc = 0;
    for (int target = 0; target < plan->count && rc == 0; target++) {
        int source = plan->sources[target];
        if (source >= 0 && source < target) {
            source = copies[target] = fcntl(source, F_DUPFD_CLOEXEC, plan->count);
            if (source < 0)
                return errno;
        }
        if (source == NULL_DEVICE)
            rc = posix_spawn_file_actions_addopen(actions, target, "/dev/null", O_RDWR, 0);
        else if (source == CLOSED)
            rc = tw_spawn_close_gap(actions, target);
        else
            rc = tw_spawn_pass(actions, source, target);
    }
    rc = rc ? rc : tw_spawn_close_rest(actions, plan->count);
    return rc || !plan->directory ? rc
                                  : posix_spawn_file_actions_addchdir_np(actions, plan->directory);
}

/* Blocked and ignored signals would survive exec. */
static void describe(posix_spawnattr_t *attributes, const launch *plan)
{
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(attributes);
    posix_spawnattr_setsigmask(attributes, &none);
    posix_spawnattr_setsigdefault(attributes, &all);
    posix_spawnattr_setflags(attributes, (short)(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                                 tw_spawn_flags |
                                                 (plan->own_group ? POSIX_SPAWN_SETPGROUP : 0)));
}

/* With SIGCHLD ignored, or SA_NOCLDWAIT, the kernel would throw exit statuses away: wait(2). */
static void keep_statuses(void)
{
    struct sigaction action;
    if (sigaction(SIGCHLD, NULL, &action) < 0 ||
        (action.sa_handler != SIG_IGN && !(action.sa_flags & SA_NOCLDWAIT)))
        return;
    if (action.sa_handler == SIG_IGN)
        action.sa_handler = SIG_DFL;
    action.sa_flags &= ~SA_NOCLDWAIT;
    sigaction(SIGCHLD, &action, NULL);
}

/* Returns the pid, or a negative errno. */
static pid_t start(const launch *plan)
{
    int copies[MAX_DESCRIPTORS] = {0};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    describe(&attributes, plan);
    keep_statuses();
    pid_t pid = 0;
    int rc = arrange(&actions, plan, copies);
    if (rc == 0)
        rc = posix_spawnp(&pid, plan->argv[0], &actions, &attributes, plan->argv, plan->env);
    for (int target = 0; target < plan->count; target++)
        if (copies[target] > 0)
            close(copies[target]);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return rc ? -rc : pid;
}

/*
 * process.start(argv, descriptors, [env], [directory], own_group) -> pid | nil, message, code
 * `descriptors` gives ours by the child's numbers, with false for /dev/null.
 */
static int l_start(lua_State *L)
{
    lua_settop(L, 5);
    launch plan = {.argv = l_check_strings(L, 1), .own_group = lua_toboolean(L, 5)};
    if (!plan.argv[0])
        return luaL_argerror(L, 1, "no program");
    l_check_sources(L, 2, &plan);
    plan.env = lua_isnil(L, 3) ? environ : l_check_strings(L, 3);
    plan.directory = lua_isnil(L, 4) ? NULL : tw_check_text(L, 4);
    pid_t pid = start(&plan);
    if (pid < 0)
        return tw_push_errno(
            L,
            lua_pushfstring(L, plan.directory ? "cannot run %s in %s" : "cannot run %s",
                            plan.argv[0], plan.directory),
            pid);
    lua_pushinteger(L, pid);
    return 1;
}

static pid_t l_check_pid(lua_State *L, int arg)
{
    lua_Integer pid = luaL_checkinteger(L, arg);
    luaL_argcheck(L, pid > 1 && pid <= INT32_MAX, arg, "not a process");
    return (pid_t)pid;
}

/*
 * process.reap(pid, with_group) -> "code" | "signal", number; "lost" if something else has reaped
 * it; nothing while it runs. Its group is killed first, while the number is still known to be its.
 */
static int l_reap(lua_State *L)
{
    pid_t pid = l_check_pid(L, 1);
    bool with_group = lua_toboolean(L, 2);
    siginfo_t info = {0};
    if (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | (with_group ? WNOWAIT : 0)) < 0) {
        lua_pushliteral(L, "lost");
        return 1;
    }
    if (info.si_pid == 0)
        return 0;
    if (with_group) {
        kill(-pid, SIGKILL);
        waitpid(pid, NULL, WNOHANG);
    }
    lua_pushstring(L, info.si_code == CLD_EXITED ? "code" : "signal");
    lua_pushinteger(L, info.si_status);
    return 2;
}

/* process.destroy(pid, with_group): kills and reaps a child that nothing is able to watch. */
static int l_destroy(lua_State *L)
{
    pid_t pid = l_check_pid(L, 1);
    siginfo_t info;
    bool is_ours = waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
    if (is_ours && kill(lua_toboolean(L, 2) ? -pid : pid, SIGKILL) == 0)
        while (waitpid(pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    return 0;
}

/* process.descriptor(pid) -> one that is readable once the process has ended, if that can be had */
static int l_descriptor(lua_State *L)
{
    pid_t pid = l_check_pid(L, 1);
    int fd = tw_system_poller->open_exit ? tw_system_poller->open_exit(pid) : -1;
    lua_pushinteger(L, fd);
    return fd >= 0;
}

/* process.environment() -> a list of "NAME=value" */
static int l_environment(lua_State *L)
{
    lua_newtable(L);
    for (int i = 0; environ && environ[i]; i++) {
        lua_pushstring(L, environ[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

/* process.id() -> our own pid */
static int l_id(lua_State *L)
{
    lua_pushinteger(L, getpid());
    return 1;
}

/* process.program() -> the path of the running program | nil, message, code */
static int l_program(lua_State *L)
{
    char path[PATH_MAX];
    int rc = tw_program_path(path);
    if (rc < 0)
        return tw_push_errno(L, "cannot find the running program", rc);
    lua_pushstring(L, path);
    return 1;
}

/* process.resident_bytes(pid) -> how much of it is in memory | nil */
static int l_resident_bytes(lua_State *L)
{
    int64_t bytes = tw_resident_bytes((pid_t)luaL_checkinteger(L, 1));
    if (bytes < 0)
        lua_pushnil(L);
    else
        lua_pushinteger(L, bytes);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_process(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"start", l_start},
        {"reap", l_reap},
        {"destroy", l_destroy},
        {"descriptor", l_descriptor},
        {"environment", l_environment},
        {"id", l_id},
        {"program", l_program},
        {"resident_bytes", l_resident_bytes},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}
