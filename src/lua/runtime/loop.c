/* Runs the loop until it is done, stopped, deadlocked or overdue. `tw.run` decides what follows. */
#include "lua/runtime/loop.h"

#include "lua/fiber/object.h"
#include "lua/fiber/scheduler.h"
#include "lua/fiber/scope.h"
#include "lua/runtime/heap.h"
#include "platform/transfer.h"
#include "reactor/reactor.h"
#include "reactor/virtual.h"
#include "stream/output.h"

#include <signal.h>

static bool looping, stopping, unwinding;
static lua_Integer last_cancelled; /* the id of the youngest fiber that core.unwind cancelled */
static tw_time deadline;           /* on the real clock */
static tw_timer limit;

size_t tw_loop_timer_count(void)
{
    return tw_timer_count() - tw_timer_running(&limit);
}

static bool has_work(void)
{
    return tw_fiber_count > 0 || tw_object_holds() > 0 || tw_output_count() > 0 ||
           tw_reactor_busy();
}

static bool is_stuck(void)
{
    return !tw_reactor_busy() && tw_watch_count() == 0 && tw_loop_timer_count() == 0 &&
           !tw_reactor_has_guest_work();
}

static tw_fiber *fiber_at(tw_link *link)
{
    return TW_CONTAINER(link, tw_fiber, alive);
}

static bool has_unwound(void)
{
    return tw_list_empty(&tw_fibers) || fiber_at(tw_fibers.next)->id > last_cancelled;
}

static const char *turn_until_over(void)
{
    while (has_work()) {
        if (is_stuck())
            return "deadlock";
        if (deadline != TW_NEVER && tw_real_now() >= deadline)
            return "overdue";
        if (tw_clock_is_virtual())
            tw_virtual_turn();
        else
            tw_turn();
        tw_heap_keep_up(tw_host);
        if (unwinding ? has_unwound() && has_work() : stopping)
            return "stopped";
    }
    return "done";
}

static int l_turn_until_over(lua_State *L)
{
    tw_host = L;
    /* io_uring and the poller open a descriptor on first use. Do that now, before they run out. */
    tw_transfer_has_ring();
    if (tw_poller_in_use() == tw_system_poller)
        tw_system_poller->wait(0);
    lua_pushstring(L, turn_until_over());
    return 1;
}

/* The time limit's timer exists only to wake the poller. */
static void do_nothing(tw_timer *timer)
{
    (void)timer;
}

static void l_check_not_looping(lua_State *L)
{
    if (looping)
        luaL_error(L, "the loop is already running");
}

static int l_run(lua_State *L, tw_time length)
{
    lua_State *outside = tw_host;
    looping = true;
    stopping = false;
    deadline = length == TW_NEVER ? TW_NEVER : tw_real_now() + length;
    if (!tw_clock_is_virtual())
        tw_timer_start(&limit, deadline, do_nothing);
    lua_pushcfunction(L, l_turn_until_over);
    int status = lua_pcall(L, 0, 1, 0);
    tw_timer_stop(&limit);
    looping = unwinding = tw_spawning_barred = false;
    tw_host = outside;
    return status == LUA_OK ? 1 : lua_error(L);
}

/* core.loop([ms]) -> "done" | "stopped" | "deadlock" | "overdue" */
static int l_loop(lua_State *L)
{
    l_check_not_looping(L);
    return l_run(L, tw_opt_duration(L, 1));
}

/* core.unwind([bar_spawning]): cancels every fiber, and is core.loop until those have ended */
static int l_unwind(lua_State *L)
{
    l_check_not_looping(L);
    last_cancelled = 0;
    tw_list_each (link, &tw_fibers) {
        tw_fiber_cancel(fiber_at(link), "the loop is stopping");
        last_cancelled = fiber_at(link)->id;
    }
    /* In a deadlock, a shield with no deadline would keep its fiber from ever unwinding. */
    if (is_stuck()) {
        tw_list_each (link, &tw_fibers) {
            tw_scope_break_shields(fiber_at(link));
        }
    }
    unwinding = true;
    tw_spawning_barred = lua_toboolean(L, 1);
    return l_run(L, TW_NEVER);
}

/* core.stop(): core.loop returns after this turn */
static int l_stop(lua_State *L)
{
    (void)L;
    stopping = true;
    return 0;
}

/* core.set_virtual(on) */
static int l_set_virtual(lua_State *L)
{
    l_check_not_looping(L);
    if (lua_toboolean(L, 1) && tw_timer_count() > 0)
        return luaL_error(L, "virtual time cannot begin while a timer is running");
    tw_clock_set_virtual(lua_toboolean(L, 1));
    return 0;
}

/* core.is_virtual() -> boolean */
static int l_is_virtual(lua_State *L)
{
    lua_pushboolean(L, tw_clock_is_virtual());
    return 1;
}

/* core.default_signals(on): SIGINT and SIGTERM kill the process, or are handled as before that */
static int l_default_signals(lua_State *L)
{
    static const struct sigaction kills = {.sa_handler = SIG_DFL};
    static struct sigaction before[2];
    bool on = lua_toboolean(L, 1);
    for (int i = 0; i < 2; i++)
        sigaction(i ? SIGTERM : SIGINT, on ? &kills : &before[i], on ? &before[i] : NULL);
    return 0;
}

/* core.note_deep_stack(): the running fiber's stack is to be freed as soon as the fiber ends */
static int l_note_deep_stack(lua_State *L)
{
    (void)L;
    if (tw_current)
        tw_current->deep = true;
    return 0;
}

void tw_open_loop(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"loop", l_loop},
        {"unwind", l_unwind},
        {"stop", l_stop},
        {"set_virtual", l_set_virtual},
        {"is_virtual", l_is_virtual},
        {"default_signals", l_default_signals},
        {"note_deep_stack", l_note_deep_stack},
        {NULL, NULL},
    };
    luaL_setfuncs(L, functions, 0);
}
