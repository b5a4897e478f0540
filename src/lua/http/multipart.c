/* tidewheel.core.multipart: the scanner for uploads. */
#include "wire/http/multipart.h"
#include "tidewheel.h"

/* multipart.next(text, offset, delimiter, max_head) -> kind, length | nil if more must come */
static int l_next(lua_State *L)
{
    static const char *const kinds[] = {NULL, "content", "head", "end", "bad"};
    tw_slice text = tw_check_slice(L, 1), delimiter = tw_check_slice(L, 3);
    size_t offset = (size_t)luaL_checkinteger(L, 2), max_head = (size_t)luaL_checkinteger(L, 4),
           len;
    luaL_argcheck(L, offset <= text.len, 2, "out of range");
    lua_pushstring(
        L, kinds[tw_multipart_next(tw_slice_from(text, offset), delimiter, max_head, &len)]);
    lua_pushinteger(L, (lua_Integer)len);
    return 2;
}

TW_EXPORT int luaopen_tidewheel_core_multipart(lua_State *L)
{
    static const luaL_Reg functions[] = {{"next", l_next}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
