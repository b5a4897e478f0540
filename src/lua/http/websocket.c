/* tidewheel.core.websocket: reading and making frames. */
#include "support/utf8.h"
#include "tidewheel.h"
#include "wire/websocket/frame.h"

#include <openssl/rand.h>

#define READER_TYPE "tw.WebSocketReader"

enum { CONN = 1, READER, LEAVES_MESSAGE };

/* A function's first upvalue is the readers' metatable, which saves looking it up by name. */
static tw_ws_reader *l_check_reader(lua_State *L, int arg)
{
    bool fits = lua_getmetatable(L, arg) && lua_rawequal(L, -1, lua_upvalueindex(1));
    tw_ws_reader *reader = lua_touserdata(L, arg);
    luaL_argexpected(L, fits && reader, arg, READER_TYPE);
    lua_pop(L, 1);
    return reader;
}

/* websocket.reader(max_message, expects_masks, allows_compressed) -> reader */
static int l_reader(lua_State *L)
{
    lua_Integer max = luaL_checkinteger(L, 1);
    luaL_argcheck(L, max >= 0 && max <= TW_MAX_INPUT / 2, 1, "out of range");
    tw_ws_reader settings = {.max_message = (uint32_t)max,
                             .expects_masks = lua_toboolean(L, 2),
                             .allows_compressed = lua_toboolean(L, 3)};
    *(tw_ws_reader *)lua_newuserdatauv(L, sizeof settings, 0) = settings;
    luaL_setmetatable(L, READER_TYPE);
    return 1;
}

/* websocket.forget(reader) frees what it holds */
static int l_forget(lua_State *L)
{
    tw_ws_forget(l_check_reader(L, 1));
    return 0;
}

static int l_push_event(lua_State *L, int event)
{
    lua_pushboolean(L, 0);
    lua_pushinteger(L, event);
    return 2;
}

static int l_scan_frames(lua_State *L, tw_scan *scan)
{
    tw_ws_reader *reader = lua_touserdata(L, READER);
    tw_ws_control control;
    tw_slice in = scan->in;
    int failure = tw_ws_read(reader, &in, &control);
    scan->used = scan->in.len - in.len;
    scan->need = reader->left;
    if (failure)
        return l_push_event(L, failure);
    if (control.opcode) {
        lua_pushlstring(L, control.payload, control.len);
        lua_pushinteger(L, control.opcode);
        return 2;
    }
    if (!tw_ws_has_message(reader))
        return scan->used ? l_push_event(L, TW_WS_CONTINUATION) : TW_NEED_MORE;
    if (lua_toboolean(L, LEAVES_MESSAGE))
        return l_push_event(L, reader->kind);
    tw_push_slice(L, tw_buf_bytes(&reader->message));
    lua_pushinteger(L, reader->kind);
    tw_ws_forget(reader);
    return 2;
}

static const tw_scanner frame_scanner = {"receive", l_scan_frames, false};

/*
 * websocket.read(conn, reader). May wait.
 *   -> payload, opcode      a control frame or a whole message, which may have COMPRESSED set
 *    | false, CONTINUATION  part of a message
 *    | false, close code    the peer has broken a rule
 *    | nil, message, code
 */
static int l_read(lua_State *L)
{
    l_check_reader(L, READER);
    lua_settop(L, READER);
    return tw_conn_scan(L, &frame_scanner);
}

/*
 * websocket.poll(conn, reader, [leave]) -> as read, or nothing where that would wait or fail.
 * With `leave`, a whole message gives false and its opcode, and stays for the next call.
 */
static int l_poll(lua_State *L)
{
    l_check_reader(L, READER);
    return tw_conn_try_scan(L, &frame_scanner);
}

static size_t l_check_offset(lua_State *L, int arg, tw_slice bytes)
{
    lua_Integer offset = luaL_checkinteger(L, arg);
    luaL_argcheck(L, offset >= 0 && (size_t)offset <= bytes.len, arg, "out of range");
    return (size_t)offset;
}

/* websocket.scan(bytes, reader, offset) -> the offset after what it took, then as poll */
static int l_scan(lua_State *L)
{
    tw_slice bytes = tw_check_slice(L, 1);
    l_check_reader(L, READER);
    size_t offset = l_check_offset(L, 3, bytes);
    lua_settop(L, READER);
    tw_scan scan = {.in = tw_slice_from(bytes, offset)};
    if (l_scan_frames(L, &scan) == TW_NEED_MORE)
        return 0;
    lua_pushinteger(L, (lua_Integer)offset + (lua_Integer)scan.used);
    lua_insert(L, -3);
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

static bool is_text(tw_slice bytes)
{
    return tw_utf8_span(bytes.data, bytes.len) == bytes.len;
}

/*
 * websocket.frame(opcode, payload, masked) -> a final frame's header and payload | nil if TEXT is
 * not UTF-8. They are apart so that a server's payload is never copied.
 */
static int l_frame(lua_State *L)
{
    uint8_t opcode = (uint8_t)luaL_checkinteger(L, 1);
    tw_slice payload = tw_check_slice(L, 2);
    const uint8_t *mask =
        lua_toboolean(L, 3) ? l_next_mask(L, (uint8_t[TW_WS_MASK_SIZE]){0}) : NULL;
    if (opcode == TW_WS_TEXT && !is_text(payload))
        return 0;
    char header[TW_WS_MAX_HEADER];
    lua_pushlstring(L, header, tw_ws_write_header(header, TW_WS_FINAL | opcode, payload.len, mask));
    if (mask) {
        luaL_Buffer buffer;
        tw_ws_mask(luaL_buffinitsize(L, &buffer, payload.len), payload, mask);
        luaL_pushresultsize(&buffer, payload.len);
    } else {
        lua_pushvalue(L, 2);
    }
    return 2;
}

/* websocket.is_text(bytes) -> boolean */
static int l_is_text(lua_State *L)
{
    lua_pushboolean(L, is_text(tw_check_slice(L, 1)));
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_websocket(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"reader", l_reader}, {"forget", l_forget},   {"read", l_read},
        {"poll", l_poll},     {"frame", l_frame},     {"is_text", l_is_text},
        {"scan", l_scan},     {"measure", l_measure}, {NULL, NULL},
    };
    tw_require_loop(L);
    luaL_newlibtable(L, functions);
    luaL_newmetatable(L, READER_TYPE);
    lua_pushvalue(L, -1);
    lua_pushcclosure(L, l_forget, 1);
    lua_setfield(L, -2, "__gc");
    luaL_setfuncs(L, functions, 1);
    return 1;
}
