/* tidewheel.core.probe: what the prompt sees of connections and fibers, and what it holds still. */
#include "lua/fiber/scope.h"
#include "lua/fiber/wait.h"
#include "lua/net/conn.h"
#include "stream/output.h"
#include "stream/tap.h"

#include <dirent.h>
#include <string.h>

#define TAP_TYPE "tw.Tap"

static const char *wait_of(const tw_stream *s, const tw_fiber *fiber)
{
    if (fiber && fiber->stopped)
        return "breakpoint";
    if (s->connecting || s->handshaking)
        return s->connecting ? "connect" : "handshake";
    if (fiber)
        return fiber->parked ? fiber->wait_name : "its turn";
    return tw_output_stuck(s) ? "output" : s->closing || s->over ? "close" : "input";
}

/* probe.connection(object) -> table | nil if it is not an open connection. Times are in ms. */
static int l_connection(lua_State *L)
{
    const tw_conn *conn = tw_object_test(L, 1, TW_CONNECTION);
    if (!conn || tw_stream_gone(&conn->stream))
        return 0;
    const tw_stream *s = &conn->stream;
    tw_link *first = conn->object.fibers.first;
    const tw_fiber *fiber = first ? TW_CONTAINER(first, tw_fiber, owned) : NULL;
    char peer[TW_PEER_TEXT];
    tw_peer_format(&s->peer, peer);
    tw_time idle = s->over ? 0 : tw_recently() - tw_stream_renewed(s), age = tw_stream_age(s);

    lua_createtable(L, 0, 12);
    lua_pushstring(L, peer);
    lua_setfield(L, -2, "peer");
    luaL_getmetafield(L, 1, "__name");
    lua_setfield(L, -2, "protocol");
    lua_pushboolean(L, s->secure);
    lua_setfield(L, -2, "tls");
    lua_pushstring(L, wait_of(s, fiber));
    lua_setfield(L, -2, "wait");
    tw_set_integer(L, "age", (age > idle ? age : idle) / TW_MS);
    tw_set_integer(L, "idle", idle / TW_MS);
    tw_set_integer(L, "unread", (int64_t)tw_buf_len(&s->in));
    tw_set_integer(L, "unsent", tw_output_unsent(s));
    tw_set_integer(L, "buffered",
                   (int64_t)tw_buf_len(&s->in) + (s->out ? s->out->usage.memory : 0));
    tw_set_integer(L, "spooled", s->out ? s->out->usage.disk : 0);
    if (fiber)
        tw_set_integer(L, "fiber", fiber->id);
    return 1;
}

static void l_add_timer(lua_State *L, const char *kind, tw_time at)
{
    lua_createtable(L, 0, 4);
    lua_pushstring(L, kind);
    lua_setfield(L, -2, "kind");
    tw_set_integer(L, "due", (at - tw_recently()) / TW_MS);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
}

/* probe.timers(fiber) -> a list of { kind, due }: its wait's, then those of its scopes */
static int l_timers(lua_State *L)
{
    const tw_fiber *fiber = tw_fiber_check(L, 1);
    lua_newtable(L);
    if (!fiber)
        return 1;
    if (tw_timer_running(&fiber->timer))
        l_add_timer(L, fiber->wait_name, fiber->timer.at);
    for (const tw_scope *scope = fiber->scope; scope; scope = scope->outer)
        if (tw_timer_running(&scope->timer))
            l_add_timer(L, scope->shields ? "shield" : "with_timeout", scope->deadline);
    return 1;
}

static void hold_owner(const tw_fiber *fiber, bool held)
{
    if (fiber->owner && fiber->owner->kind == TW_CONNECTION)
        tw_stream_hold(&TW_CONTAINER(fiber->owner, tw_conn, object)->stream, held);
}

/* probe.hold(fiber): stops the deadlines of its scopes and its connection, while it does not run */
static int l_hold(lua_State *L)
{
    const tw_fiber *fiber = tw_fiber_check(L, 1);
    if (!fiber)
        return 0;
    for (tw_scope *scope = fiber->scope; scope; scope = scope->outer)
        tw_timer_stop(&scope->timer);
    hold_owner(fiber, true);
    return 0;
}

/* probe.release(fiber, ms): starts them again, that much later */
static int l_release(lua_State *L)
{
    tw_fiber *fiber = tw_fiber_check(L, 1);
    tw_time delay = tw_opt_duration(L, 2);
    if (!fiber)
        return 0;
    for (tw_scope *scope = fiber->scope; scope; scope = scope->outer) {
        tw_timer_stop(&scope->timer);
        scope->deadline = scope->deadline < TW_NEVER - delay ? scope->deadline + delay : TW_NEVER;
    }
    tw_scope_start_timers(fiber);
    hold_owner(fiber, false);
    return 0;
}

/* probe.descriptors() -> how many are open | nil if the system does not say */
static int l_descriptors(lua_State *L)
{
    DIR *folder = opendir("/dev/fd");
    if (!folder)
        return 0;
    lua_Integer count = -1; /* the folder's own */
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    lua_pushinteger(L, count);
    return 1;
}

/* probe.tap(conn) -> tap */
static int l_tap(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    tw_tap *tap = lua_newuserdatauv(L, sizeof *tap, 1);
    *tap = (tw_tap){0};
    luaL_setmetatable(L, TAP_TYPE);
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, 1);
    tw_tap_start(tap, &conn->stream);
    return 1;
}

/* tap:take() -> a list of { outgoing, size, bytes }, and how many bytes were dropped after those */
static int l_take(lua_State *L)
{
    tw_tap *tap = luaL_checkudata(L, 1, TAP_TYPE);
    lua_newtable(L);
    for (lua_Integer i = 1; tap->records.block; i++) {
        const char *first = tw_buf_bytes(&tap->records).data;
        tw_tap_record record;
        memcpy(&record, first, sizeof record);
        lua_pushlstring(L, first + sizeof record, record.kept);
        tw_buf_consume(&tap->records, sizeof record + record.kept);
        lua_createtable(L, 0, 3);
        lua_insert(L, -2);
        lua_setfield(L, -2, "bytes");
        lua_pushboolean(L, record.outgoing);
        lua_setfield(L, -2, "outgoing");
        tw_set_integer(L, "size", (int64_t)record.len);
        lua_rawseti(L, -2, i);
    }
    lua_pushinteger(L, (lua_Integer)tap->dropped);
    tap->dropped = 0;
    return 2;
}

static int l_untap(lua_State *L)
{
    tw_tap_stop(luaL_checkudata(L, 1, TAP_TYPE));
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core_probe(lua_State *L)
{
    static const luaL_Reg tap[] = {
        {"take", l_take}, {"__close", l_untap}, {"__gc", l_untap}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"connection", l_connection},
        {"timers", l_timers},
        {"hold", l_hold},
        {"release", l_release},
        {"tap", l_tap},
        {"descriptors", l_descriptors},
        {NULL, NULL},
    };
    tw_require_loop(L);
    luaL_newmetatable(L, TAP_TYPE);
    luaL_setfuncs(L, tap, 0);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
    luaL_newlib(L, functions);
    return 1;
}
