/* tidewheel.core.wildmat */
#include "wire/wildmat.h"
#include "lua/module.h"

static int l_match_with(lua_State *L, bool (*match)(const char *, size_t, const char *, size_t))
{
    size_t pattern_len, len;
    const char *pattern = luaL_checklstring(L, 1, &pattern_len);
    const char *text = luaL_checklstring(L, 2, &len);
    lua_pushboolean(L, match(pattern, pattern_len, text, len));
    return 1;
}

static int l_match(lua_State *L)
{
    return l_match_with(L, tw_wildmat_match);
}

static int l_match_one(lua_State *L)
{
    return l_match_with(L, tw_wildmat_match_one);
}

static int l_is_valid(lua_State *L)
{
    size_t len;
    const char *wildmat = luaL_checklstring(L, 1, &len);
    lua_pushboolean(L, tw_wildmat_is_valid(wildmat, len));
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_wildmat(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"match", l_match}, {"match_one", l_match_one}, {"is_valid", l_is_valid}, {0}};
    luaL_newlib(L, functions);
    return 1;
}
