/* tidewheel.core.shared: the table and the bus in a shared region. No call waits. */
#include "lua/fiber/object.h"
#include "lua/fiber/wait.h"
#include "platform/libc.h"
#include "shared/bus.h"
#include "shared/table.h"

#include <errno.h>

#define MEMORY_TYPE "tw.SharedMemory"

TW_EXPORT int luaopen_tidewheel_core_plain(lua_State *L);

typedef struct memory {
    tw_region region;
    tw_bus bus;
} memory;

/* Lua may raise or collect whenever it allocates, so nothing is pushed while the lock is held. */
static char room[TW_SHARED_MAX_NAME + TW_SHARED_MAX_VALUE];

/* The memory that the shortcuts use, or NULL. */
static memory *chosen;

/* The methods' upvalues, and a shortcut's. */
enum { METATABLE = 1, ENCODE, DECODE, GENERAL };

/* A string is kept as it is, but must be short enough to be kept encoded, as on Redis. */
enum { MAX_STRING = TW_SHARED_MAX_VALUE - 4 };

/* An upvalue is quicker to find than the metatable's name. */
static memory *l_check_memory(lua_State *L)
{
    memory *m = lua_touserdata(L, 1);
    luaL_argexpected(
        L, m && lua_getmetatable(L, 1) && lua_rawequal(L, -1, lua_upvalueindex(METATABLE)), 1,
        MEMORY_TYPE);
    lua_pop(L, 1);
    luaL_argcheck(L, m->region.head, 1, "the memory is closed");
    return m;
}

static tw_slice l_check_bytes(lua_State *L, int arg, size_t max)
{
    tw_slice bytes;
    bytes.data = luaL_checklstring(L, arg, &bytes.len);
    luaL_argcheck(L, bytes.len <= max, arg, "too long");
    return bytes;
}

/* The key is argument 2, and any lifetime argument 4. False if the key is too long. */
static inline bool l_check_lookup(lua_State *L, const char *call, tw_lookup *lookup)
{
    if (lua_type(L, 2) != LUA_TSTRING)
        luaL_error(L, "bad argument #1 to '%s' (string expected, got %s)", call,
                   luaL_typename(L, 2));
    *lookup = (tw_lookup){.now = tw_now, .expires = INT64_MAX};
    lookup->key.data = lua_tolstring(L, 2, &lookup->key.len);
    int type = lua_type(L, 4);
    if (type > LUA_TNIL) {
        if (type != LUA_TNUMBER || !(lua_tonumber(L, 4) > 0))
            luaL_error(L, "bad argument #3 to '%s' (a lifetime is milliseconds above 0)", call);
        tw_time lifetime = tw_opt_duration(L, 4);
        lookup->expires = lifetime == TW_NEVER ? INT64_MAX : tw_after(lifetime);
    }
    return lookup->key.len <= TW_SHARED_MAX_NAME;
}

static int l_push_refusal(lua_State *L, int rc)
{
    luaL_pushfail(L);
    lua_pushstring(L, rc == -ENOSPC         ? "full"
                      : rc == -EEXIST       ? "exists"
                      : rc == -ESTALE       ? "changed"
                      : rc == -EDOM         ? "not_integer"
                      : rc == -ENAMETOOLONG ? "long_name"
                      : rc == -EMSGSIZE     ? "long_value"
                                            : "overflow");
    return 2;
}

static void l_push_stored(lua_State *L, const tw_value *value)
{
    if (value->kind == TW_INTEGER)
        lua_pushinteger(L, value->integer);
    else
        lua_pushlstring(L, value->bytes.data, value->bytes.len);
}

static int l_push_entry(lua_State *L, memory *m, const tw_lookup *lookup)
{
    tw_value value;
    if (!tw_table_get(&m->region, lookup, room, &value)) {
        lua_pushnil(L);
        return 1;
    }
    l_push_stored(L, &value);
    if (value.kind != TW_ENCODED)
        return 1;
    lua_pushvalue(L, lua_upvalueindex(DECODE));
    lua_insert(L, -2);
    lua_call(L, 1, 2);
    return lua_toboolean(L, -2) ? 1 : luaL_error(L, "not enough memory"); /* we encoded it */
}

/* memory:get(key) -> value | nil | nil, refusal */
static int l_get(lua_State *L)
{
    memory *m = l_check_memory(L);
    tw_lookup lookup;
    if (!l_check_lookup(L, "get", &lookup))
        return l_push_refusal(L, -ENAMETOOLONG);
    return l_push_entry(L, m, &lookup);
}

/* memory:peek(key) -> the value as it is stored, whether that is encoded | nil */
static int l_peek(lua_State *L)
{
    memory *m = l_check_memory(L);
    tw_lookup lookup = {.key = l_check_bytes(L, 2, TW_SHARED_MAX_NAME), .now = tw_now};
    tw_value value;
    if (!tw_table_get(&m->region, &lookup, room, &value))
        return 0;
    l_push_stored(L, &value);
    lua_pushboolean(L, value.kind == TW_ENCODED);
    return 2;
}

