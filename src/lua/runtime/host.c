#include "lua/runtime/host.h"

#include "platform/libc.h"
#include "stream/stream.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define HOOKS "tw.hooks"

lua_State *tw_host;

void tw_host_claim(lua_State *L)
{
    static lua_State *owner;
    lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
    lua_State *main_thread = lua_tothread(L, -1);
    lua_pop(L, 1);
    if (!owner)
        owner = tw_host = main_thread;
    if (owner != main_thread)
        luaL_error(L, "the event loop belongs to another Lua state");
}

bool tw_try(lua_CFunction fn, void *arg)
{
    lua_pushcfunction(tw_host, fn);
    lua_pushlightuserdata(tw_host, arg);
    if (lua_pcall(tw_host, 1, 0, 0) == LUA_OK)
        return true;
    lua_pop(tw_host, 1);
    return false;
}

void tw_unref(int ref)
{
    luaL_unref(tw_host, LUA_REGISTRYINDEX, ref);
}

void tw_push_hook(lua_State *L, const char *name)
{
    luaL_getsubtable(L, LUA_REGISTRYINDEX, HOOKS);
    lua_getfield(L, -1, name);
    lua_remove(L, -2);
}

void tw_call_hook(lua_State *L, int count)
{
    if (lua_pcall(L, count, 0, 0) == LUA_OK)
        return;
    const char *problem = lua_isstring(L, -1) ? lua_tostring(L, -1) : luaL_typename(L, -1);
    fprintf(stderr, "tidewheel: an error could not be reported: %s\n", problem);
    lua_pop(L, 1);
}

static int l_log(lua_State *L)
{
    const char *const *level_and_message = (const char *const *)lua_touserdata(L, 1);
    tw_push_hook(L, "log");
    lua_pushstring(L, level_and_message[0]);
    lua_pushstring(L, level_and_message[1]);
    lua_call(L, 2, 0);
    return 0;
}

void tw_log(lua_State *L, const char *level, const char *format, ...)
{
    char message[512];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    lua_pushcfunction(L, l_log);
    lua_pushlightuserdata(L, (void *)(const char *[]){level, message});
    tw_call_hook(L, 1);
}

typedef struct known_error {
    int number;
    const char *code, *text; /* without text, the system's */
} known_error;

static const known_error *look_up(int error)
{
    static const known_error known[] = {
        {ECONNRESET, "reset", NULL},
        {EPIPE, "reset", "connection reset by peer"},
        {ECONNABORTED, "closed", "connection closed"},
        {ECONNREFUSED, "refused", NULL},
        {ENETUNREACH, "unreachable", NULL},
        {EHOSTUNREACH, "unreachable", NULL},
        {ETIMEDOUT, "timeout", "timed out"},
        {ETIME, "timeout", "the peer stopped reading"},
        {EPROTO, "tls", "TLS failed"},
        {EBADMSG, "corrupt", "the compressed input is corrupt"},
        {EMSGSIZE, "too_long", "a line went on without end"},
        {-TW_EVICTED, "full", "stalled longest when the spool was full"},
        {ENOBUFS, "no_memory", NULL},
        {ENODATA, "io", "a file shrank while it was being sent"},
        {ENOSPC, "no_space", NULL},
        {ENOMEM, "no_memory", NULL},
        {EMFILE, "no_descriptors", NULL},
        {ENFILE, "no_descriptors", NULL},
        {ENOENT, "not_found", NULL},
        {ENOTDIR, "not_found", NULL},
        {EACCES, "denied", NULL},
        {EPERM, "denied", NULL},
        {EADDRINUSE, "in_use", NULL},
        {EADDRNOTAVAIL, "bad_address", NULL},
        {0, "io", NULL},
    };
    const known_error *entry = known;
    while (entry->number && entry->number != -error)
        entry++;
    return entry;
}

const char *tw_error_code(int error)
{
    return look_up(error)->code;
}

const char *tw_error_text(int error)
{
    static _Thread_local char text[128];
    if (look_up(error)->text)
        return look_up(error)->text;
    snprintf(text, sizeof text, "%s", strerror(-error));
    text[0] = (char)tolower((unsigned char)text[0]);
    return text;
}

int tw_push_failure(lua_State *L, const char *what, const char *text, const char *code)
{
    luaL_pushfail(L);
    lua_pushfstring(L, "%s: %s", what, text);
    lua_pushstring(L, code);
    return 3;
}

int tw_push_errno(lua_State *L, const char *what, int error)
{
    return tw_push_failure(L, what, tw_error_text(error), tw_error_code(error));
}

void tw_convert_units(lua_State *L, int arg)
{
    tw_push_hook(L, "duration");
    if (!lua_isnil(L, -1)) {
        lua_pushvalue(L, arg);
        lua_call(L, 1, 1);
    }
    if (lua_type(L, -1) == LUA_TNUMBER)
        lua_copy(L, -1, arg);
    lua_pop(L, 1);
}

tw_time tw_opt_duration(lua_State *L, int arg)
{
    static const lua_Number CENTURY_MS = 100 * 365.25 * 24 * 3600 * 1000;
    if (lua_isnoneornil(L, arg))
        return TW_NEVER;
    if (lua_type(L, arg) == LUA_TSTRING)
        tw_convert_units(L, arg);
    lua_Number ms = luaL_checknumber(L, arg);
    luaL_argcheck(L, ms >= 0, arg, "a duration cannot be negative");
    return ms > CENTURY_MS ? TW_NEVER : (tw_time)(ms * (lua_Number)TW_MS);
}

const char *tw_check_text(lua_State *L, int arg)
{
    size_t len;
    const char *text = luaL_checklstring(L, arg, &len);
    luaL_argcheck(L, strlen(text) == len, arg, "contains a NUL");
    return text;
}

bool tw_is_callable(lua_State *L, int arg)
{
    if (lua_isfunction(L, arg))
        return true;
    if (lua_isnone(L, arg) || luaL_getmetafield(L, arg, "__call") == LUA_TNIL)
        return false;
    lua_pop(L, 1);
    return true;
}

void tw_check_callable(lua_State *L, int arg)
{
    luaL_argexpected(L, tw_is_callable(L, arg), arg, "function");
}

/* core.is_callable(value) -> boolean */
static int l_is_callable(lua_State *L)
{
    lua_pushboolean(L, tw_is_callable(L, 1));
    return 1;
}

void tw_open_host(lua_State *L)
{
    tw_host_claim(L);
    luaL_getsubtable(L, LUA_REGISTRYINDEX, HOOKS);
    lua_setfield(L, -2, "hooks");
    lua_pushcfunction(L, l_is_callable);
    lua_setfield(L, -2, "is_callable");
}
