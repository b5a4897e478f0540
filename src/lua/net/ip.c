/* tidewheel.core.ip: IP addresses as bytes. */
#include "tidewheel.h"

#include <arpa/inet.h>
#include <string.h>
#include <sys/socket.h>

/* ip.parse(text) -> 16 bytes | nil. An IPv4 address comes in its IPv6 form, ::ffff:a.b.c.d. */
static int l_parse(lua_State *L)
{
    size_t len;
    const char *text = luaL_checklstring(L, 1, &len);
    luaL_argcheck(L, strlen(text) == len, 1, "it holds a NUL");
    unsigned char bytes[16] = {[10] = 0xFF, [11] = 0xFF};
    if (strchr(text, ':') ? inet_pton(AF_INET6, text, bytes) : inet_pton(AF_INET, text, bytes + 12))
        lua_pushlstring(L, (const char *)bytes, sizeof bytes);
    else
        luaL_pushfail(L);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_ip(lua_State *L)
{
    static const luaL_Reg functions[] = {{"parse", l_parse}, {0}};
    luaL_newlib(L, functions);
    return 1;
}
