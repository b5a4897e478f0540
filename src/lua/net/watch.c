/*
 * tidewheel.core.watch: the stepped object behind everything that is not a stream: raw descriptors,
 * datagram sockets, signals and children. It need not have a descriptor at all.
 */
#include "lua/net/watch.h"

#include "lua/fiber/scope.h"
#include "lua/fiber/wait.h"
#include "lua/net/life.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

typedef struct watched {
    tw_object object;
    tw_watch watch;
    tw_scope tether;
    int step_ref;       /* LUA_REFNIL if it is never stepped */
    uint8_t directions; /* in which readiness steps it */
    uint8_t armed;      /* the same, or 0 once a one-shot has fired */
    enum { LEVEL, EDGE, ONESHOT } mode;
    bool owns_fd, closed;
} watched;

TW_CHECK_LAYOUT(watched, watch);

/* Indexed by TW_READ and TW_WRITE. */
static const char *const DIRECTIONS[] = {"", "r", "w", "rw", NULL};

static watched *watched_of(const tw_fiber *fiber)
{
    return TW_CONTAINER(fiber->owner, watched, object);
}

static bool is_closed(const tw_object *object)
{
    return ((const watched *)object)->closed;
}

static void shut(tw_object *object)
{
    watched *w = (watched *)object;
    int fd = w->watch.fd;
    w->closed = true;
    tw_untether(&w->tether);
    tw_watch_stop(&w->watch);
    if (w->owns_fd && fd >= 0)
        close(fd);
}

static const tw_life life = {"its owner was closed", is_closed, shut, tw_life_close};

static bool step_due(const watched *w)
{
    return w->step_ref != LUA_REFNIL && !w->closed && !w->object.stepping &&
           (!w->object.started || w->object.requeued ||
            (w->watch.ready & w->armed && !tw_object_has_reader(&w->object)));
}

/* Watches for the next step. An edge that came during this one is kept; a level is polled anew. */
static void carry_on(watched *w)
{
    unsigned directions = w->mode == EDGE ? w->armed & ~w->watch.ready : w->armed;
    if (w->watch.fd >= 0 && directions)
        tw_watch_want(&w->watch, directions);
    if (w->closed || step_due(w))
        tw_requeue(&w->watch.task);
}

static int l_next_step(lua_State *L, tw_fiber *fiber)
{
    if (fiber->calls > 0)
        return -1;
    watched *w = watched_of(fiber);
    if (!w->object.started) {
        w->object.started = true;
        tw_object_push(L, &w->object);
        tw_object_push_member(L, &w->object, "init");
        lua_insert(L, -2);
        return 1;
    }
    unsigned events = w->watch.ready & w->armed;
    w->watch.ready &= ~events;
    if (events && w->mode == ONESHOT)
        w->armed = 0;
    lua_rawgeti(L, LUA_REGISTRYINDEX, w->step_ref);
    tw_object_push(L, &w->object);
    lua_pushstring(L, DIRECTIONS[events]);
    lua_pushboolean(L, w->object.requeued);
    w->object.requeued = false;
    return 3;
}

static void step_ended(tw_fiber *fiber, bool failed)
{
    watched *w = watched_of(fiber);
    w->object.stepping = false;
    if (failed)
        tw_life_close(&w->object);
    carry_on(w);
}

static const tw_job step_job = {l_next_step, step_ended};

static void release(watched *w)
{
    tw_unref(w->step_ref);
    tw_life_release(&w->object);
}

static void watched_step(tw_task *task)
{
    watched *w = TW_CONTAINER(task, watched, watch.task);
    if (w->tether.cut)
        tw_life_close(&w->object);
    if (w->object.waiters.first)
        tw_life_run_waiters(&w->object);
    if (step_due(w) && !tw_life_step(&w->object, &step_job))
        tw_requeue(task);
    if (w->closed && tw_life_end(&w->object))
        release(w);
}

/* Each class has one metatable, kept in a weak table that is the function's upvalue. */
static void l_push_metatable(lua_State *L, int class)
{
    lua_pushvalue(L, class);
    if (lua_rawget(L, lua_upvalueindex(1)) != LUA_TNIL)
        return;
    lua_getfield(L, class, "__name");
    lua_pushvalue(L, class);
    tw_object_metatable(L, luaL_optstring(L, -2, "tw.Watch"), (const luaL_Reg[]){{NULL, NULL}});
    lua_pushvalue(L, class);
    lua_pushvalue(L, -2);
    lua_rawset(L, lua_upvalueindex(1));
}

/* watch.new(class, [step], [fd], directions, mode, owns_fd) -> object | nil, message, code */
static int l_new(lua_State *L)
{
    static const char *const modes[] = {"level", "edge", "oneshot", NULL};
    luaL_checktype(L, 1, LUA_TTABLE);
    int fd = lua_isnoneornil(L, 3) ? -1 : tw_check_descriptor(L, 3);
    uint8_t directions = (uint8_t)luaL_checkoption(L, 4, "", DIRECTIONS);
    int mode = luaL_checkoption(L, 5, "level", modes);
    lua_settop(L, 6);
    if (fd >= 0 && fcntl(fd, F_GETFD) < 0)
        return tw_push_failure(L, "cannot watch", "the descriptor is closed", "closed");

    bool has_init = lua_getfield(L, 1, "init") != LUA_TNIL;
    l_push_metatable(L, 1);
    watched *w = tw_object_new(L, sizeof *w, TW_WATCHED, -1);
    lua_pushvalue(L, 2);
    w->step_ref = luaL_ref(L, LUA_REGISTRYINDEX);
    w->watch = (tw_watch){.task.event_step = watched_step, .fd = -1};
    w->directions = w->armed = w->step_ref == LUA_REFNIL ? 0 : directions;
    w->object.started = !has_init;
    w->mode = mode;
    w->owns_fd = lua_toboolean(L, 6);
    int rc = fd < 0 ? 0 : tw_watch_start(&w->watch, fd, mode == EDGE ? TW_EDGE : TW_ONESHOT);
    if (rc == 0) {
        carry_on(w);
        return 1;
    }
    w->closed = true;
    release(w);
    if (rc == -EEXIST)
        return tw_push_failure(L, "cannot watch", "the descriptor is watched already", "in_use");
    if (w->owns_fd)
        close(fd);
    return tw_push_errno(L, "cannot watch", rc);
}

