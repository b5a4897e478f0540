/* tidewheel.core.crypt: password hashes, as crypt(3) makes them. */
#include "lua/runtime/module.h"

#include <crypt.h>
#include <errno.h>
#include <openssl/crypto.h>
#include <string.h>

/* crypt.matches(password, hash) -> boolean | nil, message. Too slow for the loop's thread. */
static int l_matches(lua_State *L)
{
    size_t password_len, hash_len;
    const char *password = luaL_checklstring(L, 1, &password_len);
    const char *hash = luaL_checklstring(L, 2, &hash_len);
    struct crypt_data scratch = {0};
    const char *result = crypt_rn(password, hash, &scratch, sizeof scratch);
    /* Memory ran out, or the hash is damaged. Neither says that the password is wrong. */
    int failure = result || errno == ERANGE || *hash != '$' ? 0 : errno;
    lua_pushboolean(L, result && strlen(password) == password_len && strlen(result) == hash_len &&
                           CRYPTO_memcmp(result, hash, hash_len) == 0);
    OPENSSL_cleanse(&scratch, sizeof scratch);
    errno = failure;
    return failure ? luaL_fileresult(L, 0, "cannot hash the password") : 1;
}

/* crypt.hash(password) -> hash | nil, message. The library chooses the method and the salt. */
static int l_hash(lua_State *L)
{
    const char *password = luaL_checkstring(L, 1);
    char setting[CRYPT_GENSALT_OUTPUT_SIZE], hash[CRYPT_OUTPUT_SIZE];
    struct crypt_data scratch = {0};
    const char *result = crypt_gensalt_rn(NULL, 0, NULL, 0, setting, sizeof setting)
                             ? crypt_rn(password, setting, &scratch, sizeof scratch)
                             : NULL;
    if (!result)
        return luaL_fileresult(L, 0, "cannot hash the password");
    memcpy(hash, result, strlen(result) + 1);
    OPENSSL_cleanse(&scratch, sizeof scratch);
    lua_pushstring(L, hash);
    return 1;
}

/* crypt.knows_method(hash) -> boolean */
static int l_knows_method(lua_State *L)
{
    int verdict = crypt_checksalt(luaL_checkstring(L, 1));
    lua_pushboolean(L, verdict != CRYPT_SALT_INVALID && verdict != CRYPT_SALT_METHOD_DISABLED);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_crypt(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"hash", l_hash}, {"matches", l_matches}, {"knows_method", l_knows_method}, {0}};
    luaL_newlib(L, functions);
    return 1;
}
