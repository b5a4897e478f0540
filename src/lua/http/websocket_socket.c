/*
 * An open WebSocket: one small userdata with all that a message needs on its way in or out. Lua
 * sees that state as fields, and the socket gets a table only when some other field is set.
 * Closing, compression and what to do about a slow peer are in lua/tidewheel/websocket/socket.lua.
 */
#include "lua/http/websocket.h"

typedef struct websocket {
    tw_ws_reader reader;
    float pong_due;      /* 0 once anything has come */
    uint16_t burst;      /* sent since anything last came, in units of BURST_UNIT */
    uint8_t window_bits; /* 0 without compression */
    uint8_t flags;
} websocket;

/* User values. Until there is a table of fields, the first may hold the head of the request. */
enum { FIELDS = 1, CONN };

/* Upvalues. MEMBERS has the methods, and the number of each field that is kept here. */
enum { METATABLE = 1, MEMBERS, TEXT_NAME, BINARY_NAME, UPVALUES = BINARY_NAME };

/* A flag says that its field is set. If the value is not just `true`, it is in the table too. */
enum { IS_CLIENT = 1, CLOSING = 2, ENDED = 4, DEAF = 8, BUSY = 16 };
enum { CONN_FIELD = 32, WINDOW_BITS_FIELD, PONG_DUE_FIELD, HEAD_FIELD, REQUEST_FIELD };

enum { BURST_UNIT = 16, MAX_BURST = 64 * 1024 / BURST_UNIT };
enum { MAX_JOINED = 512 }; /* a longer payload is queued apart from its header, with no copy */

static websocket *l_test_socket(lua_State *L, int index)
{
    websocket *ws = lua_touserdata(L, index);
    if (!ws || !lua_getmetatable(L, index))
        return NULL;
    bool fits = lua_topointer(L, -1) == lua_topointer(L, lua_upvalueindex(METATABLE));
    lua_pop(L, 1);
    return fits ? ws : NULL;
}

static websocket *l_check_socket(lua_State *L)
{
    websocket *ws = l_test_socket(L, 1);
    luaL_argexpected(L, ws, 1, "WebSocket");
    return ws;
}

/* websocket.socket(conn, max_message, is_server, window_bits) -> socket */
static int l_socket(lua_State *L)
{
    tw_conn_check(L, 1);
    websocket state = {.reader = tw_ws_check_settings(L, 2),
                       .window_bits = (uint8_t)luaL_optinteger(L, 4, 0),
                       .flags = lua_toboolean(L, 3) ? 0 : IS_CLIENT};
    *(websocket *)lua_newuserdatauv(L, sizeof state, CONN) = state;
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, CONN);
    lua_pushvalue(L, lua_upvalueindex(METATABLE));
    lua_setmetatable(L, -2);
    return 1;
}

/* websocket.forget(socket) frees the message that is under way */
static int l_forget(lua_State *L)
{
    tw_ws_forget(&l_check_socket(L)->reader);
    return 0;
}

enum { SOCKET = 1, KEY, VALUE }; /* the arguments of __index and __newindex */

/* Pushes the table of fields, after making it if need be. */
static void l_push_fields(lua_State *L)
{
    if (lua_getiuservalue(L, SOCKET, FIELDS) == LUA_TTABLE)
        return;
    lua_newtable(L);
    lua_insert(L, -2);
    lua_setfield(L, -2, "tw.head");
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, SOCKET, FIELDS);
}

/* Pops a head, or nil, and keeps it. */
static void l_set_head(lua_State *L)
{
    bool has_table = lua_getiuservalue(L, SOCKET, FIELDS) == LUA_TTABLE;
    lua_insert(L, -2);
    if (has_table)
        lua_setfield(L, -2, "tw.head");
    else
        lua_setiuservalue(L, SOCKET, FIELDS);
    lua_pop(L, 1);
}

/* Pushes a field that is kept in the socket itself. */
static int l_push_own_field(lua_State *L, const websocket *ws, int field)
{
    if (field == CONN_FIELD) {
        lua_getiuservalue(L, SOCKET, CONN);
    } else if (field == WINDOW_BITS_FIELD && ws->window_bits) {
        lua_pushinteger(L, ws->window_bits);
    } else if (field == PONG_DUE_FIELD && ws->pong_due > 0) {
        lua_pushnumber(L, (lua_Number)ws->pong_due);
    } else if (field == HEAD_FIELD) {
        return lua_getiuservalue(L, SOCKET, FIELDS) == LUA_TSTRING;
    } else if (field == REQUEST_FIELD) {
        lua_getfield(L, lua_upvalueindex(MEMBERS), "tw.make_request");
        lua_pushvalue(L, SOCKET);
        lua_call(L, 1, 1);
    } else if (field < CONN_FIELD && ws->flags & field) {
        lua_pushboolean(L, 1);
    } else {
        return 0;
    }
    return 1;
}

