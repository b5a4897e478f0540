#include "lua/fiber.h"

#include "lua/object.h"
#include "lua/scope.h"
#include "lua/wait.h"

#include <stdlib.h>

enum { POOL_SIZE = 256 };
enum { HANDLER = 1 }; /* where a fiber's stack keeps its message handler */

static const tw_time TIME_SLICE = TW_MS / 2;

tw_fiber *tw_current;
tw_link tw_fibers = TW_LIST(tw_fibers);
static size_t fiber_count;

/* Only threads that returned are kept: one that was reset has a stale handler before Lua 5.4.8. */
static struct {
    lua_State *thread;
    int ref;
} pool[POOL_SIZE];
static size_t pooled;

static unsigned work;
static tw_time slice_end;

size_t tw_fiber_count(void)
{
    return fiber_count;
}

/* The clock is first read only once some work has been done, so short steps never read it. */
bool tw_fiber_over_budget(unsigned cost)
{
    work += cost;
    if (work < TW_LARGE_COST)
        return false;
    tw_time now = tw_now();
    if (!slice_end)
        slice_end = now + TIME_SLICE;
    if (now < slice_end)
        work = 0;
    return now >= slice_end;
}

static void fiber_step(tw_task *task)
{
    tw_fiber_resume(TW_CONTAINER(task, tw_fiber, task));
}

tw_fiber *tw_fiber_new(const tw_job *job)
{
    static const tw_fiber blank = {
        .task.event_step = fiber_step, .handle_ref = LUA_NOREF, .traceback_ref = LUA_NOREF};
    static lua_Integer last_id;
    tw_fiber *fiber = malloc(sizeof *fiber);
    if (!fiber)
        return NULL;
    *fiber = blank;
    fiber->job = job;
    fiber->id = ++last_id;
    tw_list_append(&tw_fibers, &fiber->alive);
    fiber_count++;
    return fiber;
}

/* True if the error on top needs no report, such as the fiber's own cancellation. */
static bool l_is_expected(lua_State *L, const tw_fiber *fiber)
{
    if (!fiber->cancelled || luaL_getmetafield(L, -1, TW_CANCELLATION_MARK) == LUA_TNIL)
        return fiber->reported;
    lua_pop(L, 1);
    return true;
}

/* The message handler. The traceback is kept aside, so that the error value stays as it is. */
static int l_note_traceback(lua_State *L)
{
    tw_fiber *fiber = tw_current;
    if (l_is_expected(L, fiber))
        return 1;
    tw_push_hook(L, "traceback");
    lua_pushvalue(L, 1);
    lua_call(L, 1, 1);
    int ref = luaL_ref(L, LUA_REGISTRYINDEX);
    tw_unref(fiber->traceback_ref);
    fiber->traceback_ref = ref;
    return 1;
}

static int l_call_returned(lua_State *L, int status, lua_KContext ctx);

/* Makes the job's calls. Returns true and the last call's results, or false and its error. */
static int l_make_calls(lua_State *L, int status)
{
    tw_fiber *fiber = tw_current;
    while (status == LUA_OK || status == LUA_YIELD) {
        int leftovers = lua_gettop(L) - HANDLER;
        int count = fiber->job->next_call(L, fiber);
        if (count < 0)
            break;
        if (leftovers > 0) {
            lua_rotate(L, HANDLER + 1, count + 1);
            lua_pop(L, leftovers);
        }
        fiber->calls++;
        status = lua_pcallk(L, count, LUA_MULTRET, HANDLER, 0, l_call_returned);
        luaL_checkstack(L, LUA_MINSTACK, "too many results");
    }
    lua_pushboolean(L, status == LUA_OK || status == LUA_YIELD);
    lua_replace(L, HANDLER);
    return lua_gettop(L);
}

static int l_call_returned(lua_State *L, int status, lua_KContext ctx)
{
    (void)ctx;
    luaL_checkstack(L, LUA_MINSTACK, "too many results");
    return l_make_calls(L, status);
}

