#include "lua/fiber/errand.h"

#include "lua/fiber/wait.h"

#include <stdlib.h>
#include <string.h>

#define OWNER_TYPE "tw.Errand"
#define STOPPER "tw.pool_stopper"

static tw_errand *errand_of(tw_work *work)
{
    return TW_CONTAINER(work, tw_errand, work);
}

static void run(tw_work *work)
{
    errand_of(work)->kind->run(errand_of(work));
}

static void done(tw_work *work)
{
    tw_wake_all(&errand_of(work)->waiters);
}

static void discard(tw_work *work)
{
    free(errand_of(work)->output);
    free(errand_of(work));
}

static int l_abandon(lua_State *L)
{
    tw_errand **owner = (tw_errand **)luaL_checkudata(L, 1, OWNER_TYPE);
    if (!*owner)
        return 0;
    tw_wake_all(&(*owner)->waiters); /* a waiter is left only if its coroutine was closed */
    tw_work_abandon(&(*owner)->work);
    *owner = NULL;
    return 0;
}

static int l_stop_pool(lua_State *L)
{
    (void)L;
    if (!tw_in_pool())
        tw_pool_stop();
    return 0;
}

/* Finalizers run in reverse order of creation, so the pool stops only after every errand's own. */
static void l_push_owner_type(lua_State *L)
{
    static const luaL_Reg metamethods[] = {{"__close", l_abandon}, {"__gc", l_abandon}, {0}};
    if (!luaL_newmetatable(L, OWNER_TYPE))
        return;
    luaL_setfuncs(L, metamethods, 0);
    lua_newuserdatauv(L, 0, 0);
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, l_stop_pool);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    lua_setfield(L, LUA_REGISTRYINDEX, STOPPER);
}

void *tw_errand_new(lua_State *L, const tw_errand_kind *kind, size_t size, int texts)
{
    tw_slice sources[TW_ERRAND_TEXTS];
    size_t total = size;
    for (int i = 0; i < texts; i++) {
        sources[i].data = luaL_checklstring(L, i + 1, &sources[i].len);
        total += sources[i].len + 1;
    }
    tw_errand **owner = (tw_errand **)lua_newuserdatauv(L, sizeof(tw_errand *), 0);
    *owner = NULL;
    l_push_owner_type(L);
    lua_setmetatable(L, -2);
    lua_toclose(L, -1);

    tw_errand *errand = *owner = malloc(total);
    if (!errand) {
        luaL_error(L, "not enough memory");
        __builtin_unreachable();
    }
    memset(errand, 0, size);
    errand->work = (tw_work){.pool = kind->pool, .run = run, .done = done, .discard = discard};
    errand->kind = kind;
    char *next = (char *)errand + size;
    for (int i = 0; i < texts; i++) {
        errand->texts[i] =
            (tw_slice){memcpy(next, sources[i].data, sources[i].len + 1), sources[i].len};
        next += sources[i].len + 1;
    }
    return errand;
}

static int l_finish(lua_State *L, int status, lua_KContext index)
{
    (void)status;
    tw_errand *errand = *(tw_errand **)lua_touserdata(L, (int)index);
    return errand->kind->push(L, errand);
}

int tw_errand_run(lua_State *L)
{
    run(&(*(tw_errand **)lua_touserdata(L, -1))->work);
    return l_finish(L, LUA_OK, lua_gettop(L));
}

int tw_errand_await(lua_State *L)
{
    if (tw_in_pool())
        return tw_errand_run(L);
    tw_errand *errand = *(tw_errand **)lua_touserdata(L, -1);
    tw_check_can_wait(L, errand->kind->name);
    int rc = tw_work_submit(&errand->work);
    if (rc < 0) {
        errand->error = rc;
        return errand->kind->push(L, errand);
    }
    return tw_wait(L, &errand->waiters, TW_NEVER, l_finish, lua_gettop(L));
}
