/* tidewheel.core: running the loop, the worker's settings, and the other bindings gathered up. */
#include "lua/conn.h"
#include "lua/scope.h"
#include "lua/wait.h"
#include "reactor/poller.h"
#include "stream/output.h"
#include "stream/transfer.h"

#include <stdlib.h>
#include <string.h>

static bool looping, stopping;

static bool has_work(void)
{
    return tw_fiber_count() > 0 || tw_object_holds() > 0 || tw_output_count() > 0;
}

static int l_turn_until_over(lua_State *L)
{
    tw_host = L;
    /* These open their descriptors on first use, which must not be when there are none left. */
    tw_transfer_has_ring();
    if (tw_poller_in_use() == &TW_BEST_POLLER)
        TW_BEST_POLLER.wait(0);
    while (!stopping && (has_work() || tw_reactor_busy())) {
        if (!tw_reactor_busy() && tw_watch_count() == 0 && tw_timer_count() == 0 &&
            !tw_reactor_has_guest_work()) {
            lua_pushliteral(L, "deadlock");
            return 1;
        }
        tw_turn();
    }
    lua_pushstring(L, stopping ? "stopped" : "done");
    return 1;
}

/* core.loop() -> "done" | "stopped" | "deadlock" */
static int l_loop(lua_State *L)
{
    if (looping)
        return luaL_error(L, "the loop is already running");
    lua_State *outside = tw_host;
    looping = true;
    stopping = false;
    lua_pushcfunction(L, l_turn_until_over);
    int status = lua_pcall(L, 0, 1, 0);
    looping = false;
    tw_host = outside;
    return status == LUA_OK ? 1 : lua_error(L);
}

/* core.stop(): core.loop returns after this turn */
static int l_stop(lua_State *L)
{
    (void)L;
    stopping = true;
    return 0;
}

/* core.cancel_all() */
static int l_cancel_all(lua_State *L)
{
    (void)L;
    tw_list_each (link, &tw_fibers) {
        tw_fiber_cancel(TW_CONTAINER(link, tw_fiber, alive), "the loop is stopping");
    }
    return 0;
}

static void l_set_count(lua_State *L, const char *name, size_t count)
{
    lua_pushinteger(L, (lua_Integer)count);
    lua_setfield(L, -2, name);
}

/* core.stats() -> table */
static int l_stats(lua_State *L)
{
    lua_createtable(L, 0, 6);
    l_set_count(L, "fibers", tw_fiber_count());
    l_set_count(L, "timers", tw_timer_count());
    l_set_count(L, "watches", tw_watch_count());
    l_set_count(L, "connections", tw_conn_count());
    l_set_count(L, "spool_bytes", (size_t)tw_spool_total());
    l_set_count(L, "buffer_bytes", tw_buf_total());
    return 1;
}

/* core.backend() -> "ring" | "epoll" | "poll" */
static int l_backend(lua_State *L)
{
    bool ring = tw_poller_in_use() == &TW_BEST_POLLER && tw_transfer_has_ring();
    lua_pushstring(L, ring ? "ring" : tw_poller_in_use()->name);
    return 1;
}

static void l_choose_backend(lua_State *L)
{
    const char *name = getenv("TIDEWHEEL_IO");
    if (!name || !name[0] || strcmp(name, "ring") == 0)
        return;
    if (strcmp(name, "poll") == 0)
        tw_poller_use(&tw_poll_poller);
    else if (strcmp(name, TW_BEST_POLLER.name) != 0)
        luaL_error(L, "TIDEWHEEL_IO is '%s', not one of ring, epoll and poll", name);
    tw_transfer_allow_ring(false);
}

/* core.set_spool_dir(path) -> true | nil, message, code */
static int l_set_spool_dir(lua_State *L)
{
    int rc = tw_spool_set_directory(tw_check_text(L, 1));
    if (rc < 0)
        return tw_push_errno(L, lua_pushfstring(L, "cannot spool to %s", lua_tostring(L, 1)), rc);
    lua_pushboolean(L, 1);
    return 1;
}

/* core.set_max_total_spool(bytes) */
static int l_set_max_total_spool(lua_State *L)
{
    tw_output_set_total_quota(luaL_checkinteger(L, 1));
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"loop", l_loop},
        {"stop", l_stop},
        {"cancel_all", l_cancel_all},
        {"stats", l_stats},
        {"backend", l_backend},
        {"set_spool_dir", l_set_spool_dir},
        {"set_max_total_spool", l_set_max_total_spool},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    tw_open_host(L);
    tw_open_handles(L);
    tw_open_waits(L);
    tw_open_scopes(L);
    tw_open_objects(L);
    tw_open_profiles(L);
    tw_open_sockets(L);
    tw_open_tls(L);
    tw_open_readiness(L);

    lua_newtable(L);
    tw_open_conn_life(L);
    tw_open_conn_reads(L);
    tw_open_conn_writes(L);
    tw_open_conn_tls(L);
    lua_setfield(L, -2, "connection");

    l_choose_backend(L);
    return 1;
}
