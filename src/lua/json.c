/* tidewheel.core.json: Lua values to and from JSON (RFC 8259), through yajl. */
#include "lua/json.h"

#include <string.h>

/* Comes before each block, and aligns it: yajl stores nothing wider than a pointer. */
typedef struct block_header {
    size_t size;
} block_header;

void *tw_json_arena_resize(void *context, void *block, size_t size)
{
    tw_json_arena *arena = context;
    size_t need = (size / sizeof(block_header) + 2) * sizeof(block_header);
    block_header *header;
    if (need <= sizeof arena->first - arena->used) {
        header = (block_header *)(arena->first + arena->used);
        arena->used += need;
    } else {
        header = lua_newuserdatauv(arena->L, need, 1);
        lua_pushvalue(arena->L, arena->slot);
        lua_setiuservalue(arena->L, -2, 1);
        lua_replace(arena->L, arena->slot);
    }
    header->size = size;
    if (block) {
        size_t old_size = ((block_header *)block)[-1].size;
        memcpy(header + 1, block, old_size < size ? old_size : size);
    }
    return header + 1;
}

static void *arena_allocate(void *arena, size_t size)
{
    return tw_json_arena_resize(arena, NULL, size);
}

static void arena_release(void *arena, void *block)
{
    (void)arena;
    (void)block;
}

void tw_json_arena_init(lua_State *L, tw_json_arena *arena)
{
    lua_pushnil(L);
    arena->L = L;
    arena->for_yajl =
        (yajl_alloc_funcs){arena_allocate, tw_json_arena_resize, arena_release, arena};
    arena->slot = lua_gettop(L);
    arena->used = 0;
}

/* json.array([list]) -> list */
static int l_array(lua_State *L)
{
    if (lua_isnoneornil(L, 1)) {
        lua_settop(L, 0);
        lua_newtable(L);
    }
    luaL_checktype(L, 1, LUA_TTABLE);
    if (lua_getmetatable(L, 1) && !lua_rawequal(L, -1, TW_JSON_ARRAY_MARK))
        return luaL_argerror(L, 1, "the table already has a metatable");
    lua_settop(L, 1);
    lua_pushvalue(L, TW_JSON_ARRAY_MARK);
    lua_setmetatable(L, 1);
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_json(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"array", l_array}, {"decode", tw_json_decode}, {"encode", tw_json_encode}, {NULL, NULL}};
    lua_newtable(L);
    luaL_newmetatable(L, "tidewheel.json.array");
    luaL_setfuncs(L, functions, 1);
    lua_pushlightuserdata(L, NULL);
    lua_setfield(L, -2, "null");
    return 1;
}
