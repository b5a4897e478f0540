/* Runs frame.lua, which has the properties, on the frame engine and a connection that is a string.
 */
#include "fuzz.h"
#include "lua/net/conn.h"

#include <lualib.h>

int luaopen_tidewheel_core_frame(lua_State *L);

static tw_slice input;
static size_t step;

/* These spare linking the reactor. The input comes `step` bytes at a time, and moves each time. */
int tw_conn_scan(lua_State *L, const tw_scanner *scanner)
{
    for (size_t arrived = 0; arrived < input.len;) {
        arrived = arrive(input, arrived, step);
        char *copy = copy_of((tw_slice){input.data, arrived});
        tw_scan scan = {.in = {copy, arrived}};
        int results = scanner->scan(L, &scan);
        free(copy);
        if (results != TW_NEED_MORE)
            return results;
        assert(scan.need > arrived);
    }
    return 0;
}

tw_conn *tw_conn_check(lua_State *L, int arg)
{
    (void)L, (void)arg;
    static tw_conn_policy policy = {.max_frame = 1 << 20};
    static tw_conn conn = {.stream.policy = &policy.stream};
    return &conn;
}

/* Nothing here writes to a connection or follows one. */
#define UNUSED(name)                         \
    void unused_##name(void) __asm__(#name); \
    void unused_##name(void)                 \
    {                                        \
        abort();                             \
    }
UNUSED(tw_require_loop)
UNUSED(tw_conn_begin_write)
UNUSED(tw_conn_await_room)
UNUSED(tw_conn_write_bytes)
UNUSED(tw_conn_end_write)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static lua_State *L;
    if (!L) {
        L = luaL_newstate();
        luaL_openlibs(L);
        luaL_requiref(L, "tidewheel.core.frame", luaopen_tidewheel_core_frame, false);
        if (luaL_dofile(L, "spec/fuzz/frame.lua"))
            lua_error(L);
    }
    input = (tw_slice){(const char *)data, size};
    lua_pushvalue(L, -1);
    lua_pushinteger(L, (lua_Integer)take_byte(&input));
    step = 1 + take_byte(&input) % 16;
    lua_pushlstring(L, input.data, input.len);
    lua_call(L, 2, 0); /* unprotected, so an error aborts */
    return 0;
}
