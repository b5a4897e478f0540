/* tidewheel.core.wildmat */
#include "wire/mail/wildmat.h"
#include "tidewheel.h"

enum { PATTERN = 1, TEXT, PATTERN_LEFT, TEXT_LEFT }; /* the stack of match_one */

static int l_match(lua_State *L)
{
    size_t wildmat_len, len;
    const char *wildmat = luaL_checklstring(L, 1, &wildmat_len);
    const char *text = luaL_checklstring(L, 2, &len);
    lua_pushboolean(L, tw_wildmat_match(wildmat, wildmat_len, text, len));
    return 1;
}

/* The last bytes of a string: as many as the stack has at `count`, or else all. */
static tw_slice l_check_tail(lua_State *L, int arg, int count)
{
    tw_slice all;
    all.data = luaL_checklstring(L, arg, &all.len);
    return lua_isnone(L, count) ? all : tw_slice_from(all, all.len - lua_tointeger(L, count));
}

static int l_match_rest(lua_State *L)
{
    tw_slice pattern = l_check_tail(L, PATTERN, PATTERN_LEFT);
    tw_slice text = l_check_tail(L, TEXT, TEXT_LEFT);
    tw_wildmat_verdict verdict;
    while ((verdict = tw_wildmat_step(&pattern, &text)) == TW_WILDMAT_UNDECIDED) {
        tw_require_loop(L);
        if (tw_turn_is_over()) {
            lua_settop(L, TEXT);
            lua_pushinteger(L, (lua_Integer)pattern.len);
            lua_pushinteger(L, (lua_Integer)text.len);
            return tw_pace(L, "match_one", l_match_rest);
        }
    }
    lua_pushboolean(L, verdict == TW_WILDMAT_YES);
    return 1;
}

/* wildmat.match_one(pattern, text) -> boolean. Lets other fibers run if it takes long. */
static int l_match_one(lua_State *L)
{
    lua_settop(L, TEXT);
    return l_match_rest(L);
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
