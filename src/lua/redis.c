/* tidewheel_hiredis: hiredis's formatter and reader. The connections are ours.
 * It is a library of its own, so that only those who use Redis load hiredis. */
#include "lua/number_text.h"

#include <hiredis/hiredis.h>
#include <limits.h>

#define CODEC_TYPE "tw.RedisCodec"

/* What hiredis allocates is kept here, so that an error of Lua's cannot leak it. */
typedef struct codec {
    redisReader *reader;
    void *reply;
    char *command;
} codec;

static void drop_leftovers(codec *c)
{
    freeReplyObject(c->reply);
    redisFreeCommand(c->command);
    c->reply = c->command = NULL;
}

static codec *l_check_codec(lua_State *L)
{
    codec *c = luaL_checkudata(L, 1, CODEC_TYPE);
    luaL_argcheck(L, c->reader, 1, "the codec is closed");
    drop_leftovers(c);
    return c;
}

/* codec:format(word, ...) -> bytes. A word is a string or a number. */
static int l_format(lua_State *L)
{
    enum { FEW = 16 };
    const char *few_words[FEW], **words = few_words;
    size_t few_lens[FEW], *lens = few_lens, total = 0;
    int count = lua_gettop(L) - 1;
    luaL_checkany(L, 2);
    if (count > FEW) {
        words = lua_newuserdatauv(L, (size_t)count * sizeof *words, 0);
        lens = lua_newuserdatauv(L, (size_t)count * sizeof *lens, 0);
    }
    for (int i = 0; i < count; i++) {
        if (lua_type(L, i + 2) == LUA_TNUMBER) {
            lua_pushstring(L, tw_number_text(L, i + 2, (tw_digits){0}));
            lua_replace(L, i + 2);
        }
        words[i] = luaL_checklstring(L, i + 2, &lens[i]);
        total += lens[i] + 32;
    }
    luaL_argcheck(L, total < INT_MAX, 2, "the command is too long");
    codec *c = l_check_codec(L);
    long long len = redisFormatCommandArgv(&c->command, count, words, lens);
    if (len < 0)
        return luaL_error(L, "not enough memory");
    lua_pushlstring(L, c->command, (size_t)len);
    drop_leftovers(c);
    return 1;
}

static void l_push_reply(lua_State *L, const redisReply *reply)
{
    luaL_checkstack(L, 3, NULL);
    if (reply->type == REDIS_REPLY_INTEGER) {
        lua_pushinteger(L, reply->integer);
    } else if (reply->type == REDIS_REPLY_ARRAY) {
        lua_createtable(L, (int)reply->elements, 0);
        for (size_t i = 0; i < reply->elements; i++) {
            l_push_reply(L, reply->element[i]);
            lua_rawseti(L, -2, (lua_Integer)i + 1);
        }
    } else if (reply->type == REDIS_REPLY_ERROR) {
        lua_createtable(L, 0, 1);
        lua_pushlstring(L, reply->str, reply->len);
        lua_setfield(L, -2, "error");
    } else if (reply->str) {
        lua_pushlstring(L, reply->str, reply->len);
    } else {
        lua_pushboolean(L, 0);
    }
}

/*
 * codec:next([bytes]) -> reply | nil, if it needs more | nil, message.
 * A null is false, and an error is { error = text }.
 */
static int l_next(lua_State *L)
{
    size_t len;
    const char *bytes = luaL_optlstring(L, 2, "", &len);
    codec *c = l_check_codec(L);
    bool ok = redisReaderFeed(c->reader, bytes, len) == REDIS_OK &&
              redisReaderGetReply(c->reader, &c->reply) == REDIS_OK;
    if (!ok || !c->reply) {
        luaL_pushfail(L);
        lua_pushstring(L, ok ? NULL : c->reader->errstr);
        return 2;
    }
    l_push_reply(L, c->reply);
    drop_leftovers(c);
    return 1;
}

static int l_free(lua_State *L)
{
    codec *c = luaL_checkudata(L, 1, CODEC_TYPE);
    drop_leftovers(c);
    if (c->reader)
        redisReaderFree(c->reader);
    c->reader = NULL;
    return 0;
}

/* redis.codec() -> codec, for one connection */
static int l_codec(lua_State *L)
{
    codec *c = lua_newuserdatauv(L, sizeof *c, 0);
    *c = (codec){0};
    luaL_setmetatable(L, CODEC_TYPE);
    c->reader = redisReaderCreate();
    return c->reader ? 1 : luaL_error(L, "not enough memory");
}

TW_EXPORT int luaopen_tidewheel_hiredis(lua_State *L)
{
    static const luaL_Reg methods[] = {{"format", l_format}, {"next", l_next}, {NULL, NULL}};
    static const luaL_Reg functions[] = {{"codec", l_codec}, {NULL, NULL}};
    luaL_newmetatable(L, CODEC_TYPE);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    lua_pushcfunction(L, l_free);
    lua_setfield(L, -2, "__gc");
    luaL_newlib(L, functions);
    return 1;
}