static bool is_too_long(const tw_value *value)
{
    return value->bytes.len > (value->kind == TW_STRING ? MAX_STRING : TW_SHARED_MAX_VALUE);
}

/* The value at 3, which its encoding may replace. */
static tw_value l_check_value(lua_State *L)
{
    if (lua_isinteger(L, 3))
        return (tw_value){.integer = lua_tointeger(L, 3)};
    tw_value value = {.kind = lua_type(L, 3) == LUA_TSTRING ? TW_STRING : TW_ENCODED};
    if (value.kind == TW_ENCODED) {
        luaL_argcheck(L, !lua_isnoneornil(L, 3), 3, "value expected");
        lua_pushvalue(L, lua_upvalueindex(ENCODE));
        lua_pushvalue(L, 3);
        lua_call(L, 1, 1);
        lua_replace(L, 3);
    }
    value.bytes.data = luaL_checklstring(L, 3, &value.bytes.len);
    return value;
}

/* memory:set(key, value, [ms], [only_if_new]) -> true | nil, refusal */
static int l_set(lua_State *L)
{
    tw_value value = l_check_value(L); /* first, since a finalizer may close the memory */
    memory *m = l_check_memory(L);
    bool is_add = lua_toboolean(L, 5);
    tw_lookup lookup;
    if (!l_check_lookup(L, is_add ? "add" : "set", &lookup))
        return l_push_refusal(L, -ENAMETOOLONG);
    if (is_too_long(&value))
        return l_push_refusal(L, -EMSGSIZE);
    int rc = tw_table_set(&m->region, &lookup, value, !is_add);
    lua_pushboolean(L, 1);
    return rc < 0 ? l_push_refusal(L, rc) : 1;
}

/* memory:swap(key, value, [ms], ...) -> true | nil, refusal. The rest is what `peek` gave. */
static int l_swap(lua_State *L)
{
    bool has_value = !lua_isnoneornil(L, 3), has_old = !lua_isnoneornil(L, 5);
    tw_value value = has_value ? l_check_value(L) : (tw_value){0}, old = {0};
    if (lua_isinteger(L, 5)) {
        old.integer = lua_tointeger(L, 5);
    } else if (has_old) {
        old.kind = lua_toboolean(L, 6) ? TW_ENCODED : TW_STRING;
        old.bytes = l_check_bytes(L, 5, TW_SHARED_MAX_VALUE);
    }
    memory *m = l_check_memory(L);
    tw_lookup lookup;
    if (!l_check_lookup(L, "swap", &lookup))
        return l_push_refusal(L, -ENAMETOOLONG);
    if (is_too_long(&value))
        return l_push_refusal(L, -EMSGSIZE);
    int rc = tw_table_swap(&m->region, &lookup, has_old ? &old : NULL, has_value ? &value : NULL);
    lua_pushboolean(L, 1);
    return rc < 0 ? l_push_refusal(L, rc) : 1;
}

/* memory:list(prefix, cursor) -> some keys, each packed as "s2", and the next cursor. The first
 * cursor is 0, and so is the one after the last. */
static int l_list(lua_State *L)
{
    memory *m = l_check_memory(L);
    tw_lookup lookup = {.key = l_check_bytes(L, 2, TW_SHARED_MAX_NAME), .now = tw_now};
    lua_Integer cursor = luaL_checkinteger(L, 3);
    luaL_argcheck(L, cursor >= 0 && cursor < m->region.capacity, 3, "out of range");
    uint32_t bucket = (uint32_t)cursor;
    lua_pushlstring(L, room, tw_table_list(&m->region, &lookup, &bucket, room));
    lua_pushinteger(L, bucket);
    return 2;
}

/* The amount is argument 3. */
static int64_t l_check_step(lua_State *L)
{
    int type = lua_type(L, 3), is_whole = type <= LUA_TNIL;
    lua_Integer step = type == LUA_TNUMBER ? lua_tointegerx(L, 3, &is_whole) : 1;
    if (!is_whole)
        luaL_error(L, "bad argument #2 to 'incr' (integer expected)");
    return step;
}

/* memory:incr(key, [by], [ms]) -> integer | nil, refusal */
static int l_incr(lua_State *L)
{
    memory *m = l_check_memory(L);
    int64_t number = l_check_step(L);
    tw_lookup lookup;
    if (!l_check_lookup(L, "incr", &lookup))
        return l_push_refusal(L, -ENAMETOOLONG);
    int rc = tw_table_increase(&m->region, &lookup, &number);
    lua_pushinteger(L, number);
    return rc < 0 ? l_push_refusal(L, rc) : 1;
}

