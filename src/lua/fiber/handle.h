/* A handle is a fiber as a Lua value. It outlives the fiber, to keep its results or its error. */
#ifndef TW_LUA_FIBER_HANDLE_H
#define TW_LUA_FIBER_HANDLE_H

#include "lua/fiber/fiber.h"

#define TW_HANDLE_TYPE "tw.Fiber"

typedef struct tw_handle {
    tw_fiber *fiber; /* NULL once it has ended */
    lua_Integer id;
    int count; /* of the values that it keeps: first the call, later the outcome */
    bool failed;
} tw_handle;

/* Pushes the metatable of all handles, for their methods to be added. */
void tw_handle_new_metatable(lua_State *L);

/* Pushes a handle that keeps the top `count` values, and returns a registry reference to it. */
int tw_handle_new(lua_State *L, int count);

/* Gives the handle on top of the stack, and its reference, to the fiber. */
void tw_handle_attach(lua_State *L, tw_fiber *fiber, int ref);

/* Pushes the values that the handle at `index` keeps, and returns how many they are. */
int tw_handle_unpack(lua_State *L, int index);

/* Pushes a list of the function and arguments that the live handle at `index` was spawned with. */
void tw_handle_push_call(lua_State *L, int index);

/*
 * Detaches the fiber's handle, if it has one, and keeps the top `count` values in it as the
 * outcome. They stay on the stack. It allocates only if there are several.
 */
void tw_handle_settle(lua_State *L, tw_fiber *fiber, int count, bool failed);

/* Pushes the fiber's handle, made if need be. */
void tw_fiber_push(lua_State *L, tw_fiber *fiber);

/* The fiber behind the handle at `arg`, or NULL if it has ended. */
tw_fiber *tw_fiber_check(lua_State *L, int arg);

/* The next_call of a spawned fiber: it makes the call that its handle keeps. */
int tw_fiber_spawned_call(lua_State *L, tw_fiber *fiber);

#endif