static watched *l_check(lua_State *L)
{
    return tw_object_check(L, 1, TW_WATCHED);
}

int tw_watched_fd(lua_State *L, int arg)
{
    return ((watched *)tw_object_check(L, arg, TW_WATCHED))->watch.fd;
}

static int l_await_step(lua_State *L, int status, lua_KContext direction)
{
    watched *w = lua_touserdata(L, 1);
    if (w->closed)
        return tw_push_not_ready(L, "closed");
    if (direction && w->watch.ready & direction) {
        lua_pushinteger(L, 1);
        return 1;
    }
    if (status == LUA_YIELD && tw_current->woke == TW_TIMED_OUT)
        return tw_push_not_ready(L, "timeout");
    if (status == LUA_YIELD && !direction)
        return tw_push_not_ready(L, "woken");
    tw_current->reading = direction == TW_READ;
    return tw_wait(L, &w->object.waiters, lua_tointeger(L, -1), l_await_step, direction);
}

/* An edge-triggered poller says nothing of a descriptor that was ready already. */
static bool is_ready_now(const watched *w, unsigned direction)
{
    struct pollfd entry = {.fd = w->watch.fd, .events = direction == TW_READ ? POLLIN : POLLOUT};
    return poll(&entry, 1, 0) > 0;
}

/*
 * watch.await(object, name, direction, [ms], [would_block]) -> 1 | -1, reason. May wait.
 * Without a direction it waits for watch.wake. `would_block` saves a look at the descriptor.
 */
static int l_await(lua_State *L)
{
    watched *w = l_check(L);
    const char *name = luaL_checkstring(L, 2);
    unsigned direction = (unsigned)luaL_checkoption(L, 3, "", DIRECTIONS);
    tw_time deadline = tw_after(tw_opt_duration(L, 4));
    tw_check_can_wait(L, name);
    if (direction == TW_READ)
        tw_object_check_no_reader(L, &w->object, name);
    if (direction && !w->closed) {
        if (w->watch.fd < 0)
            return tw_push_not_ready(L, "unwatchable");
        if (!lua_toboolean(L, 5) && is_ready_now(w, direction))
            w->watch.ready |= direction;
        else
            tw_watch_want(&w->watch, direction);
    }
    lua_pushinteger(L, deadline);
    return l_await_step(L, LUA_OK, direction);
}

/* watch.wake(object): wakes the fibers that await it */
static int l_wake(lua_State *L)
{
    tw_wake_all(&l_check(L)->object.waiters);
    return 0;
}

/* watch.hold_loop(object): tw.run goes on while it is open */
static int l_hold_loop(lua_State *L)
{
    tw_object_hold_loop(&l_check(L)->object);
    return 0;
}

/* watch.tether(object, on): whether it closes when the calling fiber's scopes are cancelled */
static int l_tether(lua_State *L)
{
    watched *w = l_check(L);
    tw_untether(&w->tether);
    if (lua_toboolean(L, 2) && tw_current && !w->closed)
        tw_tether(&w->tether, &w->watch.task);
    return 0;
}

/* watch.rearm(object, [directions]) */
static int l_rearm(lua_State *L)
{
    watched *w = l_check(L);
    w->directions = (uint8_t)luaL_checkoption(L, 2, DIRECTIONS[w->directions], DIRECTIONS);
    if (w->closed || w->step_ref == LUA_REFNIL)
        return 0;
    w->armed = w->directions;
    if (!w->object.stepping)
        carry_on(w);
    return 0;
}

/* object:abort(): as close, and cancels the step too */
static int l_abort(lua_State *L)
{
    watched *w = l_check(L);
    tw_life_close(&w->object);
    tw_life_cancel(&w->object, life.cancel_reason);
    return 0;
}

/* watch.is_open(value) -> true if it is such an object, and open */
static int l_is_open(lua_State *L)
{
    const watched *w = tw_object_test(L, 1, TW_WATCHED);
    lua_pushboolean(L, w && !w->closed);
    return 1;
}

/* watch.fileno(object) -> descriptor | nil if it is closed or has none */
static int l_fileno(lua_State *L)
{
    int fd = tw_watched_fd(L, 1);
    if (fd < 0)
        luaL_pushfail(L);
    else
        lua_pushinteger(L, fd);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_watch(lua_State *L)
{
    static const luaL_Reg methods[] = {{"abort", l_abort}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"new", l_new},         {"await", l_await},
        {"wake", l_wake},       {"hold_loop", l_hold_loop},
        {"rearm", l_rearm},     {"fileno", l_fileno},
        {"is_open", l_is_open}, {"tether", l_tether},
        {NULL, NULL},
    };
    tw_require_loop(L);
    luaL_newlibtable(L, functions);
    lua_newtable(L);
    lua_createtable(L, 0, 1);
    lua_pushliteral(L, "k");
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
    luaL_setfuncs(L, functions, 1);
    luaL_newlib(L, methods);
    tw_life_define(L, TW_WATCHED, &life);
    lua_setfield(L, -2, "methods");
    return 1;
}
