/* tidewheel.core.redis: commands, and hiredis's reader of replies. The connections are ours. */
#include "lua/db/number_text.h"

#include <hiredis/hiredis.h>

#define CODEC_TYPE "tw.RedisCodec"

/* What hiredis allocates is kept here, so that an error of Lua's cannot leak it. */
typedef struct codec {
    redisReader *reader;
    void *reply;
} codec;

static void drop_reply(codec *c)
{
    freeReplyObject(c->reply);
    c->reply = NULL;
}

static codec *l_check_codec(lua_State *L)
{
    codec *c = luaL_checkudata(L, 1, CODEC_TYPE);
    luaL_argcheck(L, c->reader, 1, "the codec is closed");
    drop_reply(c);
    return c;
}

static void l_add_count(luaL_Buffer *text, char kind, size_t count)
{
    tw_digits digits;
    luaL_addchar(text, kind);
    luaL_addlstring(text, digits, tw_decimal_from_integer(digits, (int64_t)count));
    luaL_addlstring(text, "\r\n", 2);
}

/* redis.format(word, ...) -> bytes. A word is a string or a number. */
static int l_format(lua_State *L)
{
    enum { LONG_WORD = 1024 };
    luaL_checkany(L, 1);
    int count = lua_gettop(L);
    luaL_Buffer text;
    luaL_buffinit(L, &text);
    l_add_count(&text, '*', (size_t)count);
    for (int i = 1; i <= count; i++) {
        if (lua_type(L, i) == LUA_TNUMBER) {
            lua_pushstring(L, tw_number_text(L, i, (tw_digits){0}));
            lua_replace(L, i);
        }
        size_t len;
        const char *word = luaL_checklstring(L, i, &len);
        l_add_count(&text, '$', len);
        if (len < LONG_WORD) {
            luaL_addlstring(&text, word, len);
        } else { /* the buffer would copy it twice */
            luaL_pushresult(&text);
            luaL_checkstack(L, LUA_MINSTACK, "the command is too long");
            lua_pushvalue(L, i);
            luaL_buffinit(L, &text);
        }
        luaL_addlstring(&text, "\r\n", 2);
    }
    luaL_pushresult(&text);
    lua_concat(L, lua_gettop(L) - count);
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
    drop_reply(c);
    return 1;
}

static int l_free(lua_State *L)
{
    codec *c = luaL_checkudata(L, 1, CODEC_TYPE);
    drop_reply(c);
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

TW_EXPORT int luaopen_tidewheel_core_redis(lua_State *L)
{
    static const luaL_Reg methods[] = {{"next", l_next}, {NULL, NULL}};
    static const luaL_Reg functions[] = {{"format", l_format}, {"codec", l_codec}, {NULL, NULL}};
    luaL_newmetatable(L, CODEC_TYPE);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    lua_pushcfunction(L, l_free);
    lua_setfield(L, -2, "__gc");
    luaL_newlib(L, functions);
    return 1;
}
