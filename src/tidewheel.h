/*
 * Tidewheel's interface for C modules: scanners, which read straight from a connection's input,
 * and writers, which add to its output. It is installed as <tidewheel/tidewheel.h>, and the
 * built-in protocols are written on it. The manual's c-modules.md has a whole example.
 *
 * A module links nothing: like Lua's own functions, these come from the process that loads it.
 * A function that "may wait" may yield, so it must be called as `return tw_...(L, ...)`.
 */
#ifndef TW_TIDEWHEEL_H
#define TW_TIDEWHEEL_H

#include "support/slice.h"

#include <lauxlib.h>
#include <lua.h>
#include <stdint.h>

/* Marks a function that other libraries may call, such as a module's luaopen. */
#define TW_EXPORT __attribute__((visibility("default")))

/*
 * Call this first in the luaopen of a module that uses connections. It raises on a thread of
 * tw.offload, from which the functions below must not be called.
 */
TW_EXPORT void tw_require_loop(lua_State *L);

typedef struct tw_conn tw_conn;

/* The connection at `arg`. Raises if that is anything else. */
TW_EXPORT tw_conn *tw_conn_check(lua_State *L, int arg);

/* Pushes an expected failure: nil, "what: text" and `code`. Returns 3. */
TW_EXPORT int tw_push_failure(lua_State *L, const char *what, const char *text, const char *code);

static inline tw_slice tw_check_slice(lua_State *L, int arg)
{
    tw_slice slice;
    slice.data = luaL_checklstring(L, arg, &slice.len);
    return slice;
}

/* Empty unless the value is a string or a number. */
static inline tw_slice tw_to_slice(lua_State *L, int index)
{
    tw_slice slice;
    slice.data = lua_tolstring(L, index, &slice.len);
    return slice.data ? slice : TW_SLICE("");
}

static inline void tw_push_slice(lua_State *L, tw_slice slice)
{
    lua_pushlstring(L, slice.data, slice.len);
}

/* Sets a field of the table on top of the stack. */
static inline void tw_set_integer(lua_State *L, const char *name, lua_Integer value)
{
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

/*
 * Reading.
 *
 * A scanner looks at the unread input. Either it pushes results and returns how many, or it returns
 * TW_NEED_MORE and is called again when more has come. To refuse the input, it returns
 * tw_push_failure(...). Input is consumed only together with results, so a read that is cancelled,
 * fails or raises has consumed nothing.
 *
 * A scanner sees the stack and the upvalues of the function that called tw_conn_scan. Whatever it
 * leaves on the stack is still there at its next call for the same read, so it can resume. It must
 * neither wait nor call Lua code, and it must set its own limit on how much it asks for.
 */

enum {
    TW_NEED_MORE = -1,
    TW_MAX_INPUT = 1 << 30, /* the most that a connection can hold unread */
};

typedef struct tw_scan {
    tw_conn *conn;
    /* All the unread input, which may be none. It can move between calls, so keep offsets. It only
     * grows during a read, unless a second fiber reads too: check offsets other than `seen`. */
    tw_slice in;
    size_t seen; /* an offset for the scanner to keep. It starts at 0, and is at most in.len */
    size_t used; /* with results: how much of `in` to consume */
    size_t need; /* with TW_NEED_MORE, if known: how long `in` must be. It makes reads larger */
} tw_scan;

typedef struct tw_scanner {
    const char *name; /* of the Lua function, for messages */
    int (*scan)(lua_State *L, tw_scan *scan);
    bool has_deadline; /* once a first byte has come, line_timeout limits the wait for the rest */
} tw_scanner;

/*
 * Reads from the connection at index 1 with `scanner`, which must be static. Returns the scanner's
 * results, or nil, message, code if the input ends or the connection is lost first. May wait.
 */
TW_EXPORT int tw_conn_scan(lua_State *L, const tw_scanner *scanner);

/* The same for what has come already. Where tw_conn_scan would wait or fail, it returns 0. */
TW_EXPORT int tw_conn_try_scan(lua_State *L, const tw_scanner *scanner);

/*
 * Writing. A writer checks its arguments, and then queues all of its bytes or none:
 *
 *     if (!tw_conn_begin_write(L, conn, "write_thing", len))
 *         return tw_conn_await_room(L, conn, l_write_thing);
 *     tw_conn_write_bytes(L, conn, ...);
 *     return tw_conn_end_write(L, conn);
 */

/*
 * True if `len` bytes may be queued now, in any number of pieces. `name` must be static. Raises
 * outside a fiber and in one that is cancelled.
 */
TW_EXPORT bool tw_conn_begin_write(lua_State *L, tw_conn *conn, const char *name, size_t len);

/*
 * Returns nil, message, code if the connection is closed or lost. Otherwise it waits, and then
 * calls `writer` again with the stack as it is now. May wait.
 */
TW_EXPORT int tw_conn_await_room(lua_State *L, tw_conn *conn, lua_CFunction writer);

/* Each queues a piece: bytes, which are copied, or the string at `index`. */
TW_EXPORT void tw_conn_write_bytes(lua_State *L, tw_conn *conn, tw_slice bytes);
TW_EXPORT void tw_conn_write_string(lua_State *L, tw_conn *conn, int index);

/* Pushes what conn:write returns: true, or nil, message, code if the connection has failed. */
TW_EXPORT int tw_conn_end_write(lua_State *L, tw_conn *conn);

/*
 * A whole write that never waits, and needs no fiber: `bytes`, and then the string at `index`
 * unless that is 0. Pushes what conn:try_write returns, and returns how many values those are.
 */
TW_EXPORT int tw_conn_try_write(lua_State *L, tw_conn *conn, tw_slice bytes, int index);

/* As conn:guard_end(). */
TW_EXPORT void tw_conn_guard_end(tw_conn *conn);

/* A line of an access log. Texts that are empty, and numbers below zero, are not known. */
typedef struct tw_access_entry {
    tw_slice request, user, referer, agent, id, host, backend;
    const char *client; /* "host:port" to show in place of the connection's peer, or NULL */
    int64_t status, bytes;
    double started; /* from tw.now() */
} tw_access_entry;

/* As access_log:write, for the log at index 1 and the connection at index 2. */
TW_EXPORT void tw_log_access(lua_State *L, const tw_access_entry *entry);

/* True if tw.admit would wait. A scanner can report this, so that Lua calls it only then. */
TW_EXPORT bool tw_is_behind(void);

/* Long work: `if (tw_turn_is_over()) return tw_pace(L, "name", l_go_on);` between its parts. */

/* Counts some tens of microseconds of work. True once the running fiber should let others run. */
TW_EXPORT bool tw_turn_is_over(void);

/* Lets other fibers run, and then calls `next` with the stack as it is now. May wait. */
TW_EXPORT int tw_pace(lua_State *L, const char *name, lua_CFunction next);

#endif
