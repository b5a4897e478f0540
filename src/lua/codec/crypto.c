/* tidewheel.core.crypto: OpenSSL's digests, HMAC, random bytes and AES-256-GCM. */
#include "tidewheel.h"

#include <limits.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <string.h>

#define HASHER_TYPE "tw.Hasher"

enum { KEY_SIZE = 32, NONCE_SIZE = 12, TAG_SIZE = 16 };

/* A digest or an HMAC that is under way. It has one of the two, or neither once it has finished. */
typedef struct hasher {
    EVP_MD_CTX *digest;
    EVP_MAC_CTX *mac;
} hasher;

/* An error left in OpenSSL's queue would be blamed on the next TLS connection. */
static void l_require(lua_State *L, bool worked, const char *what)
{
    if (worked)
        return;
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    luaL_error(L, "OpenSSL cannot %s: %s", what, reason ? reason : "out of memory");
}

static int l_release(lua_State *L)
{
    hasher *self = luaL_checkudata(L, 1, HASHER_TYPE);
    EVP_MD_CTX_free(self->digest);
    EVP_MAC_CTX_free(self->mac);
    *self = (hasher){0};
    return 0;
}

static bool start_mac(hasher *self, const char *name, tw_slice key)
{
    OSSL_PARAM params[] = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char *)name, 0),
                           OSSL_PARAM_END};
    EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    self->mac = hmac ? EVP_MAC_CTX_new(hmac) : NULL;
    EVP_MAC_free(hmac);
    return self->mac && EVP_MAC_init(self->mac, (const unsigned char *)key.data, key.len, params);
}

/* Pushes a hasher for the algorithm that argument 1 names. It is an HMAC if there is a key. */
static hasher *l_push_hasher(lua_State *L, const tw_slice *key)
{
    const char *name = luaL_checkstring(L, 1);
    hasher *self = lua_newuserdatauv(L, sizeof *self, 0);
    *self = (hasher){0};
    luaL_setmetatable(L, HASHER_TYPE);

    EVP_MD *md = EVP_MD_fetch(NULL, name, NULL);
    if (!md || EVP_MD_get_size(md) <= 0 || EVP_MD_get_flags(md) & EVP_MD_FLAG_XOF) {
        EVP_MD_free(md);
        ERR_clear_error();
        luaL_argerror(L, 1, "the name of a digest expected, such as \"sha256\"");
    }
    bool started =
        key ? start_mac(self, name, *key)
            : (self->digest = EVP_MD_CTX_new()) && EVP_DigestInit_ex2(self->digest, md, NULL);
    EVP_MD_free(md);
    l_require(L, started, "start a digest");
    return self;
}

static void l_feed(lua_State *L, hasher *self, tw_slice bytes)
{
    const unsigned char *data = (const unsigned char *)bytes.data;
    l_require(L,
              self->mac ? EVP_MAC_update(self->mac, data, bytes.len)
                        : EVP_DigestUpdate(self->digest, data, bytes.len),
              "compute a digest");
}

static int l_push_result(lua_State *L, hasher *self)
{
    unsigned char result[EVP_MAX_MD_SIZE];
    size_t size = self->mac ? 0 : (size_t)EVP_MD_CTX_get_size(self->digest);
    l_require(L,
              self->mac ? EVP_MAC_final(self->mac, result, &size, sizeof result)
                        : EVP_DigestFinal_ex(self->digest, result, NULL),
              "compute a digest");
    lua_pushlstring(L, (const char *)result, size);
    return 1;
}

/*
 * Finding an algorithm costs more than hashing a short message, so `digest` and `hmac` each keep a
 * hasher for every name, in their upvalue. This gives that hasher, ready for a new message.
 */
static hasher *l_kept_hasher(lua_State *L, const tw_slice *key)
{
    lua_pushvalue(L, 1);
    lua_rawget(L, lua_upvalueindex(1));
    hasher *self = lua_touserdata(L, -1);
    if (self && (self->digest || self->mac)) {
        l_require(L,
                  key ? EVP_MAC_init(self->mac, (const unsigned char *)key->data, key->len, NULL)
                      : EVP_DigestInit_ex2(self->digest, NULL, NULL),
                  "start a digest");
        return self;
    }
    lua_pushvalue(L, 1);
    self = l_push_hasher(L, key);
    lua_rawset(L, lua_upvalueindex(1));
    return self;
}

/* crypto.digest(algorithm, bytes) -> bytes */
static int l_digest(lua_State *L)
{
    tw_slice bytes = tw_check_slice(L, 2);
    hasher *self = l_kept_hasher(L, NULL);
    l_feed(L, self, bytes);
    return l_push_result(L, self);
}

/* crypto.hmac(algorithm, key, bytes) -> bytes */
static int l_hmac(lua_State *L)
{
    tw_slice key = tw_check_slice(L, 2), bytes = tw_check_slice(L, 3);
    hasher *self = l_kept_hasher(L, &key);
    l_feed(L, self, bytes);
    return l_push_result(L, self);
}

/* crypto.hasher(algorithm, [key]) -> hasher. A key that is nil is a mistake, not a plain digest. */
static int l_hasher(lua_State *L)
{
    tw_slice key = lua_isnone(L, 2) ? (tw_slice){0} : tw_check_slice(L, 2);
    l_push_hasher(L, key.data ? &key : NULL);
    return 1;
}

static hasher *l_check_hasher(lua_State *L)
{
    hasher *self = luaL_checkudata(L, 1, HASHER_TYPE);
    if (!self->digest && !self->mac)
        luaL_error(L, "the hasher has finished: make another");
    return self;
}

