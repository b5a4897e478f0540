#include "lua/heap.h"

#include "reactor/blocks.h"

#include <stdbool.h>
#include <stdio.h>

/* A cycle begins at this percentage of what is live, and so ends near Lua's own 200. */
enum { USUAL_PAUSE = 176, LEAST_PAUSE = 108 };

/*
 * For every 16 bytes allocated, the collector visits this many values. At Lua's own 100 it does
 * 50,000 in a step, and a whole cycle within a few turns, which clients see as one long pause.
 * Lua keeps it in fours. At 4, a cycle still ends by the time the heap has grown by a third more.
 */
enum { STEP_MULTIPLIER = 4 };

static int pause_set; /* 0 if the pace is not ours to set */

static void *allocate(void *data, void *block, size_t old_size, size_t size)
{
    (void)data;
    if (!block)
        return size ? tw_block_take(size) : NULL;
    if (size)
        return tw_block_resize(block, old_size, size);
    tw_block_give_back(block, old_size);
    return NULL;
}

static int l_panic(lua_State *L)
{
    fprintf(stderr, "tidewheel: %s\n", lua_isstring(L, -1) ? lua_tostring(L, -1) : "Lua panicked");
    return 0;
}

/* Such as an error in a finalizer. "@on" and "@off" are for stock Lua. */
static void warn(void *data, const char *piece, int more)
{
    (void)data;
    if (more || piece[0] != '@')
        fprintf(stderr, "%s%s", piece, more ? "" : "\n");
}

lua_State *tw_heap_new_state(void)
{
    lua_State *L = lua_newstate(allocate, NULL);
    if (!L)
        return NULL;
    lua_atpanic(L, l_panic);
    lua_setwarnf(L, warn, NULL);
    lua_gc(L, LUA_GCINC, USUAL_PAUSE, STEP_MULTIPLIER, 0);
    pause_set = USUAL_PAUSE;
    return L;
}

/* Left alone, every idle connection would make room for its own size again in garbage. */
void tw_heap_discount(lua_State *L, size_t bytes)
{
    int kib = pause_set ? lua_gc(L, LUA_GCCOUNT) : 0;
    if (kib <= 0)
        return;
    int spared = (int)(bytes / 1024 * (USUAL_PAUSE - 100) / (size_t)kib);
    int pause = (USUAL_PAUSE - spared) / 4 * 4; /* Lua keeps it in fours */
    pause = pause < LEAST_PAUSE ? LEAST_PAUSE : pause;
    int before = lua_gc(L, LUA_GCSETPAUSE, pause);
    bool chosen_by_user = before != pause_set;
    if (chosen_by_user)
        lua_gc(L, LUA_GCSETPAUSE, before);
    pause_set = chosen_by_user ? 0 : pause;
}
