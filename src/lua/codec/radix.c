/* tidewheel.core.radix: bytes as base64 and as hexadecimal (RFC 4648). */
#include "tidewheel.h"

#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <string.h>

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static tw_slice l_check_input(lua_State *L)
{
    tw_slice input = tw_check_slice(L, 1);
    luaL_argcheck(L, input.len <= INT_MAX / 2, 1, "too long");
    return input;
}

static int l_fail(lua_State *L, const char *message)
{
    luaL_pushfail(L);
    lua_pushstring(L, message);
    lua_pushliteral(L, "invalid");
    return 3;
}

/* The two alphabets differ only in their last two digits. */
static void respell(char *text, size_t len, const char from[2], const char to[2])
{
    for (size_t i = 0; i < len; i++)
        text[i] = (char)(text[i] == from[0] ? to[0] : text[i] == from[1] ? to[1] : text[i]);
}

static int l_encode(lua_State *L, bool for_url)
{
    tw_slice bytes = l_check_input(L);
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, (bytes.len + 2) / 3 * 4 + 1);
    size_t size = (size_t)EVP_EncodeBlock((unsigned char *)out, (const unsigned char *)bytes.data,
                                          (int)bytes.len);
    if (for_url) {
        size = (bytes.len * 4 + 2) / 3;
        respell(out, size, "+/", "-_");
    }
    luaL_pushresultsize(&buffer, size);
    return 1;
}

/* OpenSSL alone would allow spaces and misplaced padding. */
static int l_decode(lua_State *L, bool for_url)
{
    tw_slice text = l_check_input(L);
    size_t digits = strspn(text.data, for_url ? LETTERS "-_" : LETTERS "+/");
    size_t padding = strspn(text.data + digits, "="), whole = (digits + 3) / 4 * 4;
    bool is_padded_well = text.len == whole || (for_url && padding == 0);
    if (digits + padding != text.len || digits % 4 == 1 || !is_padded_well)
        return l_fail(L, for_url ? "not base64url" : "not base64");

    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, for_url ? 2 * whole : whole);
    if (for_url) {
        char *standard = memcpy(out + whole, text.data, digits);
        memset(standard + digits, '=', whole - digits);
        respell(standard, digits, "-_", "+/");
        text.data = standard;
    }
    EVP_DecodeBlock((unsigned char *)out, (const unsigned char *)text.data, (int)whole);
    luaL_pushresultsize(&buffer, digits * 3 / 4);
    return 1;
}

static int l_base64(lua_State *L)
{
    return l_encode(L, false);
}

static int l_base64url(lua_State *L)
{
    return l_encode(L, true);
}

static int l_from_base64(lua_State *L)
{
    return l_decode(L, false);
}

static int l_from_base64url(lua_State *L)
{
    return l_decode(L, true);
}

static int l_hex(lua_State *L)
{
    tw_slice bytes = l_check_input(L);
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, 2 * bytes.len);
    for (size_t i = 0; i < bytes.len; i++) {
        *out++ = "0123456789abcdef"[(unsigned char)bytes.data[i] >> 4];
        *out++ = "0123456789abcdef"[bytes.data[i] & 15];
    }
    luaL_pushresultsize(&buffer, 2 * bytes.len);
    return 1;
}

static int l_from_hex(lua_State *L)
{
    tw_slice text = l_check_input(L);
    if (text.len % 2 != 0 || strspn(text.data, "0123456789abcdefABCDEF") != text.len)
        return l_fail(L, "not hexadecimal");
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, text.len / 2);
    for (size_t i = 0; i < text.len; i += 2)
        *out++ = (char)(OPENSSL_hexchar2int((unsigned char)text.data[i]) << 4 |
                        OPENSSL_hexchar2int((unsigned char)text.data[i + 1]));
    luaL_pushresultsize(&buffer, text.len / 2);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_radix(lua_State *L)
{
    static const luaL_Reg functions[] = {{"base64", l_base64},
                                         {"from_base64", l_from_base64},
                                         {"base64url", l_base64url},
                                         {"from_base64url", l_from_base64url},
                                         {"hex", l_hex},
                                         {"from_hex", l_from_hex},
                                         {0}};
    luaL_newlib(L, functions);
    return 1;
}
