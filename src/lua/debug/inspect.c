/* Reading the state of live fibers and descriptors. Nearly all of it is found on demand. */
#include "lua/debug/inspect.h"

#include "lua/fiber/object.h"
#include "lua/fiber/wait.h"
#include "platform/descriptor.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum { MAX_DEPTH = 200 }; /* of a stack that is read; each level costs more than the last */

/*
 * core.fibers([from, after, count]) -> a list of the live fibers, oldest first
 * It has at most `count`, with ids above `after`. The search begins at the fiber `from`.
 */
static int l_fibers(lua_State *L)
{
    tw_fiber *from = lua_isnoneornil(L, 1) ? NULL : tw_fiber_check(L, 1);
    lua_Integer after = luaL_optinteger(L, 2, 0), most = luaL_optinteger(L, 3, LUA_MAXINTEGER);
    lua_Integer count = 0;
    lua_newtable(L);
    for (tw_link *link = from ? &from->alive : tw_fibers.next; link != &tw_fibers && count < most;
         link = link->next) {
        tw_fiber *fiber = TW_CONTAINER(link, tw_fiber, alive);
        if (fiber->id <= after)
            continue;
        tw_fiber_push(L, fiber);
        lua_rawseti(L, -2, ++count);
    }
    return 1;
}

/* A fiber's threads, the outermost first. One that relays a wait has the next at index 1. */
static lua_State *next_thread(const tw_fiber *fiber, lua_State *last)
{
    if (last && last == fiber->inner)
        return NULL;
    if (fiber == tw_current)
        return last ? fiber->inner : fiber->thread;
    lua_State *thread = last ? lua_tothread(last, 1) : fiber->thread;
    return thread && tw_thread_waits(thread) ? thread : NULL;
}

static void l_append_thread(lua_State *L, lua_State *thread)
{
    if (!lua_checkstack(thread, 1))
        luaL_error(L, "not enough memory");
    lua_pushthread(thread);
    lua_xmove(thread, L, 1);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
}

static const char *state_of(const tw_fiber *fiber)
{
    if (fiber == tw_current)
        return "running";
    return fiber->stopped ? "stopped" : fiber->parked ? "waiting" : "ready";
}

/* core.inspect(fiber) -> { state, wait, parent, owner, threads } | nil if it has ended */
static int l_inspect(lua_State *L)
{
    const tw_fiber *fiber = tw_fiber_check(L, 1);
    if (!fiber)
        return 0;
    lua_createtable(L, 0, 8);
    lua_pushstring(L, state_of(fiber));
    lua_setfield(L, -2, "state");
    lua_pushstring(L, fiber->parked ? fiber->wait_name : NULL);
    lua_setfield(L, -2, "wait");
    if (fiber->parent_id) {
        lua_pushinteger(L, fiber->parent_id);
        lua_setfield(L, -2, "parent");
    }
    if (fiber->owner) {
        tw_object_push(L, fiber->owner);
        lua_setfield(L, -2, "owner");
    }
    lua_newtable(L);
    for (lua_State *thread = NULL; (thread = next_thread(fiber, thread));)
        l_append_thread(L, thread);
    lua_setfield(L, -2, "threads");
    return 1;
}

static bool is_users(const lua_Debug *frame, const char *ours)
{
    return frame->what[0] != 'C' && strncmp(frame->source, ours, strlen(ours)) != 0;
}

/* Finds the two ends of the Lua stack, of the user's frames alone unless `ours` is NULL. */
static bool find_ends(const tw_fiber *fiber, const char *ours, lua_Debug *inner, lua_Debug *outer)
{
    bool found = false;
    for (lua_State *thread = NULL; (thread = next_thread(fiber, thread));) {
        bool is_outermost = !found, is_first = true;
        lua_Debug frame;
        for (int level = 0; level <= MAX_DEPTH && lua_getstack(thread, level, &frame); level++) {
            lua_getinfo(thread, "Sl", &frame);
            if (frame.currentline <= 0 || (ours && !is_users(&frame, ours)))
                continue;
            if (is_first)
                *inner = frame;
            if (is_outermost)
                *outer = frame;
            found = true, is_first = false;
        }
    }
    return found;
}

/* A wrapper of ours, such as a nursery's, has the user's function among its first arguments. */
static bool l_find_spawned(lua_State *L, const char *ours, lua_Debug *start)
{
    tw_handle_push_call(L, 1);
    int call = lua_gettop(L);
    bool found = false;
    for (int i = 1; i <= 3 && !found; i++) {
        lua_Debug function;
        found = lua_rawgeti(L, call, i) == LUA_TFUNCTION && lua_getinfo(L, ">S", &function) &&
                is_users(&function, ours);
        if (found)
            *start = function;
    }
    lua_settop(L, call - 1);
    return found;
}

/*
 * core.locate(fiber, ours) -> file, line, started, wait or state, parent, owner | nil once ended
 * Sources that begin with `ours` count only where there are no others. It makes little garbage.
 */
static int l_locate(lua_State *L)
{
    const tw_fiber *fiber = tw_fiber_check(L, 1);
    const char *ours = luaL_checkstring(L, 2);
    if (!fiber)
        return 0;
    lua_settop(L, 2);
    lua_Debug inner, start;
    bool runs = find_ends(fiber, ours, &inner, &start) || find_ends(fiber, NULL, &inner, &start);
    bool started = l_find_spawned(L, ours, &start) || runs;
    enum { FILE_NAME = 3, LINE, STARTED, WAIT, PARENT, OWNER };
    lua_settop(L, OWNER);
    if (runs) {
        lua_pushstring(L, inner.short_src);
        lua_replace(L, FILE_NAME);
        lua_pushinteger(L, inner.currentline);
        lua_replace(L, LINE);
    }
    if (started) {
        lua_pushfstring(L, "%s:%d", start.short_src, start.linedefined);
        lua_replace(L, STARTED);
    }
    lua_pushstring(L, fiber->parked && fiber->wait_name ? fiber->wait_name : state_of(fiber));
    lua_replace(L, WAIT);
    if (fiber->parent_id) {
        lua_pushinteger(L, fiber->parent_id);
        lua_replace(L, PARENT);
    }
    if (fiber->owner) {
        tw_object_push(L, fiber->owner);
        lua_replace(L, OWNER);
    }
    return 6;
}

/* core.describe_descriptor(fd) -> what it refers to, as far as the system says | nil if closed */
static int l_describe_descriptor(lua_State *L)
{
    int fd = (int)luaL_checkinteger(L, 1);
    if (fcntl(fd, F_GETFD) < 0)
        return 0;
    char target[PATH_MAX];
    lua_pushlstring(L, target, tw_describe_descriptor(fd, target, sizeof target));
    return 1;
}

void tw_open_inspection(lua_State *L)
{
    static const luaL_Reg functions[] = {{"fibers", l_fibers},
                                         {"inspect", l_inspect},
                                         {"locate", l_locate},
                                         {"describe_descriptor", l_describe_descriptor},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
