/*
 * tidewheel.core.wait_queue: queues of parked fibers, first come, first served unless they shed.
 *
 * A fiber may wait in several at once, and whatever wakes it takes it out of them all. The value
 * that it brings to a queue stays on its own stack. Only waiting needs the loop, so any Lua state
 * may load this module.
 */
#include "lua/fiber/wait_queue.h"

#include "lua/fiber/scope.h"
#include "lua/fiber/wait.h"
#include "support/blocks.h"

#define QUEUE_TYPE "tw.WaitQueue"
#define METATABLE lua_upvalueindex(1)

enum { OWNER = 1, PASS_ON = 2 };    /* a queue's user values */
enum { NAME = 1, FIRST_QUEUE = 3 }; /* a waiting call's stack; each queue has its value above it */

typedef struct tw_place {
    tw_ticket ticket;
    tw_wait_queue *in;
    tw_fiber *fiber;
} place;

static tw_wait_queue *l_check_queue(lua_State *L, int arg)
{
    tw_wait_queue *q = lua_touserdata(L, arg);
    luaL_argexpected(L, q && lua_getmetatable(L, arg) && lua_rawequal(L, -1, METATABLE), arg,
                     QUEUE_TYPE);
    lua_pop(L, 1);
    return q;
}

static void leave_places(tw_fiber *fiber)
{
    for (int i = 0; i < fiber->place_count; i++) {
        tw_wait_queue *q = fiber->places[i].in;
        tw_backlog_remove(&q->backlog, &fiber->places[i].ticket);
        if (q->backlog.count == 0) {
            tw_unref(q->ref);
            q->ref = LUA_NOREF;
        }
    }
    tw_block_give_back(fiber->places, (size_t)fiber->place_count * sizeof(place));
    fiber->places = NULL;
}

static tw_fiber *wake(const tw_ticket *ticket, int how)
{
    const place *woken = TW_CONTAINER(ticket, place, ticket);
    tw_fiber *fiber = woken->fiber;
    fiber->place_woken = (int)(woken - fiber->places);
    tw_wake(fiber, how);
    return fiber;
}

/* A ticket that has just been added is never stale, so the running fiber is not among these. */
static void shed(tw_wait_queue *q, bool has_grown)
{
    if (!q->sheds)
        return;
    tw_backlog_review(&q->backlog, has_grown);
    for (const tw_ticket *stale; (stale = tw_backlog_stale(&q->backlog));)
        wake(stale, TW_WOKEN);
}

tw_fiber *tw_wait_queue_wake_one(tw_wait_queue *q)
{
    if (q->backlog.count > 0)
        shed(q, false);
    const tw_ticket *chosen = tw_backlog_choose(&q->backlog);
    return chosen ? wake(chosen, TW_CHOSEN) : NULL;
}

static void l_make_places(lua_State *L, tw_fiber *fiber, int count)
{
    fiber->places = tw_block_take((size_t)count * sizeof(place));
    if (!fiber->places)
        luaL_error(L, "not enough memory");
    fiber->leave_places = leave_places;
    fiber->place_count = count;
}

static void take_place(tw_fiber *fiber, int index, tw_wait_queue *q)
{
    fiber->places[index] = (place){.in = q, .fiber = fiber};
    tw_backlog_add(&q->backlog, &fiber->places[index].ticket);
    shed(q, true);
}

void tw_wait_queue_join(lua_State *L, tw_wait_queue *q)
{
    l_make_places(L, tw_current, 1);
    take_place(tw_current, 0, q);
}

/* Returns which queue woke the fiber, and whether alone. What it was handed is never lost. */
static int l_woken(lua_State *L, int status, lua_KContext ctx)
{
    (void)status, (void)ctx;
    tw_fiber *fiber = tw_current;
    if (fiber->woke == TW_TIMED_OUT)
        return 0;
    int index = FIRST_QUEUE + 2 * fiber->place_woken;
    bool alone = fiber->woke == TW_CHOSEN;
    if (alone && fiber->interrupted && lua_getiuservalue(L, index, PASS_ON) != LUA_TNIL) {
        lua_getiuservalue(L, index, OWNER);
        lua_call(L, 1, 0);
        return tw_raise_interruption(L, fiber);
    }
    lua_pushboolean(L, alone);
    lua_pushinteger(L, fiber->place_woken + 1);
    return 2;
}

/* wait_queue.wait(name, ms, queue, value, ...) -> alone, which queue | nothing after `ms`. Waits.
 */
static int l_wait(lua_State *L)
{
    tw_time deadline = tw_after(tw_opt_duration(L, 2));
    tw_fiber *fiber = tw_check_can_wait(L, luaL_checkstring(L, NAME));
    int count = lua_gettop(L) > FIRST_QUEUE ? (lua_gettop(L) - FIRST_QUEUE) / 2 + 1 : 1;
    for (int i = 0; i < count; i++) {
        tw_wait_queue *q = l_check_queue(L, FIRST_QUEUE + 2 * i);
        if (q->ref == LUA_NOREF) {
            lua_pushvalue(L, FIRST_QUEUE + 2 * i);
            q->ref = luaL_ref(L, LUA_REGISTRYINDEX);
        }
    }
    l_make_places(L, fiber, count);
    for (int i = 0; i < count; i++)
        take_place(fiber, i, lua_touserdata(L, FIRST_QUEUE + 2 * i));
    return tw_wait(L, NULL, deadline, l_woken, 0);
}

/* wait_queue:wake_one() -> true, the value that the fiber brought | false */
static int l_wake_one(lua_State *L)
{
    tw_wait_queue *q = l_check_queue(L, 1);
    const tw_fiber *fiber = tw_wait_queue_wake_one(q);
    lua_pushboolean(L, fiber != NULL);
    if (!fiber)
        return 1;
    int value = FIRST_QUEUE + 2 * fiber->place_woken + 1;
    if (lua_gettop(fiber->inner) <= value || !tw_thread_waits(fiber->inner))
        return 1;
    lua_pushvalue(fiber->inner, value);
    lua_xmove(fiber->inner, L, 1);
    return 2;
}

/* wait_queue:wake_all() */
static int l_wake_all(lua_State *L)
{
    for (tw_wait_queue *q = l_check_queue(L, 1); q->backlog.count > 0;)
        wake(tw_backlog_choose(&q->backlog), TW_WOKEN);
    return 0;
}

/* wait_queue:count() -> the fibers in it */
static int l_count(lua_State *L)
{
    lua_pushinteger(L, l_check_queue(L, 1)->backlog.count);
    return 1;
}

/* wait_queue.new([owner, pass_on, sheds]) -> tw_wait_queue */
static int l_new(lua_State *L)
{
    bool sheds = lua_toboolean(L, PASS_ON + 1);
    lua_settop(L, PASS_ON);
    *(tw_wait_queue *)lua_newuserdatauv(L, sizeof(tw_wait_queue), PASS_ON) =
        (tw_wait_queue){.ref = LUA_NOREF, .sheds = sheds};
    lua_pushvalue(L, METATABLE);
    lua_setmetatable(L, -2);
    lua_insert(L, 1);
    lua_setiuservalue(L, 1, PASS_ON);
    lua_setiuservalue(L, 1, OWNER);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_wait_queue(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"new", l_new},           {"wait", l_wait},   {"wake_one", l_wake_one},
        {"wake_all", l_wake_all}, {"count", l_count}, {NULL, NULL},
    };
    luaL_newmetatable(L, QUEUE_TYPE);
    lua_pushvalue(L, -1);
    luaL_setfuncs(L, functions, 1);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
    return 1;
}
