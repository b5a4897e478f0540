/* tidewheel.core.signal: catching and sending signals. `tw.signal` hands them out. */
#include "lua/system/signal.h"

#include "lua/fiber/object.h"
#include "platform/signals.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>

static int l_call_unmasked(lua_State *L)
{
    sigset_t none, before;
    sigemptyset(&none);
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    pthread_sigmask(SIG_SETMASK, &none, &before);
    int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

/* A replacement written in Lua is left alone: it might wait. */
static void l_unmask(lua_State *L, const char *library, const char *name)
{
    int top = lua_gettop(L);
    if (lua_getglobal(L, library) == LUA_TTABLE && lua_getfield(L, -1, name) == LUA_TFUNCTION &&
        lua_iscfunction(L, -1) && lua_tocfunction(L, -1) != l_call_unmasked) {
        lua_pushcclosure(L, l_call_unmasked, 1);
        lua_setfield(L, -2, name);
    }
    lua_settop(L, top);
}

void tw_unmask_children(lua_State *L)
{
    l_unmask(L, "os", "execute");
    l_unmask(L, "io", "popen");
}

static int l_check_number(lua_State *L, int arg)
{
    lua_Integer number = luaL_checkinteger(L, arg);
    luaL_argcheck(L, number >= 0 && number < NSIG, arg, "not a signal");
    return (int)number;
}

/* signal.open(use_pipe) -> descriptor | nil, message, code */
static int l_open(lua_State *L)
{
    tw_require_loop(L);
    int fd = tw_signals_open(lua_toboolean(L, 1));
    if (fd < 0)
        return tw_push_errno(L, "cannot watch signals", fd);
    lua_pushinteger(L, fd);
    return 1;
}

/* signal.close() */
static int l_close(lua_State *L)
{
    (void)L;
    tw_signals_close();
    return 0;
}

/* signal.catch(number) -> boolean */
static int l_catch(lua_State *L)
{
    lua_Integer number = luaL_checkinteger(L, 1);
    lua_pushboolean(L, number == (int)number && tw_signal_catch((int)number) == 0);
    return 1;
}

/* signal.release(number) */
static int l_release(lua_State *L)
{
    tw_signal_release(l_check_number(L, 1));
    return 0;
}

/* signal.next() -> number | nil */
static int l_next(lua_State *L)
{
    int number = tw_signal_next();
    if (number)
        lua_pushinteger(L, number);
    return number != 0;
}

/* signal.send(pid, number) -> true | nil, message, code. A negative pid is a process group. */
static int l_send(lua_State *L)
{
    lua_Integer pid = luaL_checkinteger(L, 1);
    luaL_argcheck(L, pid != 0 && pid != -1 && pid > INT_MIN && pid <= INT_MAX, 1, "not a process");
    if (kill((pid_t)pid, l_check_number(L, 2)) < 0)
        return errno == ESRCH ? tw_push_failure(L, "kill", "no such process", "not_found")
                              : tw_push_errno(L, "kill", -errno);
    lua_pushboolean(L, 1);
    return 1;
}

static void l_push_numbers(lua_State *L)
{
    static const struct {
        const char *name;
        int number;
    } signals[] = {
        {"ABRT", SIGABRT}, {"ALRM", SIGALRM}, {"BUS", SIGBUS},       {"CHLD", SIGCHLD},
        {"CONT", SIGCONT}, {"FPE", SIGFPE},   {"HUP", SIGHUP},       {"ILL", SIGILL},
        {"INT", SIGINT},   {"KILL", SIGKILL}, {"PIPE", SIGPIPE},     {"PROF", SIGPROF},
        {"QUIT", SIGQUIT}, {"SEGV", SIGSEGV}, {"STOP", SIGSTOP},     {"SYS", SIGSYS},
        {"TERM", SIGTERM}, {"TRAP", SIGTRAP}, {"TSTP", SIGTSTP},     {"TTIN", SIGTTIN},
        {"TTOU", SIGTTOU}, {"URG", SIGURG},   {"USR1", SIGUSR1},     {"USR2", SIGUSR2},
        {"XCPU", SIGXCPU}, {"XFSZ", SIGXFSZ}, {"VTALRM", SIGVTALRM}, {"WINCH", SIGWINCH},
    };
    lua_newtable(L);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        lua_pushinteger(L, signals[i].number);
        lua_setfield(L, -2, signals[i].name);
    }
}

TW_EXPORT int luaopen_tidewheel_core_signal(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"open", l_open}, {"close", l_close}, {"catch", l_catch}, {"release", l_release},
        {"next", l_next}, {"send", l_send},   {NULL, NULL},
    };
    tw_unmask_children(L); /* now, before the application's modules take their own references */
    luaL_newlib(L, functions);
    l_push_numbers(L);
    lua_setfield(L, -2, "numbers");
    return 1;
}
