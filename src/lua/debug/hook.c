/*
 * tidewheel.core.hook: calls into Lua from the middle of a fiber, at chosen lines or at ticks of
 * processor time, and suspends the fiber there if it is told to. Nothing is hooked until then.
 *
 * A hook on lines slows every instruction. So a thread has one only while a function with a
 * breakpoint may be on its stack, or its fiber is being stepped. Otherwise only its calls are
 * hooked, to notice when it enters such a function.
 */
#include "lua/debug/hook.h"

#include "lua/fiber/object.h"
#include "lua/fiber/scheduler.h"
#include "lua/fiber/wait.h"
#include "platform/cpu_timer.h"

#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define ON_LINE "tw.hook.on_line"
#define PLACES "tw.hook.places"
#define ON_TICK "tw.hook.on_tick"

bool tw_hook_follows_lines;

/* A line of any file whose path ends in `name`, or else every line of one fiber. */
typedef struct place {
    lua_Integer line, fiber;
    tw_slice name;
} place;

static const place *places, *places_end;

static bool ticking;
static atomic_int fiber_ticks, loop_ticks; /* not yet handed to Lua; a tick is a millisecond */

static void l_hook(lua_State *L, lua_Debug *event);

void tw_hook_set(lua_State *thread, lua_Hook hook, int mask)
{
    if (lua_gethook(thread) != hook || lua_gethookmask(thread) != mask)
        lua_sethook(thread, hook, mask, 1);
}

static int64_t processor_time(void)
{
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec * 1000 * TW_MS + t.tv_nsec;
}

void tw_hook_interrupt(lua_State *thread, lua_Hook hook, int mask, int64_t *next)
{
    enum { SHARE = 4 }; /* setting hooks gets one part in this many of the processor */
    int64_t start = processor_time();
    if (start < *next)
        return;
    tw_hook_set(thread, hook, mask);
    *next = start + SHARE * (processor_time() - start);
}

static int with_lines(int mask)
{
    return mask | (tw_hook_follows_lines ? LUA_MASKLINE | LUA_MASKCALL : 0);
}

static void set_hook(lua_State *thread, int mask)
{
    tw_hook_set(thread, l_hook, with_lines(mask));
}

static bool is_free(lua_State *thread)
{
    return !lua_gethook(thread) || lua_gethook(thread) == l_hook;
}

void tw_hook_restore(lua_State *thread)
{
    set_hook(thread, 0);
}

void tw_hook_offer(lua_State *thread)
{
    if (is_free(thread))
        set_hook(thread, 0);
}

void tw_hook_call(lua_State *L, int arguments, int results)
{
    if (lua_pcall(L, arguments, results, 0) == LUA_OK)
        return;
    tw_hook_restore(L);
    lua_error(L);
}

static bool can_suspend(lua_State *L)
{
    return tw_current->inner == L && lua_isyieldable(L);
}

/* It takes effect as the hook returns. There is no continuation: the function just goes on. */
static void l_suspend(lua_State *L)
{
    tw_hook_has_yielded = tw_current->suspended = tw_current->descending = true;
    lua_yield(L, 0);
}

static bool is_stepped(const place *p)
{
    return tw_current && p->fiber == tw_current->id;
}

static bool l_needs_lines(lua_State *L, lua_Debug *frame)
{
    lua_getinfo(L, "S", frame);
    for (const place *p = places; p < places_end; p++) {
        bool spans = frame->linedefined <= p->line && p->line <= frame->lastlinedefined;
        if (is_stepped(p) ||
            (spans && frame->srclen >= p->name.len &&
             memcmp(frame->source + frame->srclen - p->name.len, p->name.data, p->name.len) == 0))
            return true;
    }
    return false;
}

/* A deep stack is taken to need them, since each level costs more to find than the last. */
static bool l_stack_needs_lines(lua_State *L)
{
    enum { MAX_LEVELS = 40 };
    lua_Debug frame;
    for (int level = 0; lua_getstack(L, level, &frame); level++)
        if (level == MAX_LEVELS || l_needs_lines(L, &frame))
            return true;
    return false;
}

