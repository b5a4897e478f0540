#include "lua/runtime/heap.h"

#include "support/blocks.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/*
 * A collection starts when the heap reaches this percentage of what was live after the last. Ours
 * are slow, so one that starts at 176 ends at about 200, where Lua's own would start.
 */
enum { USUAL_PAUSE = 176, LEAST_PAUSE = 108 };

/*
 * The collector's speed: for every 16 bytes allocated, it visits this many values. At Lua's default
 * of 100 a whole collection fits in a few turns, which clients see as one long pause. Lua rounds
 * this down to a multiple of four, so 4 is the slowest; the heap grows by a third meanwhile.
 */
enum { STEP_MULTIPLIER = 4 };

/*
 * At that speed one finalizer runs for every 160 bytes allocated, so garbage with many finalizers
 * piles up without limit. When a collection leaves the heap HURRY_FACTOR times its lowest size, the
 * next ones run back to back at Lua's default speed, until the heap stops shrinking. Three million
 * dead objects with finalizers then peak at 20 MiB; without this, at 145 MiB.
 */
enum { HURRIED_MULTIPLIER = 100, HURRY_FACTOR = 3, HURRY_SLACK_KIB = 4096, LEAST_HURRIED = 3 };

/* A stack's size when Lua stops an endless recursion: a million slots, half a million calls. */
enum { LARGEST_STACK_KIB = 64 * 1024 };

static int pause_set; /* 0 under stock Lua, or once the user has set the pause */
static bool cycle_has_ended;
static const void *cycle_watcher; /* its finalizer notes each cycle; NULL if it must be made anew */

size_t tw_heap_used, tw_heap_spent;
size_t tw_heap_most = SIZE_MAX;
static bool (*admit_past_limit)(size_t growth);

void tw_heap_limit(size_t bytes, bool (*admit)(size_t growth))
{
    tw_heap_most = bytes;
    admit_past_limit = admit;
}

static __attribute__((noinline)) void *resize(void *block, size_t old_size, size_t size)
{
    size_t used = tw_heap_used + size - old_size;
    if (used > tw_heap_most && size > old_size && !admit_past_limit(size - old_size))
        return NULL;
    void *moved = block ? tw_block_resize(block, old_size, size) : tw_block_take(size);
    if (moved) {
        tw_heap_used = used;
        tw_heap_spent += size;
    }
    return moved;
}

/*
 * The usual case, a new small block, is counted before it is taken, so that taking it is a tail
 * call. If that fails, the count stays too high by those few bytes.
 */
static void *allocate(void *data, void *block, size_t old_size, size_t size)
{
    enum { SMALL = 1024 };
    (void)data;
    if (block && size == 0) {
        tw_heap_used -= old_size;
        tw_block_give_back(block, old_size);
        return NULL;
    }
    if (size == 0)
        return NULL;
    if (block || size > SMALL || tw_heap_used + size > tw_heap_most)
        return resize(block, block ? old_size : 0, size);
    tw_heap_used += size;
    tw_heap_spent += size;
    return tw_block_take(size);
}

static int l_panic(lua_State *L)
{
    fprintf(stderr, "tidewheel: %s\n", lua_isstring(L, -1) ? lua_tostring(L, -1) : "Lua panicked");
    return 0;
}

/*
 * Handles Lua's warnings, such as an error in a finalizer. The control messages "@on" and "@off"
 * are ignored. So is a finalizer's stack overflow: it ran on the full stack of a recursion, which
 * gets a report of its own.
 */
static void warn(void *data, const char *piece, int more)
{
    static char line[4096];
    (void)data;
    size_t len = strlen(line);
    snprintf(line + len, sizeof line - len, "%s", piece);
    if (more)
        return;
    cycle_watcher = NULL; /* it may be the finalizer that failed */
    if (line[0] != '@' && !(strstr(line, "error in __gc") && strstr(line, "stack overflow)")))
        fprintf(stderr, "%s\n", line);
    line[0] = '\0';
}

/* Runs once in each collection: it is the finalizer of a dead object, and sets itself again. */
static int l_note_cycle(lua_State *L)
{
    if (lua_touserdata(L, 1) != cycle_watcher)
        return 0;
    cycle_has_ended = true;
    lua_getmetatable(L, 1);
    lua_setmetatable(L, 1);
    return 0;
}

static int l_watch_cycles(lua_State *L)
{
    const void *watcher = lua_newuserdatauv(L, 0, 0);
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, l_note_cycle);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    lua_pop(L, 1);
    cycle_watcher = watcher;
    return 0;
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
    l_watch_cycles(L);
    return L;
}

/* Changes the collector's step multiplier, unless the user has set another. */
static void l_change_multiplier(lua_State *L, int from, int to)
{
    int before = lua_gc(L, LUA_GCSETSTEPMUL, to);
    if (before != from)
        lua_gc(L, LUA_GCSETSTEPMUL, before);
}

void tw_heap_keep_up(lua_State *L)
{
    static int64_t lowest, last;              /* KiB, after a cycle */
    static int hurried;                       /* cycles */
    if (!cycle_watcher && tw_heap_used > 0) { /* stock Lua's heap is not counted, or paced */
        lua_pushcfunction(L, l_watch_cycles);
        if (lua_pcall(L, 0, 0, 0) != LUA_OK)
            lua_pop(L, 1);
    }
    if (hurried)
        lua_gc(L, LUA_GCSTEP, 0); /* so that no pause comes between the cycles */
    if (!cycle_has_ended)
        return;
    cycle_has_ended = false;
    int64_t kib = lua_gc(L, LUA_GCCOUNT);
    if (hurried >= LEAST_HURRIED && kib > last - last / 16) {
        l_change_multiplier(L, HURRIED_MULTIPLIER, STEP_MULTIPLIER);
        hurried = 0;
        lowest = kib;
    } else if (hurried || kib > HURRY_FACTOR * lowest + HURRY_SLACK_KIB) {
        if (hurried++ == 0)
            l_change_multiplier(L, STEP_MULTIPLIER, HURRIED_MULTIPLIER);
    } else if (kib < lowest) {
        lowest = kib;
    }
    last = kib;
}

/* Two steps, since the first may only finish a collection that has already marked the stack. */
void tw_heap_reclaim_stack(lua_State *L)
{
    lua_gc(L, LUA_GCSTEP, LARGEST_STACK_KIB);
    lua_gc(L, LUA_GCSTEP, LARGEST_STACK_KIB);
}

/*
 * Lua starts a collection when the heap has about doubled. Idle connections are left out of that
 * count; otherwise 10,000 of them would let megabytes of garbage pile up. An idle HTTP connection
 * costs 303 bytes with this and 348 without. The price is more frequent collections.
 */
void tw_heap_discount(lua_State *L, size_t bytes)
{
    int kib = pause_set ? lua_gc(L, LUA_GCCOUNT) : 0;
    if (kib <= 0)
        return;
    int spared = (int)(bytes / 1024 * (USUAL_PAUSE - 100) / (size_t)kib);
    int pause = (USUAL_PAUSE - spared) / 4 * 4; /* as Lua will round it */
    pause = pause < LEAST_PAUSE ? LEAST_PAUSE : pause;
    int before = lua_gc(L, LUA_GCSETPAUSE, pause);
    bool chosen_by_user = before != pause_set;
    if (chosen_by_user)
        lua_gc(L, LUA_GCSETPAUSE, before);
    pause_set = chosen_by_user ? 0 : pause;
}