/* memory:delete(key) -> whether it was there | nil, refusal */
static int l_delete(lua_State *L)
{
    memory *m = l_check_memory(L);
    tw_lookup lookup;
    if (!l_check_lookup(L, "delete", &lookup))
        return l_push_refusal(L, -ENAMETOOLONG);
    lua_pushboolean(L, tw_table_delete(&m->region, &lookup));
    return 1;
}

/* memory:capacity() -> bytes */
static int l_capacity(lua_State *L)
{
    lua_pushinteger(L, (lua_Integer)l_check_memory(L)->region.capacity * TW_SHARED_BLOCK);
    return 1;
}

/* memory:publish(topic, bytes, [is_relayed]) -> true */
static int l_publish(lua_State *L)
{
    memory *m = l_check_memory(L);
    tw_message message = {l_check_bytes(L, 2, TW_SHARED_MAX_NAME),
                          l_check_bytes(L, 3, TW_SHARED_MAX_VALUE)};
    tw_bus_publish(&m->bus, &m->region, message, lua_toboolean(L, 4));
    lua_pushboolean(L, 1);
    return 1;
}

/* memory:position([go_there]) -> the position of the next message to be published */
static int l_position(lua_State *L)
{
    memory *m = l_check_memory(L);
    uint64_t end = tw_bus_end(&m->region);
    if (lua_toboolean(L, 2))
        m->bus.cursor = end;
    lua_pushinteger(L, (lua_Integer)end);
    return 1;
}

/* memory:receive() -> position, topic, bytes | position, if those before it were lost | nil */
static int l_receive(lua_State *L)
{
    memory *m = l_check_memory(L);
    tw_message message;
    int rc = tw_bus_receive(&m->bus, &m->region, room, &message);
    if (rc == -EAGAIN)
        return 0;
    lua_pushinteger(L, (lua_Integer)m->bus.cursor - 1);
    if (rc < 0)
        return 1;
    char topic[TW_SHARED_MAX_NAME]; /* a finalizer that runs in between may use the room */
    memcpy(topic, message.topic.data, message.topic.len);
    lua_pushlstring(L, message.body.data, message.body.len);
    lua_pushlstring(L, topic, message.topic.len);
    lua_insert(L, -2);
    return 3;
}

/* memory:fileno() -> a descriptor that turns readable once `receive` has something again */
static int l_fileno(lua_State *L)
{
    lua_pushinteger(L, l_check_memory(L)->bus.bell);
    return 1;
}

static int l_close(lua_State *L)
{
    memory *m = luaL_checkudata(L, 1, MEMORY_TYPE);
    if (m == chosen)
        chosen = NULL;
    tw_bus_close(&m->bus);
    tw_region_close(&m->region);
    return 0;
}

/* memory:choose(). The shortcuts use this memory until it is closed. */
static int l_choose(lua_State *L)
{
    chosen = l_check_memory(L);
    return 0;
}

/*
 * A call of get, set or incr spends longer on its way through Lua than in the table. So these
 * shortcuts are the public functions. They go straight to the table when the arguments need no
 * conversion. All else, a refusal included, is left to the general function that they stand for.
 */
static int l_return_all(lua_State *L, int status, lua_KContext context)
{
    (void)status, (void)context;
    return lua_gettop(L);
}

static int l_call_general(lua_State *L)
{
    lua_pushvalue(L, lua_upvalueindex(GENERAL));
    lua_insert(L, 1);
    lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, l_return_all);
    return lua_gettop(L);
}

static inline bool l_has_plain_key(lua_State *L, tw_lookup *lookup)
{
    if (!chosen || lua_type(L, 1) != LUA_TSTRING)
        return false;
    *lookup = (tw_lookup){.now = tw_now, .expires = INT64_MAX};
    lookup->key.data = lua_tolstring(L, 1, &lookup->key.len);
    return lookup->key.len <= TW_SHARED_MAX_NAME;
}

static int l_get_shortcut(lua_State *L)
{
    tw_lookup lookup;
    return l_has_plain_key(L, &lookup) ? l_push_entry(L, chosen, &lookup) : l_call_general(L);
}

static int l_set_shortcut(lua_State *L)
{
    tw_lookup lookup;
    tw_value value = {.kind = lua_type(L, 2) == LUA_TSTRING ? TW_STRING : TW_INTEGER};
    if (value.kind == TW_STRING)
        value.bytes.data = lua_tolstring(L, 2, &value.bytes.len);
    else if (lua_isinteger(L, 2))
        value.integer = lua_tointeger(L, 2);
    else
        return l_call_general(L);
    if (lua_gettop(L) > 2 || is_too_long(&value) || !l_has_plain_key(L, &lookup) ||
        tw_table_set(&chosen->region, &lookup, value, true) < 0)
        return l_call_general(L);
    lua_pushboolean(L, 1);
    return 1;
}