static void l_on_call(lua_State *L, lua_Debug *event)
{
    enum { CALLS_BETWEEN_LOOKS = 64 };
    static unsigned calls;
    int mask = lua_gethookmask(L);
    if (!tw_hook_follows_lines)
        tw_hook_set(L, l_hook, mask & ~(LUA_MASKLINE | LUA_MASKCALL));
    else if (!(mask & LUA_MASKLINE) && l_needs_lines(L, event))
        tw_hook_set(L, l_hook, mask | LUA_MASKLINE);
    else if (mask & LUA_MASKLINE && ++calls % CALLS_BETWEEN_LOOKS == 0 && !l_stack_needs_lines(L))
        tw_hook_set(L, l_hook, mask & ~LUA_MASKLINE);
}

static void l_on_line(lua_State *L, int line)
{
    if (!tw_hook_follows_lines)
        tw_hook_restore(L);
    if (!tw_hook_follows_lines || !tw_current)
        return;
    const place *p = places;
    while (p < places_end && p->line != line && !is_stepped(p))
        p++;
    if (p == places_end)
        return;
    lua_getfield(L, LUA_REGISTRYINDEX, ON_LINE);
    lua_pushinteger(L, tw_current->id);
    lua_pushinteger(L, line);
    lua_pushboolean(L, can_suspend(L));
    lua_call(L, 3, 1);
    if (lua_toboolean(L, -1) && can_suspend(L)) {
        tw_current->stopped = true;
        l_suspend(L);
    }
}

static void l_on_tick(lua_State *L, bool is_return)
{
    static const char *const actions[] = {"none", "again", "give_way", NULL};
    enum { NONE, AGAIN, GIVE_WAY };
    if (!ticking || !tw_current) {
        tw_hook_restore(L);
        return;
    }
    lua_getfield(L, LUA_REGISTRYINDEX, ON_TICK);
    lua_pushinteger(L, tw_current->id);
    lua_pushinteger(L, atomic_exchange(&fiber_ticks, 0));
    lua_pushboolean(L, tw_fiber_over_budget(TW_LARGE_COST));
    lua_pushboolean(L, can_suspend(L));
    tw_hook_call(L, 4, 2);

    int action = luaL_checkoption(L, lua_gettop(L) - 1, "none", actions);
    set_hook(L, action == AGAIN || (action == GIVE_WAY && is_return) ? LUA_MASKCOUNT : 0);
    if (!lua_isnil(L, -1))
        lua_error(L);
    if (action == GIVE_WAY && !is_return && can_suspend(L)) {
        tw_requeue(&tw_current->task);
        l_suspend(L);
    }
}

static void l_hook(lua_State *L, lua_Debug *event)
{
    if (lua_status(L) == LUA_YIELD)
        return; /* a second event at the instruction that the first has suspended */
    if (event->event == LUA_HOOKLINE)
        l_on_line(L, event->currentline);
    else if (event->event == LUA_HOOKCALL || event->event == LUA_HOOKTAILCALL)
        l_on_call(L, event);
    else
        l_on_tick(L, event->event == LUA_HOOKRET);
}

static lua_Integer l_integer_field(lua_State *L, const char *name)
{
    lua_getfield(L, -1, name);
    lua_Integer value = lua_tointeger(L, -1);
    lua_pop(L, 1);
    return value;
}

/* Pushes a userdata with the places in the list at `arg`. Its user value keeps their names. */
static const place *l_push_places(lua_State *L, int arg, size_t count)
{
    place *all = lua_newuserdatauv(L, count * sizeof *all, 1);
    lua_newtable(L);
    for (size_t i = 0; i < count; i++) {
        luaL_argcheck(L, lua_rawgeti(L, arg, (lua_Integer)i + 1) == LUA_TTABLE, arg, "not a place");
        all[i].line = l_integer_field(L, "line");
        all[i].fiber = l_integer_field(L, "fiber");
        lua_getfield(L, -1, "name");
        all[i].name.data = luaL_optlstring(L, -1, "", &all[i].name.len);
        lua_rawseti(L, -3, (lua_Integer)i + 1);
        lua_pop(L, 1);
    }
    lua_setiuservalue(L, -2, 1);
    return all;
}

