/* Policies: the class, limits and per-address counts that a listener's connections share. */
#include "lua/net/conn.h"

#include <string.h>

#define PEER_COUNTS "tw.peer_counts"

int64_t tw_size_field(lua_State *L, int table, const char *name)
{
    lua_getfield(L, table, name);
    int64_t size = lua_toboolean(L, -1) ? luaL_checkinteger(L, -1) : INT64_MAX / 2;
    lua_pop(L, 1);
    return size < 0 ? 0 : size < INT64_MAX / 2 ? size : INT64_MAX / 2;
}

tw_time tw_duration_field(lua_State *L, int table, const char *name)
{
    lua_getfield(L, table, name);
    tw_time length = lua_toboolean(L, -1) ? tw_opt_duration(L, lua_gettop(L)) : TW_NEVER;
    lua_pop(L, 1);
    return length;
}

static tw_limits l_check_limits(lua_State *L, int table)
{
    luaL_checktype(L, table, LUA_TTABLE);
    return (tw_limits){
        .max_line = tw_size_field(L, table, "max_line"),
        .max_skip = tw_size_field(L, table, "max_skip"),
        .memory_buffer = tw_size_field(L, table, "memory_buffer"),
        .max_spool = tw_size_field(L, table, "max_spool"),
        .idle_timeout = tw_duration_field(L, table, "idle_timeout"),
        .first_timeout = tw_duration_field(L, table, "first_timeout"),
        .line_timeout = tw_duration_field(L, table, "line_timeout"),
        .handshake_timeout = tw_duration_field(L, table, "handshake_timeout"),
        .send_timeout = tw_duration_field(L, table, "send_timeout"),
        .linger_timeout = tw_duration_field(L, table, "linger_timeout"),
    };
}

static int l_tostring(lua_State *L)
{
    char peer[TW_PEER_TEXT];
    tw_peer_format(&tw_conn_check(L, 1)->stream.peer, peer);
    lua_getmetatable(L, 1);
    lua_getfield(L, -1, "__name");
    lua_pushfstring(L, "%s %s", lua_tostring(L, -1), peer);
    return 1;
}

static int l_free_unread_input(lua_State *L)
{
    tw_buf_clear(&tw_conn_check(L, 1)->stream.in);
    return 0;
}

/* core.policy(class, name, mode, limits, patient) -> policy */
static int l_policy(lua_State *L)
{
    static const char *const modes[] = {"passive", "once", "stepped", NULL};
    static const luaL_Reg served[] = {{"__tostring", l_tostring}, {NULL, NULL}};
    static const luaL_Reg keeping[] = {
        {"__tostring", l_tostring}, {"__gc", l_free_unread_input}, {NULL, NULL}};
    luaL_checktype(L, 1, LUA_TTABLE);
    const char *name = luaL_checkstring(L, 2);
    int mode = luaL_checkoption(L, 3, NULL, modes);
    lua_settop(L, 5);
    lua_getfield(L, 1, "tw.keeps_input"); /* what has come can still be read after a reset */
    bool keeps_input = mode == TW_PASSIVE || lua_toboolean(L, -1);
    lua_pop(L, 1);

    tw_conn_policy *policy = lua_newuserdatauv(L, sizeof *policy, 1);
    *policy = (tw_conn_policy){
        .stream = {.limits = l_check_limits(L, 4),
                   .keeps_input = keeps_input,
                   .on_event = tw_conn_on_event,
                   .is_working = tw_conn_is_working,
                   .release = tw_unref},
        .mode = mode,
        .patient = lua_toboolean(L, 5),
        .origin = policy,
    };
    policy->max_frame = tw_size_field(L, 4, "max_frame");
    lua_getfield(L, 4, "max_per_address");
    policy->max_per_address = lua_tointeger(L, -1);
    lua_pop(L, 1);
    tw_policy_init(&policy->stream);
    luaL_setmetatable(L, TW_POLICY_TYPE);

    lua_pushvalue(L, 1);
    tw_object_metatable(L, name, keeps_input ? keeping : served);
    lua_pushvalue(L, -2);
    tw_object_metatable_keep(L, lua_gettop(L) - 1);
    lua_setiuservalue(L, -2, 1);
    return 1;
}

/* core.set_policy(conn, policy): its next step is its first. The caller keeps the old policy. */
static int l_set_policy(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    tw_conn_policy *policy = luaL_checkudata(L, 2, TW_POLICY_TYPE);
    if (tw_conn_policy_of(conn)->mode != TW_PASSIVE && policy->mode == TW_PASSIVE)
        return luaL_error(L, "a connection that has a handler can only be given another");
    if (conn->stream.over || conn->stream.closing)
        return 0;
    lua_getiuservalue(L, 2, 1);
    tw_object_set_metatable(L, 1);
    policy->origin = tw_conn_policy_of(conn)->origin;
    conn->object.started = conn->object.saw_eof = false;
    conn->object.first_is_over = true;
    tw_stream_stop_deadlines(&conn->stream);
    conn->stream.policy = &policy->stream;
    conn->stream.opening = false;
    conn->stream.fresh = conn->stream.in.block != NULL; /* the new handler has not seen it */
    tw_stream_restart_deadline(&conn->stream);
    if (policy->mode != TW_PASSIVE) {
        tw_object_hold_loop(&conn->object);
        tw_stream_requeue(&conn->stream);
    }
    return 0;
}

/* Takes a connection and a change as light userdata and integer, and gives the new count. */
static int l_count_peer(lua_State *L)
{
    const tw_conn *conn = lua_touserdata(L, 1);
    struct {
        const void *policy;
        uint8_t host[sizeof conn->stream.peer.host];
    } key = {.policy = tw_conn_policy_of(conn)->origin};
    memcpy(key.host, conn->stream.peer.host, sizeof key.host);
    luaL_getsubtable(L, LUA_REGISTRYINDEX, PEER_COUNTS);
    lua_pushlstring(L, (const char *)&key, sizeof key);
    lua_pushvalue(L, -1);
    lua_rawget(L, -3);
    lua_Integer count = lua_tointeger(L, -1) + lua_tointeger(L, 2);
    lua_pop(L, 1);
    if (count > 0)
        lua_pushinteger(L, count);
    else
        lua_pushnil(L);
    lua_rawset(L, -3);
    lua_pushinteger(L, count);
    return 1;
}

bool tw_conn_count_peer(lua_State *L, tw_conn *conn, int change)
{
    int64_t cap = tw_conn_policy_of(conn)->origin->max_per_address;
    int family = conn->stream.peer.family;
    if (cap <= 0 || (change < 0 && !conn->object.counted) ||
        (family != AF_INET && family != AF_INET6))
        return true;

    /* This must not raise, or a new connection would stay open, uncounted and without its TLS. */
    lua_pushcfunction(L, l_count_peer);
    lua_pushlightuserdata(L, conn);
    lua_pushinteger(L, change);
    bool done = lua_pcall(L, 2, 1, 0) == LUA_OK;
    bool fits = done && lua_tointeger(L, -1) <= cap;
    lua_pop(L, 1);
    conn->object.counted = done && change > 0;
    return fits;
}

void tw_open_policies(lua_State *L)
{
    luaL_newmetatable(L, TW_POLICY_TYPE);
    lua_pop(L, 1);
    lua_pushcfunction(L, l_policy);
    lua_setfield(L, -2, "policy");
    lua_pushcfunction(L, l_set_policy);
    lua_setfield(L, -2, "set_policy");
}
