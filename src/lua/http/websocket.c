/* tidewheel.core.websocket: reading and making frames. websocket_socket.c has the sockets. */
#include "lua/http/websocket.h"

#include <openssl/rand.h>

#define READER_TYPE "tw.WebSocketReader"

tw_ws_reader tw_ws_check_settings(lua_State *L, int first)
{
    lua_Integer max = luaL_checkinteger(L, first);
    luaL_argcheck(L, max >= 0 && max <= TW_MAX_INPUT / 2, first, "out of range");
    return (tw_ws_reader){.max_message = (uint32_t)max,
                          .expects_masks = lua_toboolean(L, first + 1),
                          .allows_compressed = lua_toboolean(L, first + 2)};
}

/* websocket.reader(max_message, expects_masks, allows_compressed) -> a reader for `scan` */
static int l_reader(lua_State *L)
{
    tw_ws_reader settings = tw_ws_check_settings(L, 1);
    *(tw_ws_reader *)lua_newuserdatauv(L, sizeof settings, 0) = settings;
    luaL_setmetatable(L, READER_TYPE);
    return 1;
}

static int l_free_reader(lua_State *L)
{
    tw_ws_forget(luaL_checkudata(L, 1, READER_TYPE));
    return 0;
}

int tw_ws_scan(lua_State *L, tw_scan *scan, tw_ws_reader *reader, bool leaves)
{
    tw_ws_control control;
    tw_slice in = scan->in;
    int failure = tw_ws_read(reader, &in, &control);
    scan->used = scan->in.len - in.len;
    scan->need = reader->left;
    if (!failure && control.opcode) {
        lua_pushlstring(L, control.payload, control.len);
        return control.opcode;
    }
    int kind = tw_ws_has_message(reader) ? reader->kind : TW_WS_CONTINUATION;
    if (!failure && !kind && !scan->used)
        return TW_NEED_MORE;
    if (failure || !kind || leaves) {
        lua_pushboolean(L, 0);
        return failure ? failure : kind;
    }
    tw_push_slice(L, tw_buf_bytes(&reader->message));
    tw_ws_forget(reader);
    return kind;
}

static size_t l_check_offset(lua_State *L, int arg, tw_slice bytes)
{
    lua_Integer offset = luaL_checkinteger(L, arg);
    luaL_argcheck(L, offset >= 0 && (size_t)offset <= bytes.len, arg, "out of range");
    return (size_t)offset;
}

/* websocket.scan(bytes, reader, offset) -> the offset after what it took, then as tw_ws_scan */
static int l_scan(lua_State *L)
{
    tw_slice bytes = tw_check_slice(L, 1);
    tw_ws_reader *reader = luaL_checkudata(L, 2, READER_TYPE);
    size_t offset = l_check_offset(L, 3, bytes);
    tw_scan scan = {.in = tw_slice_from(bytes, offset)};
    int event = tw_ws_scan(L, &scan, reader, false);
    if (event == TW_NEED_MORE)
        return 0;
    lua_pushinteger(L, (lua_Integer)offset + (lua_Integer)scan.used);
    lua_insert(L, -2);
    lua_pushinteger(L, event);
    return 3;
}

/* websocket.measure(bytes, offset) -> the size of the frame there, its first byte | nothing yet */
static int l_measure(lua_State *L)
{
    const uint64_t ENDLESS = (uint64_t)1 << 62; /* so that sums of sizes cannot wrap */
    tw_slice bytes = tw_check_slice(L, 1);
    tw_ws_header header;
    if (!tw_ws_parse_header(tw_slice_from(bytes, l_check_offset(L, 2, bytes)), &header))
        return 0;
    uint64_t size = header.size + (header.length < ENDLESS ? header.length : ENDLESS);
    lua_pushinteger(L, (lua_Integer)size);
    lua_pushinteger(L, header.first);
    return 2;
}

/*
 * Masks are drawn many at a time, since each call of OpenSSL's costs more than a message. Each is
 * copied to `mask`, since a finalizer may draw again before it has been used.
 */
static const uint8_t *l_next_mask(lua_State *L, uint8_t *mask)
{
    static uint8_t masks[256 * TW_WS_MASK_SIZE];
    static size_t left;
    if (left == 0) {
        if (RAND_bytes(masks, sizeof masks) != 1)
            luaL_error(L, "no random numbers are to be had");
        left = sizeof masks;
    }
    left -= TW_WS_MASK_SIZE;
    return memcpy(mask, masks + left, TW_WS_MASK_SIZE);
}

void tw_ws_push_frame(lua_State *L, uint8_t opcode, tw_slice payload, bool masked)
{
    uint8_t mask[TW_WS_MASK_SIZE] = {0};
    luaL_Buffer buffer;
    char *frame = luaL_buffinitsize(L, &buffer, TW_WS_MAX_HEADER + payload.len);
    size_t header = tw_ws_write_header(frame, TW_WS_FINAL | opcode, payload.len,
                                       masked ? l_next_mask(L, mask) : NULL);
    tw_ws_mask(frame + header, payload, mask);
    luaL_pushresultsize(&buffer, header + payload.len);
}

/* websocket.frame(opcode, payload, masked) -> a final frame */
static int l_frame(lua_State *L)
{
    uint8_t opcode = (uint8_t)luaL_checkinteger(L, 1);
    tw_ws_push_frame(L, opcode, tw_check_slice(L, 2), lua_toboolean(L, 3));
    return 1;
}

/* websocket.is_text(bytes) -> boolean */
static int l_is_text(lua_State *L)
{
    lua_pushboolean(L, tw_ws_is_text(tw_check_slice(L, 1)));
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_websocket(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"reader", l_reader}, {"frame", l_frame},     {"is_text", l_is_text},
        {"scan", l_scan},     {"measure", l_measure}, {NULL, NULL},
    };
    tw_require_loop(L);
    luaL_newmetatable(L, READER_TYPE);
    lua_pushcfunction(L, l_free_reader);
    lua_setfield(L, -2, "__gc");
    luaL_newlib(L, functions);
    tw_open_websockets(L);
    return 1;
}