/*
 * hook.follow([on_line, places]): calls on_line(fiber_id, line, can_stop) before each line that may
 * be one of `places`: { line, name } or { fiber }. True stops the fiber. Without arguments it ends
 * that, and each thread drops the hook at its next line or call.
 */
static int l_follow(lua_State *L)
{
    bool follows = !lua_isnoneornil(L, 1), begins = follows && !tw_hook_follows_lines;
    if (follows) {
        luaL_checktype(L, 1, LUA_TFUNCTION);
        luaL_checktype(L, 2, LUA_TTABLE);
    }
    lua_settop(L, 2);
    size_t count = follows ? lua_rawlen(L, 2) : 0;
    const place *all = l_push_places(L, 2, count);
    lua_setfield(L, LUA_REGISTRYINDEX, PLACES);
    places = all, places_end = all + count;
    lua_settop(L, 1);
    lua_setfield(L, LUA_REGISTRYINDEX, ON_LINE);
    tw_hook_follows_lines = follows;
    tw_hook_offer(tw_host);
    if (!follows)
        return 0;
    if (begins)
        tw_fiber_empty_pool();
    tw_list_each (link, &tw_fibers) {
        const tw_fiber *fiber = TW_CONTAINER(link, tw_fiber, alive);
        if (fiber->thread)
            tw_hook_offer(fiber->thread);
        if (fiber->thread && fiber->inner)
            tw_hook_offer(fiber->inner);
    }
    return 0;
}

/* hook.resume(fiber): lets a stopped fiber go on */
static int l_resume(lua_State *L)
{
    tw_fiber *fiber = tw_fiber_check(L, 1);
    if (fiber && fiber->stopped) {
        fiber->stopped = false;
        tw_requeue(&fiber->task);
    }
    return 0;
}

/* The hook on returns finds a C function that took the time while it is still on the stack. */
static void on_cpu_tick(int ticks)
{
    static int64_t next;
    const tw_fiber *fiber = tw_current;
    atomic_fetch_add(fiber ? &fiber_ticks : &loop_ticks, ticks);
    if (fiber && is_free(fiber->inner))
        tw_hook_interrupt(fiber->inner, l_hook, with_lines(LUA_MASKCOUNT | LUA_MASKRET), &next);
}

/*
 * hook.tick([on_tick]) -> true | nil, message, code
 * Calls on_tick(fiber_id, ms, had_its_turn, can_give_way) in the fiber that has the processor. Its
 * first result is nil, "again" (at the next instruction) or "give_way"; a second is raised there.
 */
static int l_tick(lua_State *L)
{
    bool wanted = !lua_isnoneornil(L, 1);
    if (wanted)
        luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_settop(L, 1);
    lua_setfield(L, LUA_REGISTRYINDEX, ON_TICK);
    static tw_cpu_listener listener = {.period = TW_MS, .on_tick = on_cpu_tick};
    if (!wanted) {
        tw_cpu_timer_remove(&listener);
    } else if (!ticking) {
        fiber_ticks = loop_ticks = 0;
        int rc = tw_cpu_timer_add(&listener);
        if (rc < 0)
            return tw_push_errno(L, "cannot start a timer", rc);
    }
    ticking = wanted;
    lua_pushboolean(L, 1);
    return 1;
}

/* hook.loop_ms() -> the ticks that fell between fibers, since the timer started */
static int l_loop_ms(lua_State *L)
{
    lua_pushinteger(L, loop_ticks);
    return 1;
}

/* hook.has_input(fd) -> boolean. For a fiber that cannot give way to the loop. */
static int l_has_input(lua_State *L)
{
    struct pollfd query = {.fd = tw_check_descriptor(L, 1), .events = POLLIN};
    lua_pushboolean(L, poll(&query, 1, 0) > 0);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_hook(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"follow", l_follow},   {"resume", l_resume},       {"tick", l_tick},
        {"loop_ms", l_loop_ms}, {"has_input", l_has_input}, {NULL, NULL},
    };
    tw_require_loop(L);
    luaL_newlib(L, functions);
    return 1;
}