static int l_get_field(lua_State *L)
{
    if (lua_getiuservalue(L, SOCKET, FIELDS) == LUA_TTABLE) {
        lua_pushvalue(L, KEY);
        if (lua_rawget(L, -2) != LUA_TNIL)
            return 1;
    }
    lua_pushvalue(L, KEY);
    if (lua_rawget(L, lua_upvalueindex(MEMBERS)) != LUA_TNUMBER)
        return 1;
    return l_push_own_field(L, lua_touserdata(L, SOCKET), (int)lua_tointeger(L, -1));
}

/* Stores the value among the fields. Unless `needs_table`, only if there are any already. */
static void l_store(lua_State *L, bool needs_table)
{
    if (needs_table)
        l_push_fields(L);
    else if (lua_getiuservalue(L, SOCKET, FIELDS) != LUA_TTABLE)
        return;
    lua_pushvalue(L, KEY);
    lua_pushvalue(L, VALUE);
    lua_rawset(L, -3);
}

/* What may run out of memory comes first, so that a failure changes nothing. */
static int l_set_field(lua_State *L)
{
    websocket *ws = lua_touserdata(L, SOCKET);
    lua_pushvalue(L, KEY);
    lua_rawget(L, lua_upvalueindex(MEMBERS));
    int field = (int)lua_tointeger(L, -1), type = lua_type(L, VALUE);
    if (field == PONG_DUE_FIELD) {
        ws->pong_due = (float)lua_tonumber(L, VALUE);
    } else if (field == HEAD_FIELD) {
        lua_pushvalue(L, VALUE);
        l_set_head(L);
    } else if (field > 0 && field < CONN_FIELD) {
        l_store(L, type != LUA_TNIL && type != LUA_TBOOLEAN);
        ws->flags = (uint8_t)(lua_toboolean(L, VALUE) ? ws->flags | field : ws->flags & ~field);
    } else {
        l_store(L, type != LUA_TNIL);
    }
    if (field == REQUEST_FIELD) { /* it takes the place of the head */
        lua_pushnil(L);
        l_set_head(L);
    }
    return 0;
}

enum { SCANNED = 2, LEAVES_MESSAGE }; /* a scanner's stack, above the connection */

static int l_scan_socket(lua_State *L, tw_scan *scan)
{
    websocket *ws = lua_touserdata(L, SCANNED);
    if (ws->flags & ENDED) {
        lua_pushboolean(L, 0);
        lua_pushinteger(L, TW_WS_CONTINUATION);
        return 2;
    }
    bool leaves = lua_toboolean(L, LEAVES_MESSAGE);
    int event = tw_ws_scan(L, scan, &ws->reader, leaves);
    if (event == TW_NEED_MORE)
        return TW_NEED_MORE;
    ws->pong_due = 0;
    ws->burst = 0;
    if ((event == TW_WS_TEXT || event == TW_WS_BINARY) && !leaves && !(ws->flags & (DEAF | BUSY)))
        lua_pushvalue(L, lua_upvalueindex(event == TW_WS_TEXT ? TEXT_NAME : BINARY_NAME));
    else
        lua_pushinteger(L, event);
    return 2;
}

static const tw_scanner socket_scanner = {"receive", l_scan_socket, false};

static void l_prepare_scan(lua_State *L)
{
    l_check_socket(L);
    lua_settop(L, 2);
    lua_getiuservalue(L, SOCKET, CONN);
    lua_insert(L, 1);
}

/*
 * websocket.read(socket). May wait.
 *   -> data, "text" or "binary"   a message that only has to be handed to the app
 *    | payload or false, number   anything else, as from tw_ws_scan
 *    | nil, message, code
 */
static int l_read(lua_State *L)
{
    l_prepare_scan(L);
    return tw_conn_scan(L, &socket_scanner);
}

/*
 * websocket.poll(socket, [leave]) -> as read, or nothing where that would wait or fail.
 * With `leave`, a whole message gives false and its opcode, and stays for the next call.
 */
static int l_poll(lua_State *L)
{
    l_prepare_scan(L);
    return tw_conn_try_scan(L, &socket_scanner);
}

/* Queues the string at `payload` for the socket at `socket`. Pushes as conn:try_write does. */
static int l_queue(lua_State *L, int socket, const websocket *ws, uint8_t opcode, int payload)
{
    if (ws->flags & (CLOSING | ENDED))
        return tw_push_failure(L, "send", "the WebSocket is closed", "closed");
    lua_getiuservalue(L, socket, CONN);
    tw_conn *conn = lua_touserdata(L, -1);
    tw_slice bytes = tw_to_slice(L, payload);
    if (ws->flags & IS_CLIENT) {
        tw_ws_push_frame(L, opcode, bytes, true);
        return tw_conn_try_write(L, conn, TW_SLICE(""), lua_gettop(L));
    }
    char frame[TW_WS_MAX_HEADER + MAX_JOINED];
    size_t header = tw_ws_write_header(frame, TW_WS_FINAL | opcode, bytes.len, NULL);
    if (bytes.len > MAX_JOINED)
        return tw_conn_try_write(L, conn, (tw_slice){frame, header}, payload);
    memcpy(frame + header, bytes.data, bytes.len);
    return tw_conn_try_write(L, conn, (tw_slice){frame, header + bytes.len}, 0);
}

