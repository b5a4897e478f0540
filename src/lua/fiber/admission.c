/*
 * Usually a request begins as soon as it is read. But in a long turn, what the poller said at its
 * start is out of date: clients may have left, and newer requests are unseen. So the rest wait
 * here, and are begun a few at a time between polls. That also brings the kernel's queues into this
 * one, where their length and age are known.
 */
#include "lua/fiber/admission.h"

#include "lua/fiber/scheduler.h"
#include "lua/fiber/scope.h"
#include "lua/fiber/wait.h"
#include "lua/fiber/wait_queue.h"
#include "stream/output.h"

static const tw_time MAX_LAG = 50 * TW_MS, LEAST_SLICE = 4 * TW_MS;

static void await_end_of_turn(tw_task *task);
static void begin_some(tw_task *task);

static tw_wait_queue waiting = {.ref = LUA_NOREF, .sheds = true};
static tw_task next_turn = {.event_step = await_end_of_turn};
static tw_task end_of_turn = {.event_step = begin_some};
static lua_Integer refusals;

bool tw_is_behind(void)
{
    return waiting.backlog.count > 0 || tw_roughly_now() - tw_events_since > MAX_LAG;
}

static void await_end_of_turn(tw_task *task)
{
    (void)task;
    tw_after_pass(&end_of_turn);
}

/*
 * It runs last, so that the turn's resets have cancelled their requests. It goes on for as long as
 * the rest of the turn took, so that other busy fibers cannot starve the queue.
 */
static void begin_some(tw_task *task)
{
    if (!tw_turn_has_settled()) {
        tw_after_pass(task);
        return;
    }
    tw_time now = tw_now(), rest = now - tw_turn_began;
    tw_time end = now + (rest < LEAST_SLICE ? LEAST_SLICE : rest < MAX_LAG ? rest : MAX_LAG);
    for (tw_fiber *fiber; tw_recently() < end && (fiber = tw_wait_queue_wake_one(&waiting));) {
        tw_fiber_resume(fiber);
        tw_output_flush_overdue();
    }
    if (waiting.backlog.count > 0)
        tw_requeue(&next_turn);
}

static int l_called(lua_State *L, int status, lua_KContext ctx)
{
    (void)status, (void)ctx;
    if (tw_current->interrupted)
        return tw_raise_interruption(L, tw_current);
    if (tw_current->woke != TW_CHOSEN) {
        refusals++;
        return tw_push_failure(L, "admit", "the worker is overloaded", "overloaded");
    }
    lua_pushboolean(L, 1);
    lua_pushnumber(L, (lua_Number)(tw_now() - lua_tointeger(L, -2)) / TW_MS);
    return 2;
}

/* core.admit() -> true, [the most ms that it has waited] | nil, message, code. May wait. */
static int l_admit(lua_State *L)
{
    tw_check_can_wait(L, "admit");
    if (!tw_is_behind()) {
        lua_pushboolean(L, 1);
        return 1;
    }
    lua_pushinteger(L, tw_events_since);
    tw_wait_queue_join(L, &waiting);
    tw_requeue(&next_turn);
    return tw_wait(L, NULL, TW_NEVER, l_called, 0);
}

/* core.refusals() -> how many core.admit has made */
static int l_refusals(lua_State *L)
{
    lua_pushinteger(L, refusals);
    return 1;
}

/* core.set_max_queue_time([ms]) */
static int l_set_max_queue_time(lua_State *L)
{
    tw_max_queue_time = tw_opt_duration(L, 1);
    return 0;
}

void tw_open_admission(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"admit", l_admit},
        {"refusals", l_refusals},
        {"set_max_queue_time", l_set_max_queue_time},
        {NULL, NULL},
    };
    luaL_setfuncs(L, functions, 0);
}
