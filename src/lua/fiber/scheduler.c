#include "lua/fiber/scheduler.h"

#include "lua/fiber/object.h"
#include "lua/fiber/scope.h"
#include "lua/runtime/heap.h"
#include "support/blocks.h"

enum { POOL_SIZE = 256 };
enum { HEAVY_CALL = 4 << 20 }; /* a call that allocated this much may have grown a large stack */
enum { HANDLER = 1 };          /* where a fiber's stack keeps its message handler */

/*
 * Spare coroutines. Only those that returned normally are kept: before Lua 5.4.8, one that has been
 * reset after an error keeps a stale message handler.
 */
static struct {
    lua_State *thread;
    int ref;
} pool[POOL_SIZE];
static size_t pooled;

static void fiber_step(tw_task *task)
{
    tw_fiber_resume(TW_CONTAINER(task, tw_fiber, task));
}

tw_fiber *tw_fiber_new(const tw_job *job)
{
    static const tw_fiber blank = {.task.event_step = fiber_step,
                                   .handle_ref = LUA_NOREF,
                                   .traceback_ref = LUA_NOREF,
                                   .locals_ref = LUA_NOREF};
    static lua_Integer last_id;
    tw_fiber *fiber = tw_block_take(sizeof *fiber);
    if (!fiber)
        return NULL;
    *fiber = blank;
    fiber->job = job;
    fiber->id = ++last_id;
    tw_list_append(&tw_fibers, &fiber->alive);
    tw_fiber_count++;
    return fiber;
}

/* True if the error on top needs no report, such as the fiber's own cancellation. */
static bool l_is_expected(lua_State *L, const tw_fiber *fiber)
{
    return fiber->reported || (fiber->cancelled && tw_is_cancellation(L, -1));
}

/* The message handler. The traceback is kept aside, so that the error value stays as it is. */
static int l_note_traceback(lua_State *L)
{
    tw_fiber *fiber = tw_current;
    if (!fiber || l_is_expected(L, fiber))
        return 1;
    tw_push_hook(L, "traceback");
    lua_pushvalue(L, 1);
    lua_call(L, 1, 1);
    int ref = luaL_ref(L, LUA_REGISTRYINDEX);
    tw_unref(fiber->traceback_ref);
    fiber->traceback_ref = ref;
    return 1;
}

static void drop_locals(tw_fiber *fiber)
{
    if (fiber->locals_ref == LUA_NOREF)
        return;
    tw_unref(fiber->locals_ref);
    fiber->locals_ref = LUA_NOREF;
}

static int l_call_returned(lua_State *L, int status, lua_KContext ctx);

/*
 * Makes the job's calls, and returns the error if one fails. The last one's results go to the
 * handle from here, where running out of memory for them is this fiber's failure alone.
 */
static int l_make_calls(lua_State *L, int status)
{
    tw_fiber *fiber = tw_current;
    while (status == LUA_OK || status == LUA_YIELD) {
        if (fiber->calls > 0)
            drop_locals(fiber); /* each step starts with none, as a new fiber does */
        int leftovers = lua_gettop(L) - HANDLER;
        int count = fiber->job->next_call(L, fiber);
        if (count < 0)
            break;
        if (leftovers > 0) {
            lua_rotate(L, HANDLER + 1, count + 1);
            lua_pop(L, leftovers);
        }
        fiber->calls++;
        fiber->futile_reads = 0;
        tw_heap_spent = 0;
        status = lua_pcallk(L, count, LUA_MULTRET, HANDLER, 0, l_call_returned);
        luaL_checkstack(L, LUA_MINSTACK, "too many results");
    }
    if (status != LUA_OK && status != LUA_YIELD)
        return 1;
    tw_handle_settle(L, fiber, lua_gettop(L) - HANDLER, false);
    return 0;
}

static int l_call_returned(lua_State *L, int status, lua_KContext ctx)
{
    (void)ctx;
    if (!tw_current || tw_current->thread != L)
        return luaL_error(L, "a waiting fiber was resumed by hand");
    luaL_checkstack(L, LUA_MINSTACK, "too many results");
    return l_make_calls(L, status);
}

