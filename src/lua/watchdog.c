/*
 * tidewheel.core.watchdog: limits on a worker's time and memory.
 *
 * Any hook halves Lua's speed, so there is none until a timer of CPU time has ticked several times
 * within one run of a fiber. lua_sethook is the one call that a signal handler may make.
 */
#include "lua/watchdog.h"

#include "lua/fiber.h"
#include "lua/hook.h"

#include <errno.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define DECIDE "tw.watchdog"
#define TICK_SIGNAL SIGVTALRM
#define ORPHAN_SIGNAL SIGRTMAX

static volatile sig_atomic_t first_hooked_tick, unreported;
static lua_Number tick_ms;

/* What the deciding function may ask to be called for, besides the next tick. */
static const char *const EVENTS[] = {"tick", "return", "instruction", NULL};
static const int MASKS[] = {0, LUA_MASKRET, LUA_MASKCOUNT};

static void l_hook(lua_State *L, lua_Debug *event)
{
    tw_hook_restore(L);
    if (!tw_current || tw_fiber_ticks < first_hooked_tick)
        return; /* it has waited since */
    /* So that the fiber's next step, which is innocent, starts with a run of its own. */
    tw_fiber_over_budget(TW_LARGE_COST);

    lua_getfield(L, LUA_REGISTRYINDEX, DECIDE);
    lua_pushboolean(L, event->event == LUA_HOOKRET);
    lua_pushnumber(L, tw_fiber_ticks * tick_ms);
    lua_pushboolean(L, unreported);
    unreported = false;
    lua_call(L, 3, 2);
    int mask = MASKS[luaL_checkoption(L, lua_gettop(L) - 1, NULL, EVENTS)];
    if (mask)
        lua_sethook(L, l_hook, mask, 1);
    if (!lua_isnil(L, -1))
        lua_error(L);
}

void tw_watchdog_follow(lua_State *resumer, lua_State *failed)
{
    if (lua_gethook(failed) == l_hook)
        lua_sethook(resumer, l_hook, lua_gethookmask(failed), 1);
}

static void on_tick(int number, siginfo_t *info, void *context)
{
    (void)number, (void)context;
    const tw_fiber *fiber = tw_current;
    if (!fiber)
        return;
    sig_atomic_t before = tw_fiber_ticks;
    tw_fiber_ticks = before + 1 + (info->si_code == SI_TIMER ? info->si_overrun : 0);
    if (tw_fiber_ticks < first_hooked_tick)
        return;
    if (before < first_hooked_tick)
        unreported = true;
    lua_sethook(fiber->thread, l_hook, LUA_MASKCOUNT, 1);
    lua_sethook(fiber->inner, l_hook, LUA_MASKCOUNT, 1);
}

/*
 * watchdog.start(tick_ms, ticks, decide) -> true | nil, message, code
 * Once a fiber has run for `ticks`, decide(is_return, ms, is_new) is called inside it at each tick,
 * and at the event that it names as its first result. Its second result, if any, is raised there.
 */
static int l_start(lua_State *L)
{
    tw_time tick = tw_opt_duration(L, 1);
    luaL_argcheck(L, tick >= TW_MS && tick != TW_NEVER, 1, "out of range");
    lua_Number ticks = luaL_checknumber(L, 2);
    luaL_argcheck(L, ticks >= 1, 2, "out of range");
    luaL_checktype(L, 3, LUA_TFUNCTION);
    if (first_hooked_tick)
        return luaL_error(L, "the watchdog is running already");
    lua_pushvalue(L, 3);
    lua_setfield(L, LUA_REGISTRYINDEX, DECIDE);
    tick_ms = lua_tonumber(L, 1);
    first_hooked_tick = ticks < INT32_MAX ? (sig_atomic_t)ticks : INT32_MAX;

    struct sigaction action = {.sa_sigaction = on_tick, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TICK_SIGNAL};
    event._sigev_un._tid = gettid(); /* older C libraries have no public name for it */
    struct timespec period = {tick / (1000 * TW_MS), tick % (1000 * TW_MS)};
    timer_t timer;
    if (sigaction(TICK_SIGNAL, &action, NULL) < 0 ||
        timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) < 0 ||
        timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL) < 0)
        return tw_push_errno(L, "cannot start the watchdog", -errno);
    lua_pushboolean(L, 1);
    return 1;
}

static unsigned orphan_seconds;

static void on_orphaned(int number)
{
    (void)number;
    alarm(orphan_seconds);
}

/* watchdog.outlive_parent_by([ms]): ends even a hung process. A change of user undoes it. */
static int l_outlive_parent_by(lua_State *L)
{
    tw_time length = tw_opt_duration(L, 1);
    orphan_seconds = (unsigned)(length / (1000 * TW_MS)) + 1;
    struct sigaction action = {.sa_handler = on_orphaned, .sa_flags = SA_RESTART};
    sigaction(ORPHAN_SIGNAL, &action, NULL);
    prctl(PR_SET_PDEATHSIG, length == TW_NEVER ? 0 : ORPHAN_SIGNAL);
    return 0;
}

static struct {
    lua_Alloc allocate;
    lua_Integer used, limit;
} heap;

/* Only a fiber is refused: between fibers, there is nothing for the error to stop at. */
static void *allocate_within_limit(void *data, void *block, size_t old_size, size_t size)
{
    lua_Integer growth = (lua_Integer)size - (block ? (lua_Integer)old_size : 0);
    if (growth > 0 && growth > heap.limit - heap.used && tw_current)
        return NULL;
    void *moved = heap.allocate(data, block, old_size, size);
    if (moved || size == 0)
        heap.used += growth;
    return moved;
}

/* watchdog.limit_memory([bytes]): without a limit, allocation costs what it always did */
static int l_limit_memory(lua_State *L)
{
    if (lua_isnoneornil(L, 1))
        return 0;
    heap.limit = luaL_checkinteger(L, 1);
    luaL_argcheck(L, heap.limit >= 0, 1, "out of range");
    if (heap.allocate)
        return 0;
    void *data;
    heap.allocate = lua_getallocf(L, &data);
    heap.used = (lua_Integer)lua_gc(L, LUA_GCCOUNT) * 1024;
    lua_setallocf(L, allocate_within_limit, data);
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core_watchdog(lua_State *L)
{
    static const luaL_Reg functions[] = {{"start", l_start},
                                         {"outlive_parent_by", l_outlive_parent_by},
                                         {"limit_memory", l_limit_memory},
                                         {NULL, NULL}};
    tw_host_claim(L);
    luaL_newlib(L, functions);
    return 1;
}