/* hasher:update(bytes) -> hasher */
static int l_update(lua_State *L)
{
    tw_slice bytes = tw_check_slice(L, 2);
    l_feed(L, l_check_hasher(L), bytes);
    lua_settop(L, 1);
    return 1;
}

/* hasher:finish() -> bytes */
static int l_finish(lua_State *L)
{
    l_push_result(L, l_check_hasher(L));
    l_release(L);
    return 1;
}

/* crypto.random(count) -> bytes */
static int l_random(lua_State *L)
{
    lua_Integer count = luaL_checkinteger(L, 1);
    luaL_argcheck(L, count > 0 && count <= 1 << 24, 1, "a count from 1 to 16777216 expected");
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, (size_t)count);
    l_require(L, RAND_bytes((unsigned char *)out, (int)count) == 1, "make random bytes");
    luaL_pushresultsize(&buffer, (size_t)count);
    return 1;
}

/* crypto.equal(a, b) -> boolean. A secret that is missing equals nothing, not even another. */
static int l_equal(lua_State *L)
{
    bool is_missing = !lua_toboolean(L, 1) || !lua_toboolean(L, 2);
    tw_slice a = is_missing ? TW_SLICE("") : tw_check_slice(L, 1);
    tw_slice b = is_missing ? TW_SLICE("") : tw_check_slice(L, 2);
    lua_pushboolean(L, !is_missing && a.len == b.len && CRYPTO_memcmp(a.data, b.data, a.len) == 0);
    return 1;
}

typedef struct gcm_job {
    tw_slice key, nonce, input, context;
} gcm_job;

static gcm_job l_check_job(lua_State *L)
{
    gcm_job job;
    job.key = tw_check_slice(L, 1);
    job.nonce = tw_check_slice(L, 2);
    job.input = tw_check_slice(L, 3);
    job.context.data = luaL_optlstring(L, 4, "", &job.context.len);
    luaL_argcheck(L, job.key.len == KEY_SIZE, 1, "a key of 32 bytes expected");
    luaL_argcheck(L, job.nonce.len == NONCE_SIZE, 2, "a nonce of 12 bytes expected");
    luaL_argcheck(L, job.input.len <= INT_MAX, 3, "too long");
    luaL_argcheck(L, job.context.len <= INT_MAX, 4, "too long");
    return job;
}

/* Writes `tag` when it encrypts, and checks it otherwise. Returns whether the tag was right. */
static bool l_run_gcm(lua_State *L, const gcm_job *job, bool encrypts, char *out, char *tag)
{
    typedef const unsigned char *bytes;
    int size;
    EVP_CIPHER_CTX *gcm = EVP_CIPHER_CTX_new();
    bool worked =
        gcm &&
        EVP_CipherInit_ex2(gcm, EVP_aes_256_gcm(), (bytes)job->key.data, (bytes)job->nonce.data,
                           encrypts, NULL) &&
        EVP_CipherUpdate(gcm, NULL, &size, (bytes)job->context.data, (int)job->context.len) &&
        EVP_CipherUpdate(gcm, (unsigned char *)out, &size, (bytes)job->input.data,
                         (int)job->input.len) &&
        (encrypts || EVP_CIPHER_CTX_ctrl(gcm, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, tag));
    bool is_right = worked && EVP_CipherFinal_ex(gcm, (unsigned char *)out, &size);
    if (encrypts)
        worked = is_right && EVP_CIPHER_CTX_ctrl(gcm, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag);
    EVP_CIPHER_CTX_free(gcm);
    l_require(L, worked, "run AES-256-GCM");
    return is_right;
}

/* crypto.encrypt(key, nonce, bytes, [context]) -> the ciphertext, followed by its tag */
static int l_encrypt(lua_State *L)
{
    gcm_job job = l_check_job(L);
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, job.input.len + TAG_SIZE);
    l_run_gcm(L, &job, true, out, out + job.input.len);
    luaL_pushresultsize(&buffer, job.input.len + TAG_SIZE);
    return 1;
}

/* crypto.decrypt(key, nonce, encrypted, [context]) -> bytes | nil, message, code */
static int l_decrypt(lua_State *L)
{
    gcm_job job = l_check_job(L);
    if (job.input.len >= TAG_SIZE) {
        char tag[TAG_SIZE];
        job.input.len -= TAG_SIZE;
        memcpy(tag, job.input.data + job.input.len, TAG_SIZE);
        luaL_Buffer buffer;
        if (l_run_gcm(L, &job, false, luaL_buffinitsize(L, &buffer, job.input.len), tag)) {
            luaL_pushresultsize(&buffer, job.input.len);
            return 1;
        }
        ERR_clear_error();
    }
    luaL_pushfail(L);
    lua_pushliteral(L, "the message was changed, or was made with another key or context");
    lua_pushliteral(L, "invalid");
    return 3;
}

TW_EXPORT int luaopen_tidewheel_core_crypto(lua_State *L)
{
    static const luaL_Reg methods[] = {{"update", l_update}, {"finish", l_finish}, {0}};
    static const luaL_Reg functions[] = {{"hasher", l_hasher},   {"random", l_random},
                                         {"equal", l_equal},     {"encrypt", l_encrypt},
                                         {"decrypt", l_decrypt}, {0}};
    luaL_newmetatable(L, HASHER_TYPE);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    lua_pushcfunction(L, l_release);
    lua_setfield(L, -2, "__gc");

    luaL_newlib(L, functions);
    lua_newtable(L);
    lua_pushcclosure(L, l_digest, 1);
    lua_setfield(L, -2, "digest");
    lua_newtable(L);
    lua_pushcclosure(L, l_hmac, 1);
    lua_setfield(L, -2, "hmac");
    return 1;
}