/*
 * websocket.put(socket, opcode, payload). Never waits.
 *   -> true, [true after a long burst of output] | false if TEXT is not UTF-8 | nil, message, code
 */
static int l_put(lua_State *L)
{
    websocket *ws = l_check_socket(L);
    uint8_t opcode = (uint8_t)luaL_checkinteger(L, 2);
    tw_slice payload = tw_check_slice(L, 3);
    if (opcode == TW_WS_TEXT && !tw_ws_is_text(payload)) {
        lua_pushboolean(L, 0);
        return 1;
    }
    int results = l_queue(L, SOCKET, ws, opcode, 3);
    if (results > 1)
        return results;
    if (ws->burst < MAX_BURST) {
        size_t burst = ws->burst + payload.len / BURST_UNIT + 1;
        ws->burst = (uint16_t)(burst < MAX_BURST ? burst : MAX_BURST);
        return 1;
    }
    ws->burst = 0;
    lua_pushboolean(L, 1);
    return 2;
}

/*
 * websocket.put_all(sockets, message_for, on_full) -> how many were reached | nothing if one is no
 * socket. `message_for(window_bits or false)` gives the opcode and the payload for such sockets.
 */
static int l_put_all(lua_State *L)
{
    enum { SOCKETS = 1, MESSAGE_FOR, ON_FULL, PAYLOAD, EACH_KEY, EACH_VALUE };
    luaL_checktype(L, SOCKETS, LUA_TTABLE);
    lua_settop(L, EACH_KEY);
    lua_Integer count = 0;
    uint8_t opcode = 0;
    for (int bits = -1; lua_next(L, SOCKETS); lua_settop(L, EACH_KEY)) {
        int socket = EACH_KEY;
        const websocket *ws = l_test_socket(L, socket);
        if (!ws && !(ws = l_test_socket(L, ++socket)))
            return 0;
        if (ws->window_bits != bits) {
            bits = ws->window_bits;
            lua_pushvalue(L, MESSAGE_FOR);
            bits ? lua_pushinteger(L, bits) : lua_pushboolean(L, 0);
            lua_call(L, 1, 2);
            lua_replace(L, PAYLOAD);
            opcode = (uint8_t)lua_tointeger(L, -1);
        }
        if (l_queue(L, socket, ws, opcode, PAYLOAD) == 1) {
            count++;
        } else if (tw_slice_is(tw_to_slice(L, -1), TW_SLICE("full"))) {
            lua_pushvalue(L, ON_FULL);
            lua_pushvalue(L, socket);
            lua_call(L, 1, 0);
        }
    }
    lua_pushinteger(L, count);
    return 1;
}

static void l_push_members(lua_State *L)
{
    static const struct {
        const char *name;
        int field;
    } own[] = {{"tw.is_client", IS_CLIENT},
               {"tw.closing", CLOSING},
               {"tw.close_code", ENDED},
               {"tw.deaf", DEAF},
               {"tw.busy", BUSY},
               {"tw.conn", CONN_FIELD},
               {"tw.window_bits", WINDOW_BITS_FIELD},
               {"tw.pong_due", PONG_DUE_FIELD},
               {"tw.head", HEAD_FIELD},
               {"request", REQUEST_FIELD}};
    lua_newtable(L);
    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        tw_set_integer(L, own[i].name, own[i].field);
}

/* Adds functions to the table at `table`. Their upvalues are on top of the stack, and stay. */
static void l_add_functions(lua_State *L, int table, const luaL_Reg *functions)
{
    lua_pushvalue(L, table);
    for (int i = 0; i < UPVALUES; i++)
        lua_pushvalue(L, -1 - UPVALUES);
    luaL_setfuncs(L, functions, UPVALUES);
    lua_pop(L, 1);
}

/* ws:__close() is the method `close`, whatever field may hide that. */
static int l_close(lua_State *L)
{
    lua_getfield(L, lua_upvalueindex(MEMBERS), "close");
    lua_pushvalue(L, SOCKET);
    lua_call(L, 1, 0);
    return 0;
}

/* Lua adds the methods to `websocket.members`, which is also what getmetatable gives. */
void tw_open_websockets(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"socket", l_socket}, {"forget", l_forget},   {"read", l_read}, {"poll", l_poll},
        {"put", l_put},       {"put_all", l_put_all}, {NULL, NULL},
    };
    static const luaL_Reg metamethods[] = {{"__index", l_get_field},
                                           {"__newindex", l_set_field},
                                           {"__close", l_close},
                                           {"__gc", l_forget},
                                           {NULL, NULL}};
    int module = lua_gettop(L);
    luaL_newmetatable(L, "tw.WebSocket");
    l_push_members(L);
    lua_pushvalue(L, -1);
    lua_setfield(L, module + METATABLE, "__metatable");
    lua_pushvalue(L, -1);
    lua_setfield(L, module, "members");
    lua_pushliteral(L, "text");
    lua_pushliteral(L, "binary");
    l_add_functions(L, module, functions);
    l_add_functions(L, module + METATABLE, metamethods);
    lua_settop(L, module);
}
