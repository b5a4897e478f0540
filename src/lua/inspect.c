/* Reading the state of live fibers and descriptors. Nearly all of it is found on demand. */
#include "lua/inspect.h"

#include "lua/object.h"
#include "lua/wait.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

/* core.fibers() -> a list of the live fibers, oldest first */
static int l_fibers(lua_State *L)
{
    lua_Integer count = 0;
    lua_newtable(L);
    tw_list_each (link, &tw_fibers) {
        tw_fiber_push(L, TW_CONTAINER(link, tw_fiber, alive));
        lua_rawseti(L, -2, ++count);
    }
    return 1;
}

static void l_append_thread(lua_State *L, lua_State *thread)
{
    if (!lua_checkstack(thread, 1))
        luaL_error(L, "not enough memory");
    lua_pushthread(thread);
    lua_xmove(thread, L, 1);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
}

/* A thread that relays a wait has the next one first on its stack. */
static void l_push_threads(lua_State *L, const tw_fiber *fiber)
{
    lua_newtable(L);
    if (fiber == tw_current) {
        l_append_thread(L, fiber->thread);
        if (fiber->inner != fiber->thread)
            l_append_thread(L, fiber->inner);
        return;
    }
    for (lua_State *thread = fiber->thread; thread && tw_thread_waits(thread);) {
        l_append_thread(L, thread);
        thread = thread == fiber->inner ? NULL : lua_tothread(thread, 1);
    }
}

static const char *state_of(const tw_fiber *fiber)
{
    if (fiber == tw_current)
        return "running";
    return fiber->stopped ? "stopped" : fiber->parked ? "waiting" : "ready";
}

/* core.inspect(fiber) -> { state, wait, parent, owner, threads, call } | nil if it has ended */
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
    l_push_threads(L, fiber);
    lua_setfield(L, -2, "threads");
    tw_handle_push_call(L, 1);
    lua_setfield(L, -2, "call");
    return 1;
}

/* core.describe_descriptor(fd) -> what it refers to, as far as the system says | nil if closed */
static int l_describe_descriptor(lua_State *L)
{
    int fd = (int)luaL_checkinteger(L, 1);
    if (fcntl(fd, F_GETFD) < 0)
        return 0;
    char target[PATH_MAX];
    ssize_t length = readlink(lua_pushfstring(L, "/proc/self/fd/%d", fd), target, sizeof target);
    lua_pushlstring(L, target, length > 0 ? (size_t)length : 0);
    return 1;
}

void tw_open_inspection(lua_State *L)
{
    static const luaL_Reg functions[] = {{"fibers", l_fibers},
                                         {"inspect", l_inspect},
                                         {"describe_descriptor", l_describe_descriptor},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
