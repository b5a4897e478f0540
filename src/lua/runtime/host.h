/* The one Lua state that the loop belongs to, and the conventions that its bindings share. */
#ifndef TW_LUA_RUNTIME_HOST_H
#define TW_LUA_RUNTIME_HOST_H

#include "lua/runtime/module.h"
#include "reactor/timer.h"

/*
 * The Lua thread that runs the loop, or the main one while no loop runs. C code that was not called
 * from Lua uses this thread, and may allocate in it only under lua_pcall or tw_try: an error would
 * end the loop.
 */
extern lua_State *tw_host;

/* Ties the loop to this Lua state, or raises if it is tied to another. */
void tw_host_claim(lua_State *L);

/* Calls `fn` in the host, with `arg` as light userdata. False if it raised, for lack of memory. */
bool tw_try(lua_CFunction fn, void *arg);

/* Drops a reference into the registry. It neither raises nor collects garbage. */
void tw_unref(int ref);

/* Pushes one of the Lua functions in core.hooks. It allocates nothing. */
void tw_push_hook(lua_State *L, const char *name);

/*
 * Calls the pushed hook with `count` arguments. It cannot wait, and an error in it goes to stderr.
 */
void tw_call_hook(lua_State *L, int count);

/* Logs through tidewheel.log. It does not raise. */
void tw_log(lua_State *L, const char *level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The stable code and the text for a negative errno. */
const char *tw_error_code(int error);
const char *tw_error_text(int error);

/* As tw_push_failure, with the text and the code of a negative errno. */
int tw_push_errno(lua_State *L, const char *what, int error);

/* Replaces a string such as "5s" with its milliseconds. Any other is left as it is. */
void tw_convert_units(lua_State *L, int arg);

/*
 * Reads milliseconds, or a string with a unit. nil and math.huge give TW_NEVER. A negative duration
 * raises.
 */
tw_time tw_opt_duration(lua_State *L, int arg);

/* A string with no NUL in it, fit for a system call. */
const char *tw_check_text(lua_State *L, int arg);

/* A function, or a value with __call. */
bool tw_is_callable(lua_State *L, int arg);
void tw_check_callable(lua_State *L, int arg);

void tw_open_host(lua_State *L);

#endif
