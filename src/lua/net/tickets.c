/* tidewheel.core.tickets: making and installing the keys of TLS session tickets. */
#include "lua/runtime/module.h"
#include "platform/libc.h"
#include "stream/filters/tls_tickets.h"

#include <string.h>
#include <unistd.h>

/* tickets.generate() -> key */
static int l_generate(lua_State *L)
{
    char key[sizeof(tw_ticket_key)];
    if (getentropy(key, sizeof key) < 0)
        return luaL_error(L, "the system has no random bytes for a ticket key");
    lua_pushlstring(L, key, sizeof key);
    return 1;
}

/* tickets.use(key, older_keys...) */
static int l_use(lua_State *L)
{
    tw_ticket_key keys[TW_TICKET_KEYS];
    int count = lua_gettop(L);
    luaL_argcheck(L, count >= 1 && count <= TW_TICKET_KEYS, 1, "too few or too many keys");
    for (int i = 0; i < count; i++) {
        size_t len;
        const char *key = luaL_checklstring(L, i + 1, &len);
        luaL_argexpected(L, len == sizeof *keys, i + 1, "ticket key");
        memcpy(&keys[i], key, len);
    }
    tw_tickets_use(keys, (size_t)count);
    OPENSSL_cleanse(keys, sizeof keys);
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core_tickets(lua_State *L)
{
    static const luaL_Reg functions[] = {{"generate", l_generate}, {"use", l_use}, {NULL, NULL}};
    luaL_newlib(L, functions);
    lua_pushinteger(L, TW_TICKET_KEYS);
    lua_setfield(L, -2, "MAX");
    return 1;
}
