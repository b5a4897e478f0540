/*
 * tidewheel.core.driver: the poller that stands for an attached loop. It notes what the watches
 * want, and tidewheel/driver/attachment.lua passes that on to the driver between passes.
 *
 * Drivers are level-triggered. A direction stays with the driver after its event, since it is
 * nearly always wanted again at once, and is taken back only when it fires unwanted.
 */
#include "lua/runtime/host.h"
#include "reactor/reactor.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>

enum { DIRECTIONS = TW_READ | TW_WRITE };
enum { CHANGED = 16 }; /* in `polled`, beside the directions that the driver has */
enum { SWEEP_MS = 50 };

static const tw_poller *native;
static int *changes;
static size_t change_count, change_capacity;
static size_t armed; /* how many watches the driver is watching */
static tw_time timer_before_wait;

static void note_change(tw_watch *watch)
{
    if (watch->polled & CHANGED)
        return;
    if (change_count == change_capacity) {
        size_t capacity = 2 * change_capacity + 64;
        int *grown = realloc(changes, capacity * sizeof *changes);
        if (!grown) {
            tw_watch_report(watch, DIRECTIONS | TW_FAILED);
            return;
        }
        changes = grown;
        change_capacity = capacity;
    }
    changes[change_count++] = watch->fd;
    watch->polled |= CHANGED;
}

static void set_directions(tw_watch *watch, unsigned directions)
{
    armed -= (watch->polled & DIRECTIONS) != 0;
    armed += directions != 0;
    watch->polled = directions;
}

static void want(tw_watch *watch)
{
    if (watch->wanted & ~watch->polled)
        note_change(watch);
}

static void forget(tw_watch *watch)
{
    bool known = watch->polled & DIRECTIONS;
    set_directions(watch, 0);
    if (!known || !lua_checkstack(tw_host, LUA_MINSTACK))
        return;
    tw_push_hook(tw_host, "driver_forget");
    lua_pushinteger(tw_host, watch->fd);
    tw_call_hook(tw_host, 1);
}

/*
 * A driver cannot watch for a reset alone. So sockets that want neither reading nor writing are
 * polled here from time to time.
 */
static int sweep_unwanted(int ms, lua_Integer now)
{
    static lua_Integer next_sweep;
    if (now >= next_sweep) {
        next_sweep = now + SWEEP_MS;
        tw_poll_unwanted();
    }
    return ms < 0 || ms > next_sweep - now ? (int)(next_sweep - now) : ms;
}

static void wait_for_events(int ms)
{
    lua_Integer now = tw_real_now() / TW_MS;          /* other loops know nothing of virtual time */
    if (armed < tw_watch_count() || change_count > 0) /* a change may be about to disarm one */
        ms = sweep_unwanted(ms, now);
    timer_before_wait = tw_timer_next();
    tw_push_hook(tw_host, "driver_wait");
    lua_pushinteger(tw_host, ms);
    lua_pushinteger(tw_host, now);
    tw_call_hook(tw_host, 2);
}

static bool has_own_work(void)
{
    tw_push_hook(tw_host, "driver_has_work");
    bool answer = lua_pcall(tw_host, 0, 1, 0) == LUA_OK && lua_toboolean(tw_host, -1);
    lua_pop(tw_host, 1);
    return answer;
}

static tw_poller forwarder = {.name = "driver",
                              .want = want,
                              .forget = forget,
                              .wait = wait_for_events,
                              .has_own_work = has_own_work};

/* binding.engage([ceiling]) -> true | nil, a descriptor being watched that is too high */
static int l_engage(lua_State *L)
{
    lua_Integer ceiling = luaL_optinteger(L, 1, INT_MAX);
    luaL_argcheck(L, ceiling > 0, 1, "a ceiling must be positive");
    for (lua_Integer fd = ceiling; fd < tw_watch_fd_limit(); fd++) {
        if (tw_watch_on((int)fd)) {
            luaL_pushfail(L);
            lua_pushinteger(L, fd);
            return 2;
        }
    }
    if (tw_poller_in_use() != &forwarder)
        native = tw_poller_in_use();
    forwarder.ceiling = ceiling < INT_MAX ? (int)ceiling : 0;
    tw_poller_use(&forwarder);
    lua_pushboolean(L, 1);
    return 1;
}

/* binding.disengage(): gives the watches back to the built-in poller */
static int l_disengage(lua_State *L)
{
    (void)L;
    if (tw_poller_in_use() == &forwarder)
        tw_poller_use(native);
    change_count = 0;
    return 0;
}

/* binding.next_change() -> descriptor, directions that the driver is to have | nothing */
static int l_next_change(lua_State *L)
{
    while (change_count > 0) {
        tw_watch *watch = tw_watch_on(changes[--change_count]);
        if (!watch || !(watch->polled & CHANGED))
            continue;
        set_directions(watch, watch->wanted);
        lua_pushinteger(L, watch->fd);
        lua_pushinteger(L, watch->wanted);
        return 2;
    }
    return 0;
}

static tw_watch *l_forwarded_watch(lua_State *L)
{
    lua_Integer fd = luaL_checkinteger(L, 1);
    return tw_poller_in_use() == &forwarder && fd >= 0 && fd <= INT_MAX ? tw_watch_on((int)fd)
                                                                        : NULL;
}

/* binding.report(fd, direction): only queues */
static int l_report(lua_State *L)
{
    tw_watch *watch = l_forwarded_watch(L);
    unsigned direction = luaL_checkinteger(L, 2) & DIRECTIONS;
    if (watch && watch->wanted & direction)
        tw_watch_report(watch, direction);
    else if (watch)
        note_change(watch);
    return 0;
}

/* binding.refuse(fd) -> false if the watch was refused before, and so cannot do without */
static int l_refuse(lua_State *L)
{
    tw_watch *watch = l_forwarded_watch(L);
    lua_pushboolean(L, !watch || !(watch->ready & TW_REFUSED));
    if (watch) {
        set_directions(watch, 0);
        tw_watch_report(watch, DIRECTIONS | TW_FAILED | TW_REFUSED);
    }
    return 1;
}

/* binding.has_news() -> true if the wait that is under way should end */
static int l_has_news(lua_State *L)
{
    bool forwarding = tw_poller_in_use() == &forwarder;
    lua_pushboolean(L, forwarding && (tw_reactor_busy() || change_count > 0 ||
                                      tw_timer_next() < timer_before_wait));
    return 1;
}

/* binding.is_part_of(fd, value) -> true if the watch on `fd` belongs to that object of ours */
static int l_is_part_of(lua_State *L)
{
    uintptr_t watch = (uintptr_t)l_forwarded_watch(L), start = (uintptr_t)lua_touserdata(L, 2);
    lua_pushboolean(L, start && watch >= start && watch - start < lua_rawlen(L, 2));
    return 1;
}

/* binding.is_open(fd) -> boolean */
static int l_is_open(lua_State *L)
{
    lua_Integer fd = luaL_checkinteger(L, 1);
    lua_pushboolean(L, fd >= 0 && fd <= INT_MAX && fcntl((int)fd, F_GETFD) >= 0);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_driver(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"engage", l_engage},         {"disengage", l_disengage}, {"next_change", l_next_change},
        {"report", l_report},         {"refuse", l_refuse},       {"has_news", l_has_news},
        {"is_part_of", l_is_part_of}, {"is_open", l_is_open},     {NULL, NULL},
    };
    tw_host_claim(L);
    luaL_newlib(L, functions);
    return 1;
}