static int l_incr_shortcut(lua_State *L)
{
    tw_lookup lookup;
    int count = lua_gettop(L);
    if (count > 2 || (count == 2 && !lua_isinteger(L, 2)) || !l_has_plain_key(L, &lookup))
        return l_call_general(L);
    int64_t number = count == 2 ? lua_tointeger(L, 2) : 1;
    if (tw_table_increase(&chosen->region, &lookup, &number) < 0)
        return l_call_general(L);
    lua_pushinteger(L, number);
    return 1;
}

/* shared.shortcut("get" | "set" | "incr", general) -> function */
static int l_shortcut(lua_State *L)
{
    static const char *const names[] = {"get", "set", "incr", NULL};
    static const lua_CFunction shortcuts[] = {l_get_shortcut, l_set_shortcut, l_incr_shortcut};
    int which = luaL_checkoption(L, 1, NULL, names);
    luaL_checktype(L, 2, LUA_TFUNCTION);
    for (int upvalue = METATABLE; upvalue < GENERAL; upvalue++)
        lua_pushvalue(L, lua_upvalueindex(upvalue));
    lua_pushvalue(L, 2);
    lua_pushcclosure(L, shortcuts[which], GENERAL);
    return 1;
}

/* shared.token() -> bytes that no other call, in any process, will give */
static int l_token(lua_State *L)
{
    char bytes[16];
    if (getentropy(bytes, sizeof bytes) < 0)
        return luaL_error(L, "the system has no random bytes for a lock's token");
    lua_pushlstring(L, bytes, sizeof bytes);
    return 1;
}

/* shared.check(call, name, [by], [ms]) -> the amount | nil, refusal. It checks the arguments of a
 * call that does not go to the table, just as the table's methods do. */
static int l_check(lua_State *L)
{
    tw_lookup lookup;
    lua_Integer step = l_check_step(L);
    if (!l_check_lookup(L, luaL_checkstring(L, 1), &lookup))
        return l_push_refusal(L, -ENAMETOOLONG);
    lua_pushinteger(L, step);
    return 1;
}

/* shared.size(capacity) -> how large a file must be */
static int l_size(lua_State *L)
{
    lua_Integer capacity = luaL_checkinteger(L, 1);
    luaL_argcheck(L, capacity >= 0 && capacity <= INT64_MAX / 2, 1, "out of range");
    lua_pushinteger(L, (lua_Integer)tw_region_size((size_t)capacity));
    return 1;
}

/* shared.open(descriptor) -> memory | nil, message, code. The descriptor stays the caller's. */
static int l_open(lua_State *L)
{
    int fd = tw_check_descriptor(L, 1);
    memory *m = lua_newuserdatauv(L, sizeof *m, 0);
    *m = (memory){.bus.bell = -1};
    luaL_setmetatable(L, MEMORY_TYPE);
    int rc = tw_region_open(&m->region, fd);
    if (rc == 0)
        rc = tw_bus_open(&m->bus);
    return rc < 0 ? tw_push_errno(L, "cannot open the shared memory", rc) : 1;
}

TW_EXPORT int luaopen_tidewheel_core_shared(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"get", l_get},           {"set", l_set},
        {"incr", l_incr},         {"delete", l_delete},
        {"capacity", l_capacity}, {"publish", l_publish},
        {"position", l_position}, {"receive", l_receive},
        {"fileno", l_fileno},     {"close", l_close},
        {"__gc", l_close},        {"peek", l_peek},
        {"swap", l_swap},         {"list", l_list},
        {"choose", l_choose},     {NULL, NULL},
    };
    static const luaL_Reg functions[] = {{"check", l_check},       {"size", l_size},
                                         {"open", l_open},         {"token", l_token},
                                         {"shortcut", l_shortcut}, {NULL, NULL}};
    tw_require_loop(L);
    luaL_requiref(L, "tidewheel.core.plain", luaopen_tidewheel_core_plain, 0);
    luaL_newmetatable(L, MEMORY_TYPE);
    lua_pushvalue(L, -1);
    lua_getfield(L, -3, "encode");
    lua_getfield(L, -4, "decode");
    luaL_setfuncs(L, methods, DECODE);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
    luaL_newlibtable(L, functions);
    lua_pushvalue(L, -2);
    lua_getfield(L, -4, "encode");
    lua_getfield(L, -5, "decode");
    luaL_setfuncs(L, functions, DECODE);
    lua_pushinteger(L, TW_SHARED_MAX_NAME);
    lua_setfield(L, -2, "MAX_NAME");
    lua_pushinteger(L, TW_SHARED_MAX_VALUE);
    lua_setfield(L, -2, "MAX_VALUE");
    return 1;
}
