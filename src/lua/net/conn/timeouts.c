/* A connection's own timeouts, and its heartbeat. */
#include "lua/net/conn.h"

#include <string.h>

/* In the order of tw_timeout. */
static const char *const NAMES[] = {"idle", "read", "silence"};
enum { NAME_COUNT = sizeof NAMES / sizeof *NAMES };

/* Zero is refused, since protocols mean "never" by it, and here it would mean "at once". */
static tw_time l_check_length(lua_State *L, int index, const char *method, const char *name)
{
    if (lua_isboolean(L, index) && !lua_toboolean(L, index))
        return TW_NEVER;
    if (lua_type(L, index) == LUA_TSTRING)
        tw_convert_units(L, index);
    if (lua_type(L, index) != LUA_TNUMBER || !(lua_tonumber(L, index) > 0))
        luaL_error(L,
                   "%s: %s must be a duration above 0, such as \"30s\", or false for none, not %s",
                   method, name, luaL_tolstring(L, index, NULL));
    return tw_opt_duration(L, index);
}

/* Without memory the connection fails, because it might otherwise never time out. */
static void set_timeout(tw_conn *conn, tw_timeout which, tw_time length)
{
    tw_stream *s = &conn->stream;
    if (!s->over && !s->closing && tw_stream_set_timeout(s, which, length) < 0)
        tw_stream_fail(s, -ENOMEM);
}

static tw_timeout l_check_name(lua_State *L, int index)
{
    const char *name = lua_type(L, index) == LUA_TSTRING ? lua_tostring(L, index) : "";
    tw_timeout which = 0;
    while (strcmp(name, NAMES[which]) != 0)
        if (++which == (tw_timeout)NAME_COUNT)
            return luaL_error(L, "set_timeouts: '%s' is not one of idle, read and silence",
                              luaL_tolstring(L, index, NULL));
    return which;
}

/* conn:set_timeouts { idle, read, silence }. After a mistake in one, none has changed. */
static int l_set_timeouts(lua_State *L)
{
    enum { TABLE = 2, KEY, VALUE };
    tw_conn *conn = tw_conn_check(L, 1);
    luaL_checktype(L, TABLE, LUA_TTABLE);
    lua_settop(L, TABLE);
    tw_time lengths[NAME_COUNT];
    bool given[NAME_COUNT] = {false};
    for (lua_pushnil(L); lua_next(L, TABLE); lua_pop(L, 1)) {
        tw_timeout which = l_check_name(L, KEY);
        lengths[which] = l_check_length(L, VALUE, "set_timeouts", NAMES[which]);
        given[which] = true;
    }
    for (int which = 0; which < NAME_COUNT; which++)
        if (given[which])
            set_timeout(conn, which, lengths[which]);
    if (given[TW_READ_TIMEOUT])
        tw_wake_all(&conn->object.waiters); /* a read that waits takes its deadline anew */
    return 0;
}

/*
 * A function given to set_heartbeat is kept in a field whose key is the policy. A connection that
 * changes its handler changes its policy too, and so no longer finds the old function.
 */
static void l_push_heartbeat_key(lua_State *L, const tw_conn *conn)
{
    lua_pushlightuserdata(L, conn->stream.policy);
}

/* Pushes the function for the heartbeat of the connection on top of the stack. */
static int l_push_heartbeat(lua_State *L, const tw_conn *conn)
{
    l_push_heartbeat_key(L, conn);
    if (lua_gettable(L, -2) != LUA_TNIL)
        return lua_type(L, -1);
    lua_pop(L, 1);
    return tw_object_push_member(L, &conn->object, "on_heartbeat");
}

/* conn:set_heartbeat(interval | false, [fn]) */
static int l_set_heartbeat(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    lua_settop(L, 3);
    tw_time interval = l_check_length(L, 2, "set_heartbeat", "the interval");
    if (!lua_isnil(L, 3)) {
        tw_check_callable(L, 3);
        l_push_heartbeat_key(L, conn);
        lua_insert(L, 3);
        lua_settable(L, 1);
    }
    lua_settop(L, 1);
    if (interval != TW_NEVER && l_push_heartbeat(L, conn) == LUA_TNIL)
        return luaL_error(L,
                          "set_heartbeat: give it a function, or give the class an on_heartbeat");
    set_timeout(conn, TW_HEARTBEAT, interval);
    return 0;
}

static int l_call_heartbeat(lua_State *L, tw_fiber *fiber)
{
    tw_conn *conn = (tw_conn *)fiber->owner;
    if (fiber->calls > 0 || !conn->stream.has_own_timeouts)
        return -1;
    lua_Number silence = (lua_Number)(tw_recently() - conn->stream.own.heard) / (lua_Number)TW_MS;
    fiber->dependent = true;
    tw_object_push(L, &conn->object);
    l_push_heartbeat(L, conn);
    lua_insert(L, -2);
    lua_pushnumber(L, silence);
    return 2;
}

static void heartbeat_ended(tw_fiber *fiber, bool failed)
{
    tw_conn *conn = (tw_conn *)fiber->owner;
    conn->object.beating = false;
    tw_stream_next_heartbeat(&conn->stream);
    tw_life_spawned_ended(fiber, failed);
}

/* It waits for a reply that is under way, because what it writes would land in the middle. */
void tw_conn_run_heartbeat(tw_conn *conn)
{
    static const tw_job job = {l_call_heartbeat, heartbeat_ended};
    tw_stream *s = &conn->stream;
    if (conn->object.beating || s->mid_reply || s->over)
        return;
    s->heartbeat_due = false;
    conn->object.beating = true;
    if (!tw_life_run(&conn->object, &job))
        tw_stream_fail(s, -ENOMEM);
}

void tw_open_conn_timeouts(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"set_timeouts", l_set_timeouts}, {"set_heartbeat", l_set_heartbeat}, {NULL, NULL}};
    luaL_setfuncs(L, methods, 0);
}