static int l_fiber_main(lua_State *L)
{
    lua_pushcfunction(L, l_note_traceback);
    return l_make_calls(L, LUA_OK);
}

static void take_thread(tw_fiber *fiber)
{
    if (pooled > 0) {
        pooled--;
        fiber->thread = pool[pooled].thread;
        fiber->thread_ref = pool[pooled].ref;
    } else {
        lua_State *thread = lua_newthread(tw_host);
        fiber->thread_ref = luaL_ref(tw_host, LUA_REGISTRYINDEX);
        fiber->thread = thread;
    }
    fiber->inner = fiber->thread;
    lua_pushcfunction(fiber->thread, l_fiber_main);
}

static void return_thread(const tw_fiber *fiber)
{
    if (lua_status(fiber->thread) != LUA_OK || pooled == POOL_SIZE) {
        tw_unref(fiber->thread_ref);
        return;
    }
    lua_settop(fiber->thread, 0);
    pool[pooled].thread = fiber->thread;
    pool[pooled++].ref = fiber->thread_ref;
}

/* The error is on top of the stack, and stays there. */
static void l_report(lua_State *L, const tw_fiber *fiber)
{
    if (l_is_expected(L, fiber) || fiber->awaiters.first)
        return;
    tw_push_hook(L, "report");
    lua_pushvalue(L, -2);
    lua_rawgeti(L, LUA_REGISTRYINDEX, fiber->traceback_ref);
    if (fiber->owner)
        tw_object_push(L, fiber->owner);
    tw_call_hook(L, fiber->owner ? 3 : 2);
}

/* The outcome is the top `count` values of the fiber's stack. */
static void end_fiber(tw_fiber *fiber, int count, bool failed)
{
    lua_State *L = tw_host;
    int top = lua_gettop(L);
    tw_scope_close_all(fiber);
    if (failed || fiber->handle_ref != LUA_NOREF) {
        luaL_checkstack(L, count + LUA_MINSTACK, "too many results");
        lua_xmove(fiber->thread, L, count);
    }
    return_thread(fiber);
    fiber->thread = fiber->inner = NULL;
    if (failed)
        l_report(L, fiber);
    if (fiber->handle_ref != LUA_NOREF)
        tw_handle_settle(L, fiber, count, failed);
    lua_settop(L, top);

    tw_wake_all(&fiber->awaiters);
    tw_unref(fiber->traceback_ref);
    tw_unlink(&fiber->alive);
    fiber_count--;
    if (fiber->owner)
        tw_ring_remove(&fiber->owner->fibers, &fiber->owned);
    if (fiber->job->on_end)
        fiber->job->on_end(fiber, failed);
    free(fiber);
}

/* A thread that yielded by itself cannot be made to raise, so it is left where it stands. */
static void end_stray_fiber(tw_fiber *fiber)
{
    luaL_traceback(tw_host, fiber->thread, NULL, 0);
    tw_unref(fiber->traceback_ref);
    fiber->traceback_ref = luaL_ref(tw_host, LUA_REGISTRYINDEX);
    lua_pushliteral(tw_host, "coroutine.yield was called in a fiber (use tw.yield)");
    lua_settop(fiber->thread, 0);
    lua_xmove(tw_host, fiber->thread, 1);
    end_fiber(fiber, 1, true);
}

void tw_fiber_resume(tw_fiber *fiber)
{
    tw_unlink(&fiber->task.link);
    if (!fiber->thread)
        take_thread(fiber);
    tw_current = fiber;
    fiber->suspended = false;
    work = 0;
    slice_end = 0;

    int count;
    int status = lua_resume(fiber->thread, tw_host, 0, &count);
    tw_current = NULL;
    if (status == LUA_OK)
        end_fiber(fiber, count - 1, !lua_toboolean(fiber->thread, -count));
    else if (status != LUA_YIELD)
        end_fiber(fiber, 1, true);
    else if (!fiber->suspended)
        end_stray_fiber(fiber);
}
