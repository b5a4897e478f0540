/* Runs mbox.lua, which has the properties, on the real modules that import and export mail. */
#include "fuzz.h"
#include "tidewheel.h"

#include <inttypes.h>
#include <lualib.h>

int luaopen_tidewheel_core_dot(lua_State *L);
int luaopen_tidewheel_core_mail(lua_State *L);

/* libFuzzer sees no branch of Lua code by itself, so each step from line to line counts here. */
__attribute__((section("__libfuzzer_extra_counters"))) static uint8_t steps[1 << 14];

static void count_step(lua_State *L, lua_Debug *where)
{
    static size_t previous;
    lua_getinfo(L, "S", where);
    size_t line = (size_t)where->currentline * 131 + where->srclen * 7919;
    steps[(line ^ previous) % sizeof steps]++;
    previous = line / 2;
}

/* These spare linking the reactor and OpenSSL. An id only has to follow from its text. */
int tw_conn_scan(lua_State *L, const tw_scanner *scanner)
{
    return luaL_error(L, "%s needs a connection", scanner->name);
}

static int l_digest(lua_State *L)
{
    uint64_t digest = 1;
    char hex[65];
    note(&digest, tw_check_slice(L, 1));
    snprintf(hex, sizeof hex, "%016" PRIx64 "%048d", digest, 0);
    lua_pushstring(L, hex);
    return 1;
}

static int l_open_crypto(lua_State *L)
{
    static const luaL_Reg functions[] = {{"sha256_hex", l_digest}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static lua_State *L;
    if (!L) {
        L = luaL_newstate();
        luaL_openlibs(L);
        luaL_requiref(L, "tidewheel.core.dot", luaopen_tidewheel_core_dot, false);
        luaL_requiref(L, "tidewheel.core.mail", luaopen_tidewheel_core_mail, false);
        luaL_requiref(L, "tidewheel.crypto", l_open_crypto, false);
        if (luaL_dofile(L, "spec/fuzz/mbox.lua"))
            lua_error(L);
        lua_sethook(L, count_step, LUA_MASKLINE, 0);
    }
    tw_slice in = {(const char *)data, size};
    lua_pushvalue(L, -1);
    lua_pushinteger(L, (lua_Integer)take_byte(&in));
    lua_pushinteger(L, (lua_Integer)take_byte(&in));
    lua_pushlstring(L, in.data, in.len);
    lua_call(L, 3, 0); /* unprotected, so an error aborts */
    return 0;
}
