/* Waiting until a connection, or a descriptor that someone else owns, can be read or written. */
#include "lua/net/conn.h"

#include "lua/fiber/wait.h"
#include "stream/input.h"
#include "stream/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

/* Someone else's descriptor, watched while fibers wait on it. */
typedef struct descriptor {
    tw_object object;
    tw_watch watch;
} descriptor;

static const char *const DIRECTIONS[] = {"read", "write", NULL};

enum { CLOSED = -1, UNWATCHABLE = -2 };

static void descriptor_step(tw_task *task)
{
    tw_wake_all(&TW_CONTAINER(task, descriptor, watch.task)->object.waiters);
}

/* Returns 1 if ready, 0 if not yet, or CLOSED. */
static int readiness_of_conn(tw_conn *conn, bool writing)
{
    tw_stream *s = &conn->stream;
    if (s->closing || s->resets)
        return CLOSED;
    if (writing) {
        tw_output_send(s);
        s->wants_drain = true;
        return s->over || !tw_output_stuck(s);
    }
    if (!s->in.block && !s->handshaking && tw_input_available(s))
        tw_input_fill(s, 0);
    return s->in.block || s->eof || s->over;
}

static int readiness_of_descriptor(descriptor *d, bool writing, bool first_look)
{
    unsigned direction = writing ? TW_WRITE : TW_READ;
    if (d->watch.fd < 0)
        return CLOSED;
    if (d->watch.ready & TW_REFUSED)
        return UNWATCHABLE;
    if (first_look)
        tw_watch_want(&d->watch, direction);
    return (d->watch.ready & direction) != 0;
}

/* The stack holds the object, the direction and the deadline. */
static int l_await_ready_step(lua_State *L, int status, lua_KContext writing)
{
    tw_object *object = lua_touserdata(L, 1);
    int ready = object->kind == TW_CONNECTION
                    ? readiness_of_conn((tw_conn *)object, writing)
                    : readiness_of_descriptor((descriptor *)object, writing, status == LUA_OK);
    if (ready < 0)
        return tw_push_not_ready(L, ready == CLOSED ? "closed" : "unwatchable");
    if (ready > 0) {
        lua_pushinteger(L, 1);
        return 1;
    }
    if (status == LUA_YIELD && tw_current->woke == TW_TIMED_OUT)
        return tw_push_not_ready(L, "timeout");
    tw_current->reading = !writing;
    return tw_wait(L, &object->waiters, lua_tointeger(L, 3), l_await_ready_step, writing);
}

/* core.await_ready(connection | descriptor, direction, [ms]) -> 1 | -1, reason. May wait. */
static int l_await_ready(lua_State *L)
{
    tw_object *object = tw_object_check(L, 1, TW_ANY_OBJECT);
    luaL_argexpected(L, object->kind == TW_CONNECTION || object->kind == TW_DESCRIPTOR, 1,
                     "connection");
    int writing = luaL_checkoption(L, 2, NULL, DIRECTIONS);
    const char *name = writing ? "await_write" : "await_read";
    tw_time deadline = tw_after(tw_opt_duration(L, 3));
    tw_check_can_wait(L, name);
    if (!writing)
        tw_object_check_no_reader(L, object, name);
    lua_settop(L, 2);
    lua_pushinteger(L, deadline);
    return l_await_ready_step(L, LUA_OK, writing);
}

/* descriptor:close(): stops watching, and leaves the descriptor itself open */
static int l_close(lua_State *L)
{
    descriptor *d = tw_object_check(L, 1, TW_DESCRIPTOR);
    tw_watch_stop(&d->watch);
    tw_wake_all(&d->object.waiters);
    tw_unlink(&d->watch.task.link);
    tw_object_release(&d->object);
    return 0;
}

/* core.descriptor(fd) -> descriptor | nil, "closed" | "unwatchable" */
static int l_descriptor(lua_State *L)
{
    lua_Integer fd = luaL_checkinteger(L, 1);
    bool open = fd >= 0 && fd <= INT_MAX && fcntl((int)fd, F_GETFD) >= 0;
    if (open) {
        descriptor *d = tw_object_new(L, sizeof *d, TW_DESCRIPTOR, lua_upvalueindex(1));
        d->watch = (tw_watch){.task.event_step = descriptor_step, .fd = -1};
        if (tw_watch_start(&d->watch, (int)fd, TW_ONESHOT) == 0)
            return 1;
        tw_object_release(&d->object);
    }
    luaL_pushfail(L);
    lua_pushstring(L, open ? "unwatchable" : "closed");
    return 2;
}

/* core.is_connection(value) -> boolean */
static int l_is_connection(lua_State *L)
{
    lua_pushboolean(L, tw_object_test(L, 1, TW_CONNECTION) != NULL);
    return 1;
}

/* core.fileno(file) -> descriptor number | nil if it is closed */
static int l_fileno(lua_State *L)
{
    const luaL_Stream *file = luaL_checkudata(L, 1, LUA_FILEHANDLE);
    if (file->closef)
        lua_pushinteger(L, fileno(file->f));
    else
        luaL_pushfail(L);
    return 1;
}

void tw_open_readiness(lua_State *L)
{
    static const luaL_Reg methods[] = {{"close", l_close}, {"abort", l_close}, {NULL, NULL}};
    static const luaL_Reg functions[] = {{"await_ready", l_await_ready},
                                         {"is_connection", l_is_connection},
                                         {"fileno", l_fileno},
                                         {NULL, NULL}};
    luaL_newlib(L, methods);
    tw_object_metatable(L, "tw.Descriptor", (const luaL_Reg[]){{NULL, NULL}});
    lua_pushcclosure(L, l_descriptor, 1);
    lua_setfield(L, -2, "descriptor");
    luaL_setfuncs(L, functions, 0);
}