static int l_fiber_main(lua_State *L)
{
    lua_pushcfunction(L, l_note_traceback);
    return l_make_calls(L, LUA_OK);
}

static int l_stock_pool(lua_State *L)
{
    pool[pooled].thread = lua_newthread(L);
    pool[pooled].ref = luaL_ref(L, LUA_REGISTRYINDEX);
    pooled++;
    return 0;
}

/* False when out of memory. */
static bool take_thread(tw_fiber *fiber)
{
    if (pooled == 0 && !tw_try(l_stock_pool, NULL))
        return false;
    pooled--;
    fiber->inner = fiber->thread = pool[pooled].thread;
    fiber->thread_ref = pool[pooled].ref;
    lua_pushcfunction(fiber->thread, l_fiber_main);
    return true;
}

static void return_thread(const tw_fiber *fiber, bool reusable)
{
    if (!reusable || pooled == POOL_SIZE) {
        tw_unref(fiber->thread_ref);
        return;
    }
    lua_settop(fiber->thread, 0);
    pool[pooled].thread = fiber->thread;
    pool[pooled++].ref = fiber->thread_ref;
}

void tw_fiber_empty_pool(void)
{
    while (pooled > 0)
        tw_unref(pool[--pooled].ref);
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

/* `status` and `count` are from lua_resume. Whatever the thread has left on top is an error. */
static void end_fiber(tw_fiber *fiber, int status, int count)
{
    lua_State *L = tw_host;
    bool failed = status != LUA_OK || count > 0;
    tw_scope_close_all(fiber);
    if (failed)
        lua_xmove(fiber->thread, L, 1);
    return_thread(fiber, status == LUA_OK && !fiber->deep && fiber->spent < HEAVY_CALL);
    fiber->thread = fiber->inner = NULL;
    if (failed)
        l_report(L, fiber);
    tw_handle_settle(L, fiber, failed, failed);
    if (failed)
        lua_pop(L, 1);

    tw_wake_all(&fiber->awaiters);
    drop_locals(fiber);
    tw_unref(fiber->traceback_ref);
    tw_unlink(&fiber->alive);
    tw_fiber_count--;
    if (fiber->owner)
        tw_thin_list_remove(&fiber->owner->fibers, &fiber->owned);
    if (fiber->job->on_end)
        fiber->job->on_end(fiber, failed);
    if (fiber->deep)
        tw_heap_reclaim_stack(L);
    tw_block_give_back(fiber, sizeof *fiber);
}

static struct {
    lua_Hook call;
    int mask, count;
} displaced_hook;

static void l_raise_stray_yield(lua_State *L, lua_Debug *event)
{
    (void)event;
    lua_sethook(L, displaced_hook.call, displaced_hook.mask, displaced_hook.count);
    luaL_error(L, "coroutine.yield was called in a fiber (use tw.yield)");
}

/*
 * A bare coroutine.yield in a fiber is a mistake. The fiber is resumed with a hook that raises as
 * the yield returns, so that it unwinds as it would from any error.
 */
static int refuse_yield(lua_State *thread, int *count)
{
    if (lua_gethook(thread) != l_raise_stray_yield) {
        displaced_hook.call = lua_gethook(thread);
        displaced_hook.mask = lua_gethookmask(thread);
        displaced_hook.count = lua_gethookcount(thread);
        lua_sethook(thread, l_raise_stray_yield, LUA_MASKRET, 0);
    }
    lua_pop(thread, *count);
    return lua_resume(thread, tw_host, 0, count);
}

void tw_fiber_resume(tw_fiber *fiber)
{
    tw_unlink(&fiber->task.link);
    if (!fiber->thread && !take_thread(fiber)) {
        tw_requeue(&fiber->task);
        return;
    }
    tw_fiber_enter(fiber);
    tw_heap_spent = fiber->owner || tw_heap_used > tw_heap_most ? fiber->spent : 0;

    int count;
    int status = lua_resume(fiber->thread, tw_host, 0, &count);
    while (status == LUA_YIELD && !fiber->suspended)
        status = refuse_yield(fiber->thread, &count);
    tw_fiber_leave();
    fiber->spent = tw_heap_spent;
    if (status != LUA_YIELD)
        end_fiber(fiber, status, count);
}
