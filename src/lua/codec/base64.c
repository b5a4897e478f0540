/* tidewheel.core.base64 (RFC 4648 section 4). */
#include "tidewheel.h"

#include <limits.h>
#include <openssl/evp.h>
#include <string.h>

#define ALPHABET "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

static const char *l_check_input(lua_State *L, size_t *len)
{
    const char *input = luaL_checklstring(L, 1, len);
    luaL_argcheck(L, *len <= INT_MAX / 2, 1, "too long");
    return input;
}

/* base64.encode(bytes) -> text */
static int l_encode(lua_State *L)
{
    size_t len;
    const char *bytes = l_check_input(L, &len);
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, (len + 2) / 3 * 4 + 1);
    int size = EVP_EncodeBlock((unsigned char *)out, (const unsigned char *)bytes, (int)len);
    luaL_pushresultsize(&buffer, (size_t)size);
    return 1;
}

/* base64.decode(text) -> bytes | nil. OpenSSL alone would allow spaces and misplaced padding. */
static int l_decode(lua_State *L)
{
    size_t len;
    const char *text = l_check_input(L, &len);
    size_t digits = strspn(text, ALPHABET), padding = strspn(text + digits, "=");
    if (len % 4 != 0 || digits + padding != len || padding > 2) {
        luaL_pushfail(L);
        return 1;
    }
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, len);
    int size = EVP_DecodeBlock((unsigned char *)out, (const unsigned char *)text, (int)len);
    luaL_pushresultsize(&buffer, (size_t)size - padding);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_base64(lua_State *L)
{
    static const luaL_Reg functions[] = {{"encode", l_encode}, {"decode", l_decode}, {0}};
    luaL_newlib(L, functions);
    return 1;
}
