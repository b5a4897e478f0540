/* tidewheel.core.offload: hands bytes to the Lua state of a thread in the pool. */
#include "lua/fiber/errand.h"

#include "lua/fiber/object.h"
#include "lua/runtime/linked.h"
#include "lua/system/signal.h"

#include <errno.h>
#include <lualib.h>
#include <stdlib.h>
#include <string.h>

#define WORKER "tidewheel.internal.system.offload.worker"

enum { REQUEST, LONG_STRING, PATH, CPATH, TEXTS };
enum { MAX_THREADS = 1024 };

/* The output is the reply and a NUL, then the long string that goes with it. */
typedef struct call {
    tw_errand errand;
    size_t reply_len;
} call;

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
    lua_pushlstring(L, errand->texts[LONG_STRING].data, errand->texts[LONG_STRING].len);
    lua_call(L, 2, 2);
    return 2;
}

static tw_slice result(int index)
{
    tw_slice text = {"", 0};
    if (lua_type(state, index) == LUA_TSTRING)
        text.data = lua_tolstring(state, index, &text.len);
    return text;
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
    bool failed = lua_pcall(state, 1, 2, 0) != LUA_OK || lua_type(state, 1) != LUA_TSTRING;
    lua_settop(state, 2);
    tw_slice reply = result(1), beside = result(2);
    ((call *)errand)->reply_len = reply.len;
    errand->output_len = reply.len + 1 + beside.len;
    errand->output = malloc(errand->output_len);
    if (errand->output) {
        memcpy(errand->output, reply.data, reply.len + 1);
        memcpy(errand->output + reply.len + 1, beside.data, beside.len);
    }
    errand->error = !errand->output ? -ENOMEM : failed ? -EIO : 0;
    lua_settop(state, 0);
    if (failed)
        close_state();
}

static int l_push_reply(lua_State *L, tw_errand *errand)
{
    if (errand->error)
        return luaL_error(L, "offload: %s",
                          errand->output ? errand->output : tw_error_text(errand->error));
    size_t len = ((call *)errand)->reply_len;
    lua_pushlstring(L, errand->output, len);
    lua_pushlstring(L, errand->output + len + 1, errand->output_len - len - 1);
    return 2;
}

/* offload.call(request, long, path, cpath) -> reply, long. Waits. */
static int l_call(lua_State *L)
{
    static const tw_errand_kind kind = {"offload", TW_COMPUTE, run, l_push_reply};
    tw_errand_new(L, &kind, sizeof(call), TEXTS);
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
