/* tidewheel.core.certificate: what an operator needs to know of a certificate. */
#include "lua/runtime/module.h"

#include <limits.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdbool.h>

enum { DAY = 24 * 60 * 60 };

/* certificate.seconds_left(pem) -> seconds | nil. Of the first in the text; below 0 once past. */
static int l_seconds_left(lua_State *L)
{
    size_t len;
    const char *pem = luaL_checklstring(L, 1, &len);
    BIO *input = len <= INT_MAX ? BIO_new_mem_buf(pem, (int)len) : NULL;
    /* With a passphrase given, OpenSSL never asks the terminal for one. */
    X509 *certificate = input ? PEM_read_bio_X509(input, NULL, NULL, "") : NULL;
    int days = 0, seconds = 0;
    bool known =
        certificate && ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(certificate));
    X509_free(certificate);
    BIO_free(input);
    ERR_clear_error();
    if (known)
        lua_pushinteger(L, (lua_Integer)days * DAY + seconds);
    else
        lua_pushnil(L);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_certificate(lua_State *L)
{
    static const luaL_Reg functions[] = {{"seconds_left", l_seconds_left}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
