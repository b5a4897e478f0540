/* What the two halves of tidewheel.core.websocket share. */
#ifndef TW_LUA_HTTP_WEBSOCKET_H
#define TW_LUA_HTTP_WEBSOCKET_H

#include "support/utf8.h"
#include "tidewheel.h"
#include "wire/websocket/frame.h"

static inline bool tw_ws_is_text(tw_slice bytes)
{
    return tw_utf8_span(bytes.data, bytes.len) == bytes.len;
}

/* A new reader, from three arguments: max_message, expects_masks and allows_compressed. */
tw_ws_reader tw_ws_check_settings(lua_State *L, int first);

/*
 * The body of a scanner. It pushes a payload or false, and returns what that is, or TW_NEED_MORE:
 *     payload, opcode       a control frame or a whole message, which may have COMPRESSED set
 *     false, opcode         a whole message, which stays for the next call because of `leaves`
 *     false, CONTINUATION   part of a message
 *     false, close code     the peer has broken a rule
 */
int tw_ws_scan(lua_State *L, tw_scan *scan, tw_ws_reader *reader, bool leaves);

/* Pushes a final frame as one string. */
void tw_ws_push_frame(lua_State *L, uint8_t opcode, tw_slice payload, bool masked);

/* Adds the functions on sockets to the table on top of the stack. */
void tw_open_websockets(lua_State *L);

#endif
