/*
 * tidewheel.core.coroutine: replacements in the coroutine library that let a coroutine wait.
 *
 * A wait yields to whoever resumed the coroutine. These functions yield in turn, and so on up to
 * the scheduler; when the fiber is woken they resume their way down again. Meanwhile each of the
 * threads counts as "normal": active, and not to be resumed or closed.
 */
#include "lua/daemon/watchdog.h"
#include "lua/debug/hook.h"
#include "lua/fiber/scope.h"
#include "lua/fiber/wait.h"

enum { CO = 1 }; /* where the stack of a resuming function has the coroutine */

typedef enum state { RUNNING, SUSPENDED, NORMAL, DEAD } state;
static const char *const STATE_NAMES[] = {"running", "suspended", "normal", "dead"};

static state state_of(lua_State *L, lua_State *co)
{
    lua_Debug frame;
    if (L == co)
        return RUNNING;
    if (lua_status(co) == LUA_YIELD)
        return tw_thread_waits(co) ? NORMAL : SUSPENDED;
    if (lua_status(co) != LUA_OK)
        return DEAD;
    if (lua_getstack(co, 0, &frame))
        return NORMAL;
    return lua_gettop(co) > 0 ? SUSPENDED : DEAD;
}

static lua_State *l_check_thread(lua_State *L, int arg)
{
    lua_State *co = lua_tothread(L, arg);
    luaL_argexpected(L, co, arg, "thread");
    return co;
}

static int close_thread(lua_State *co, lua_State *from)
{
#if LUA_VERSION_RELEASE_NUM >= 50406
    return lua_closethread(co, from);
#elif LUA_VERSION_RELEASE_NUM == 50405
    return lua_resetthread(co, from);
#else
    (void)from;
    return lua_resetthread(co);
#endif
}

/* The error is on top of the stack. `resume` returns it and a wrapped coroutine raises it. */
static int l_fail(lua_State *L, bool wrapped)
{
    if (!wrapped) {
        lua_pushboolean(L, 0);
        lua_insert(L, -2);
        return 2;
    }
    if (lua_type(L, -1) == LUA_TSTRING) {
        luaL_where(L, 1);
        lua_insert(L, -2);
        lua_concat(L, 2);
    }
    return lua_error(L);
}

static int l_refuse(lua_State *L, bool wrapped, const char *message)
{
    lua_pushstring(L, message);
    return l_fail(L, wrapped);
}

/* A coroutine that fails keeps its stack for a traceback. One that is cancelled must clean up. */
static int l_died(lua_State *L, lua_State *co, bool wrapped)
{
    tw_watchdog_follow(L, co);
    lua_xmove(co, L, 1);
    if (!wrapped && tw_is_cancellation(L, -1)) {
        close_thread(co, L);
        lua_xmove(co, L, 1);
    }
    return l_fail(L, wrapped);
}

static int l_relayed(lua_State *L, int status, lua_KContext wrapped);

/* Resumes the coroutine, which has `count` arguments. `fiber` is NULL if it cannot wait. */
static int l_run(lua_State *L, tw_fiber *fiber, int count, bool wrapped)
{
    lua_State *co = lua_tothread(L, CO);
    if (tw_hook_follows_lines)
        tw_hook_offer(co);
    int status = lua_resume(co, L, count, &count);
    if (fiber && fiber->suspended) {
        tw_thread_mark(L);
        return lua_yieldk(L, 0, wrapped, l_relayed);
    }
    if (fiber)
        fiber->inner = L;
    if (tw_current && tw_current->scope)
        tw_scope_set_aside(L, CO);
    if (status != LUA_OK && status != LUA_YIELD)
        return l_died(L, co, wrapped);
    if (!lua_checkstack(L, count + 1)) {
        lua_pop(co, count);
        return l_refuse(L, wrapped, "too many results to resume");
    }
    lua_pushboolean(L, 1);
    lua_xmove(co, L, count);
    return wrapped ? count : count + 1;
}

static int l_relayed(lua_State *L, int status, lua_KContext wrapped)
{
    (void)status;
    tw_fiber *fiber = tw_thread_unmark(L);
    return l_run(L, fiber, 0, wrapped);
}

static int l_start(lua_State *L, bool wrapped)
{
    lua_State *co = l_check_thread(L, CO);
    int count = lua_gettop(L) - CO;
    state now = state_of(L, co);
    if (now != SUSPENDED)
        return l_refuse(L, wrapped,
                        now == DEAD ? "cannot resume dead coroutine"
                                    : "cannot resume non-suspended coroutine");
    if (!lua_checkstack(co, count))
        return l_refuse(L, wrapped, "too many arguments to resume");
    tw_scope_take_up(L, CO);
    lua_xmove(L, co, count);
    tw_fiber *fiber = tw_current;
    if (!fiber || fiber->inner != L || !lua_isyieldable(L))
        return l_run(L, NULL, count, wrapped);
    fiber->inner = co;
    return l_run(L, fiber, count, wrapped);
}

static int l_resume(lua_State *L)
{
    return l_start(L, false);
}

static int l_call_wrapped(lua_State *L)
{
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, CO);
    return l_start(L, true);
}

static int l_body_ended(lua_State *L, int status, lua_KContext ctx)
{
    (void)ctx;
    return status == LUA_OK || status == LUA_YIELD ? lua_gettop(L) : lua_error(L);
}

/* A `<close>` can wait while pcall unwinds, but not while a thread is being closed. */
static int l_call_body(lua_State *L)
{
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    return l_body_ended(L, lua_pcallk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, 0, l_body_ended), 0);
}

static int l_wrap(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_State *co = lua_newthread(L);
    lua_pushvalue(L, 1);
    lua_pushcclosure(L, l_call_body, 1);
    lua_xmove(L, co, 1);
    lua_pushcclosure(L, l_call_wrapped, 1);
    return 1;
}

static int l_status(lua_State *L)
{
    lua_pushstring(L, STATE_NAMES[state_of(L, l_check_thread(L, CO))]);
    return 1;
}

/*
 * Before 5.4.5, Lua does not limit the C stack used by coroutines that close one another, so this
 * function limits the depth.
 */
static int l_close(lua_State *L)
{
    enum { MAX_CLOSING = 200 };
    static int closing;
    lua_State *co = l_check_thread(L, CO);
    state now = state_of(L, co);
    if (now == RUNNING || now == NORMAL)
        return luaL_error(L, "cannot close a %s coroutine", STATE_NAMES[now]);
    if (closing == MAX_CLOSING)
        return luaL_error(L, "C stack overflow");
    closing++;
    int status = close_thread(co, L);
    closing--;
    if (status == LUA_OK) {
        lua_pushboolean(L, 1);
        return 1;
    }
    lua_xmove(co, L, 1);
    return l_fail(L, false);
}

/* A fiber's own coroutine counts as the main thread, because it has no resumer to yield to. */
static bool is_fiber(const lua_State *thread)
{
    return tw_current && tw_current->thread == thread;
}

static int l_running(lua_State *L)
{
    lua_pushboolean(L, lua_pushthread(L) || is_fiber(L));
    return 2;
}

static int l_isyieldable(lua_State *L)
{
    lua_State *co = lua_isnone(L, CO) ? L : l_check_thread(L, CO);
    lua_pushboolean(L, lua_isyieldable(co) && !is_fiber(co));
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_coroutine(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"resume", l_resume}, {"wrap", l_wrap},       {"status", l_status},
        {"close", l_close},   {"running", l_running}, {"isyieldable", l_isyieldable},
        {NULL, NULL},
    };
    tw_host_claim(L);
    luaL_newlib(L, functions);
    return 1;
}
