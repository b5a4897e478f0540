#include "lua/net/life.h"

#include "lua/fiber/scope.h"

static const tw_life *lives[TW_OBJECT_KINDS];

static tw_task *task_of(tw_object *object)
{
    return &((tw_watch *)(object + 1))->task;
}

void tw_life_spawned_ended(tw_fiber *fiber, bool failed)
{
    tw_object *object = fiber->owner;
    if (failed && !fiber->cancelled && lives[object->kind]->on_failure)
        lives[object->kind]->on_failure(object);
    tw_requeue(task_of(object));
}

static const tw_job spawned_job = {tw_fiber_spawned_call, tw_life_spawned_ended};
static const tw_job ownerless_job = {tw_fiber_spawned_call, NULL};

void tw_life_adopt(tw_object *object, tw_fiber *fiber)
{
    fiber->owner = object;
    tw_thin_list_append(&object->fibers, &fiber->owned);
}

bool tw_life_run(tw_object *object, const tw_job *job)
{
    tw_fiber *fiber = tw_fiber_new(job);
    if (!fiber)
        return false;
    tw_life_adopt(object, fiber);
    tw_fiber_resume(fiber);
    return true;
}

bool tw_life_step(tw_object *object, const tw_job *job)
{
    object->stepping = true;
    if (tw_life_run(object, job))
        return true;
    object->stepping = false;
    return false;
}

void tw_life_spawn(lua_State *L, tw_object *object)
{
    bool ended = object->ended || object->ref == 0;
    tw_fiber *fiber = tw_fiber_spawn(L, 2, ended ? &ownerless_job : &spawned_job);
    if (!ended)
        tw_life_adopt(object, fiber);
    if (lives[object->kind]->is_closed(object))
        tw_fiber_cancel(fiber, lives[object->kind]->cancel_reason);
}

void tw_life_run_waiters(tw_object *object)
{
    tw_link *first = object->waiters.first;
    tw_fiber *lone = first && first->next == first ? tw_waiter(first) : NULL;
    tw_wake_all(&object->waiters);
    if (lone)
        tw_fiber_resume(lone);
}

static void cancel_fibers(tw_object *object, bool all, const char *reason)
{
    for (tw_link *link = object->fibers.first; link;
         link = tw_thin_list_next(&object->fibers, link)) {
        tw_fiber *fiber = TW_CONTAINER(link, tw_fiber, owned);
        if (all || ((fiber->job == &spawned_job || fiber->dependent) && fiber != tw_current))
            tw_fiber_cancel(fiber, reason);
    }
}

void tw_life_cancel(tw_object *object, const char *reason)
{
    cancel_fibers(object, true, reason);
}

/* Waiters are woken before fibers are cancelled, so that a spawned reader still gets "closed". */
void tw_life_close(tw_object *object)
{
    lives[object->kind]->shut(object);
    if (object->ref == 0)
        return;
    tw_requeue(task_of(object));
    tw_wake_all(&object->waiters);
    cancel_fibers(object, false, lives[object->kind]->cancel_reason);
}

static int l_spawn_deferred(lua_State *L)
{
    tw_push_hook(L, "run_deferred");
    tw_object_push(L, lua_touserdata(L, 1));
    tw_fiber_spawn(L, 2, &ownerless_job);
    return 0;
}

bool tw_life_end(tw_object *object)
{
    if (object->fibers.first)
        return false;
    if (object->has_deferred && !object->ended && !tw_try(l_spawn_deferred, object)) {
        tw_requeue(task_of(object));
        return false;
    }
    object->ended = true;
    return true;
}

void tw_life_release(tw_object *object)
{
    tw_unlink(&task_of(object)->link);
    tw_object_release(object);
}

/* A method's upvalue is the kind of object that it takes. */
static tw_object *l_check_self(lua_State *L)
{
    return tw_object_check(L, 1, (int)lua_tointeger(L, lua_upvalueindex(1)));
}

/* object:close(). A step that is under way goes on. */
static int l_close(lua_State *L)
{
    tw_life_close(l_check_self(L));
    return 0;
}

/* object:is_closed() -> boolean */
static int l_is_closed(lua_State *L)
{
    const tw_object *object = l_check_self(L);
    lua_pushboolean(L, lives[object->kind]->is_closed(object));
    return 1;
}

/* object:requeue() */
static int l_requeue(lua_State *L)
{
    tw_object *object = l_check_self(L);
    if (lives[object->kind]->is_closed(object))
        return 0;
    object->requeued = true;
    tw_requeue(task_of(object));
    return 0;
}

/* object:spawn(fn, ...) -> fiber */
static int l_spawn(lua_State *L)
{
    tw_life_spawn(L, l_check_self(L));
    return 1;
}

void tw_life_define(lua_State *L, int kind, const tw_life *life)
{
    static const luaL_Reg methods[] = {
        {"close", l_close}, {"is_closed", l_is_closed}, {"requeue", l_requeue}, {"spawn", l_spawn},
        {NULL, NULL},
    };
    lives[kind] = life;
    lua_pushinteger(L, kind);
    luaL_setfuncs(L, methods, 1);
}

/* core.expect_deferred(object) -> false if it has ended already */
static int l_expect_deferred(lua_State *L)
{
    tw_object *object = tw_object_check(L, 1, TW_ANY_OBJECT);
    object->has_deferred = true;
    lua_pushboolean(L, !object->ended);
    return 1;
}

void tw_open_life(lua_State *L)
{
    lua_pushcfunction(L, l_expect_deferred);
    lua_setfield(L, -2, "expect_deferred");
}
