/* tidewheel.core: the worker's settings, and the other bindings gathered up. */
#include "lua/debug/inspect.h"
#include "lua/fiber/admission.h"
#include "lua/fiber/scope.h"
#include "lua/fiber/wait.h"
#include "lua/net/conn.h"
#include "lua/runtime/loop.h"
#include "lua/runtime/optional.h"
#include "platform/transfer.h"
#include "reactor/reactor.h"
#include "stream/spool.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

/*
 * The pool's threads may still be using OpenSSL at exit, so it must not free its state then.
 * Only the first call to OpenSSL can say so, and any binding may be the first to load.
 */
__attribute__((constructor)) static void keep_openssl_at_exit(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
}

/* core.stats() -> table */
static int l_stats(lua_State *L)
{
    lua_createtable(L, 0, 6);
    tw_set_integer(L, "fibers", (lua_Integer)tw_fiber_count);
    tw_set_integer(L, "timers", (lua_Integer)tw_loop_timer_count());
    tw_set_integer(L, "watches", (lua_Integer)tw_watch_count());
    tw_set_integer(L, "connections", (lua_Integer)tw_conn_count());
    tw_set_integer(L, "spool_bytes", (lua_Integer)tw_spool_total());
    tw_set_integer(L, "buffer_bytes", (lua_Integer)tw_buf_total());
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
    if (!name || !name[0])
        return;
    const tw_poller *poller = tw_poller_choose(name);
    if (!poller)
        luaL_error(L, "TIDEWHEEL_IO is '%s', but this build has only: %s", name, tw_poller_names);
    else if (poller != &TW_BEST_POLLER)
        tw_poller_use(poller);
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
    tw_spool_set_total_quota(luaL_checkinteger(L, 1));
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"stats", l_stats},
        {"backend", l_backend},
        {"set_spool_dir", l_set_spool_dir},
        {"set_max_total_spool", l_set_max_total_spool},
        {NULL, NULL},
    };
    tw_export_core();
    luaL_newlib(L, functions);
    tw_open_host(L);
    tw_open_loop(L);
    tw_open_inspection(L);
    tw_open_spawn(L);
    tw_open_waits(L);
    tw_open_admission(L);
    tw_open_scopes(L);
    tw_open_objects(L);
    tw_open_life(L);
    tw_open_policies(L);
    tw_open_dispensable(L);
    tw_open_sockets(L);
    tw_open_activity(L);
    tw_open_tls(L);
    tw_open_readiness(L);

    lua_newtable(L);
    tw_open_conn_life(L);
    tw_open_conn_reads(L);
    tw_open_conn_writes(L);
    tw_open_conn_timeouts(L);
    tw_open_conn_tls(L);
    lua_setfield(L, -2, "connection");

    l_choose_backend(L);
    return 1;
}
