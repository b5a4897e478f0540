/* tidewheel.core.offload: hands bytes to tidewheel.offload.worker, in a pool thread's own state. */
#include "lua/errand.h"

#include "lua/linked.h"
#include "lua/object.h"
#include "lua/signal.h"

#include <errno.h>
#include <lualib.h>
#include <stdlib.h>
#include <string.h>

#define WORKER "tidewheel.offload.worker"

enum { REQUEST, PATH, CPATH };
enum { MAX_THREADS = 1024 };

static _Thread_local lua_State *state;

static void close_state(void)
{
    if (state)
        lua_close(state);
    state = NULL;
}

static int l_serve(lua_State *L)
{
    const tw_errand *errand = lua_touserdata(L, 1);
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
    if (lua_getfield(L, -1, "package") == LUA_TNIL) {
        luaL_openlibs(L);
        tw_add_linked_searcher(L);
        tw_unmask_children(L);
        lua_getglobal(L, "package");
    }
    lua_pushstring(L, errand->texts[PATH].data);
    lua_setfield(L, -2, "path");
    lua_pushstring(L, errand->texts[CPATH].data);
    lua_setfield(L, -2, "cpath");

    lua_getglobal(L, "require");
    lua_pushliteral(L, WORKER);
    lua_call(L, 1, 1);
    lua_pushlstring(L, errand->texts[REQUEST].data, errand->texts[REQUEST].len);
    lua_call(L, 1, 1);
    return 1;
}

/* The worker catches the function's errors. Any other may have left the state half made. */
static void run(tw_errand *errand)
{
    state = state ? state : luaL_newstate();
    if (!state) {
        errand->error = -ENOMEM;
        return;
    }
    tw_pool_at_exit(close_state);
    lua_pushcfunction(state, l_serve);
    lua_pushlightuserdata(state, errand);
    bool failed = lua_pcall(state, 1, 1, 0) != LUA_OK || lua_type(state, -1) != LUA_TSTRING;
    const char *reply =
        lua_type(state, -1) == LUA_TSTRING ? lua_tolstring(state, -1, &errand->output_len) : "";
    errand->output = malloc(errand->output_len + 1);
    if (errand->output)
        memcpy(errand->output, reply, errand->output_len + 1);
    errand->error = !errand->output ? -ENOMEM : failed ? -EIO : 0;
    lua_pop(state, 1);
    if (failed)
        close_state();
}

static int l_push_reply(lua_State *L, tw_errand *errand)
{
    if (errand->error)
        return luaL_error(L, "offload: %s",
                          errand->output ? errand->output : tw_error_text(errand->error));
    lua_pushlstring(L, errand->output, errand->output_len);
    return 1;
}

/* offload.call(request, path, cpath) -> reply. Waits. */
static int l_call(lua_State *L)
{
    static const tw_errand_kind kind = {"offload", TW_COMPUTE, run, l_push_reply};
    tw_errand_new(L, &kind, sizeof(tw_errand), 3);
    return tw_errand_await(L);
}

/* offload.set_threads(count) */
static int l_set_threads(lua_State *L)
{
    lua_Integer count = luaL_checkinteger(L, 1);
    luaL_argcheck(L, count >= 1 && count <= MAX_THREADS, 1, "out of range");
    tw_pool_set_size(TW_COMPUTE, (int)count);
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core_offload(lua_State *L)
{
    static const luaL_Reg functions[] = {{"call", l_call}, {"set_threads", l_set_threads}, {0}};
    tw_require_loop(L);
    luaL_newlib(L, functions);
    return 1;
}
