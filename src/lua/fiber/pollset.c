/* tidewheel.core.pollset: many descriptors behind one, which is readable while any is ready. */
#include "lua/fiber/object.h"
#include "reactor/reactor.h"

#ifdef __linux__
#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#define POLLSET "tw.PollSet"

enum { MAX_EVENTS = 512 };

static int *l_check_set(lua_State *L)
{
    return luaL_checkudata(L, 1, POLLSET);
}

/* set:put(fd, key, read, write) -> true | nil, message, code; "denied" for a regular file */
static int l_put(lua_State *L)
{
    int set = *l_check_set(L), fd = tw_check_descriptor(L, 2);
    struct epoll_event event = {
        .events = (lua_toboolean(L, 4) ? EPOLLIN : 0) | (lua_toboolean(L, 5) ? EPOLLOUT : 0),
        .data.u64 = (uint64_t)luaL_checkinteger(L, 3),
    };
    if (epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) < 0 &&
        (errno != EEXIST || epoll_ctl(set, EPOLL_CTL_MOD, fd, &event) < 0))
        return tw_push_errno(L, "cannot watch a descriptor", -errno);
    lua_pushboolean(L, 1);
    return 1;
}

/* set:remove(fd) */
static int l_remove(lua_State *L)
{
    epoll_ctl(*l_check_set(L), EPOLL_CTL_DEL, tw_check_descriptor(L, 2), NULL);
    return 0;
}

/* set:collect(list) -> length. Fills the list with a key, then its directions, and so on. */
static int l_collect(lua_State *L)
{
    int set = *l_check_set(L);
    luaL_checktype(L, 2, LUA_TTABLE);
    struct epoll_event events[MAX_EVENTS];
    int count = epoll_wait(set, events, MAX_EVENTS, 0);
    lua_Integer length = 0;
    for (int i = 0; i < count; i++) {
        uint32_t bits = events[i].events;
        lua_pushinteger(L, (lua_Integer)events[i].data.u64);
        lua_rawseti(L, 2, ++length);
        lua_pushinteger(L, (bits & ~EPOLLOUT ? TW_READ : 0) | (bits & ~EPOLLIN ? TW_WRITE : 0));
        lua_rawseti(L, 2, ++length);
    }
    lua_pushinteger(L, length);
    return 1;
}

/* set:pollfd() -> descriptor */
static int l_pollfd(lua_State *L)
{
    lua_pushinteger(L, *l_check_set(L));
    return 1;
}

/* set:close() */
static int l_close(lua_State *L)
{
    int *set = l_check_set(L);
    if (*set >= 0)
        close(*set);
    *set = -1;
    return 0;
}

/* pollset() -> set | nil, message, code */
static int l_new(lua_State *L)
{
    int *set = lua_newuserdatauv(L, sizeof *set, 0);
    *set = epoll_create1(EPOLL_CLOEXEC);
    if (*set < 0)
        return tw_push_errno(L, "cannot make a poll set", -errno);
    luaL_setmetatable(L, POLLSET);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_pollset(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"put", l_put},       {"remove", l_remove}, {"collect", l_collect},
        {"pollfd", l_pollfd}, {"close", l_close},   {NULL, NULL},
    };
    luaL_newmetatable(L, POLLSET);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    lua_pushcfunction(L, l_close);
    lua_setfield(L, -2, "__gc");
    lua_pushcfunction(L, l_new);
    return 1;
}
#else
TW_EXPORT int luaopen_tidewheel_core_pollset(lua_State *L)
{
    return luaL_error(L, "the luv and cqueues drivers need epoll, which this system lacks");
}
#endif
