/* tidewheel.core.version: the release number, which CMakeLists.txt owns. */
#include "lua/runtime/module.h"

TW_EXPORT int luaopen_tidewheel_core_version(lua_State *L)
{
    lua_pushliteral(L, TW_VERSION);
    return 1;
}
