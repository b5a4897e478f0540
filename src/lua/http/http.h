/* tidewheel.core.http: what the files http_*.c share. */
#ifndef TW_LUA_HTTP_HTTP_H
#define TW_LUA_HTTP_HTTP_H

#include "tidewheel.h"
#include "wire/http/http1.h"

/* What the reply must know of its request, and what came of it. One integer, to cost nothing. */
enum {
    TW_HTTP_OLD = 1, /* HTTP/1.0 */
    TW_HTTP_CLOSE = 2,
    TW_HTTP_HEAD_ONLY = 4,
    TW_HTTP_CONTINUE = 8,
    TW_HTTP_CHUNKS = 16,
    TW_HTTP_SWITCHED = 32, /* the reply was a 101 */
    TW_HTTP_BEHIND = 64,   /* the worker is behind, so the request must wait to be admitted */
};

/* Pushes the text as tw_http_unescape decodes it, or nil. */
bool tw_push_unescaped(lua_State *L, tw_slice text, bool form);

#define TW_REQUEST_TYPE "tw.Request"

/* Pops a value, which becomes the last upvalue, and pushes a function that may make requests. */
void tw_push_request_maker(lua_State *L, lua_CFunction maker);

/*
 * Each pushes results of read_request, the first only inside such a function. `kept` is the index
 * of the head as a string, or 0, and `conn` that of the connection.
 */
int tw_push_request(lua_State *L, const tw_http_request *request, tw_slice head, int kept,
                    int conn);
int tw_push_refusal(lua_State *L, int status);

/* The arguments of write_response. */
enum { TW_REPLY_TO = 1, TW_REPLY_FLAGS, TW_REPLY_STATUS, TW_REPLY_HEADERS, TW_REPLY_BODY };

typedef struct tw_reply {
    tw_slice head; /* as HTTP/1.1 has it; it lasts until the next reply is made */
    int flags, status;
    int64_t length; /* that the body must have, or -1 */
    bool has_body;  /* all of it is the argument, and is to be sent */
} tw_reply;

/* Checks those arguments and makes the head. Raises on a bad status or header. */
tw_reply tw_make_reply(lua_State *L);

/* Counts the reply as sent, and pushes the results of write_response. */
int tw_push_reply_outcome(lua_State *L, const tw_reply *reply);

/* Each adds its functions to the table on top of the stack. */
void tw_open_http_access(lua_State *L);
void tw_open_http_fields(lua_State *L);
void tw_open_http_responses(lua_State *L);
void tw_open_http_routes(lua_State *L);
void tw_open_http_text(lua_State *L);

#endif
