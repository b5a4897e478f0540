/*
 * A frame's description, as the decoder and the encoder walk it.
 *
 * Each part of a description is one userdata that never changes and keeps its own parts alive. A
 * frame that contains itself is unrolled to its stated depth when it is described, so there are no
 * cycles, and the depth of every walk is known in advance.
 */
#ifndef TW_LUA_NET_FRAME_H
#define TW_LUA_NET_FRAME_H

#include "lua/runtime/module.h"

#include <stdint.h>

enum { TW_FRAME_MAX_DEPTH = 400 };

typedef enum {
    TW_FRAME_LITERAL,
    TW_FRAME_NOTHING,
    TW_FRAME_INTEGER,
    TW_FRAME_FLOAT,
    TW_FRAME_VARINT,
    TW_FRAME_DECIMAL,
    TW_FRAME_BITS,
    TW_FRAME_BYTES,
    TW_FRAME_UPTO,
    TW_FRAME_SPAN,
    TW_FRAME_SEQUENCE,
    TW_FRAME_RECORD,
    TW_FRAME_LIST,
    TW_FRAME_SIZED,
    TW_FRAME_CHOICE,
    TW_FRAME_NULLABLE,
    TW_FRAME_TOO_DEEP,
} tw_frame_kind;

/* Where the number of bytes or items comes from. */
typedef enum {
    TW_LENGTH_FIXED,
    TW_LENGTH_PREFIX,
    TW_LENGTH_FIELD,
    TW_LENGTH_REST,
    TW_LENGTH_TERMINATOR,
} tw_length_source;

typedef struct tw_frame tw_frame;

/* What selects a case of a choice: a boolean, an integer or a string. */
typedef struct tw_frame_tag {
    int type;
    lua_Integer number;
    tw_slice text;
} tw_frame_tag;

/* A part of a sequence, a field of a record or of bits, or a case of a choice. */
typedef struct tw_frame_part {
    const tw_frame *frame;
    const char *name; /* NULL if it has none */
    int bits;
    bool is_flag;
    tw_frame_tag tag;
} tw_frame_part;

struct tw_frame {
    tw_frame_kind kind;
    int depth;      /* how many levels a walk of it needs */
    bool merges;    /* it can stand in a record without a name, adding its fields to that record */
    bool needs_end; /* it takes all that is left, so a connection cannot tell where it ends */
    bool is_signed, little_endian;
    int width;     /* in bytes; for a varint, the most that it may take */
    tw_slice text; /* a literal, delimiter, terminator or null; for a span, a mark for each byte */
    tw_length_source source;
    int64_t fixed, plus, max;
    const tw_frame *prefix;
    const char *field;     /* the earlier field that holds its length or its tag */
    const char *unbound;   /* a field that it refers to and does not have, or NULL */
    const tw_frame *inner; /* a list's item, what is sized or nullable, or the default case */
    int values;            /* how many parts of a sequence are not literals */
    int count;
    tw_frame_part parts[];
};

/* One level of a walk. The levels together name the field at hand, and let a read resume. */
typedef struct tw_frame_level {
    const tw_frame *frame;
    int64_t index; /* of the part or item at hand; for a search, how far it has looked */
    int64_t count; /* of bytes or items, once that is known */
    size_t start;  /* where it begins in the input */
    int table;     /* the stack index of the table that it makes or is given, or 0 */
    bool merged;   /* it adds its fields to the open record, and has no value of its own */
    bool begun;    /* what comes before its parts or items has been read */
} tw_frame_level;

typedef struct tw_frame_walk {
    lua_State *L;
    tw_frame_level *levels;
    int depth;
} tw_frame_walk;

/* The stack slots that a walk of the frame may use. */
static inline int tw_frame_stack_need(const tw_frame *frame)
{
    return 2 * frame->depth + LUA_MINSTACK;
}

/* The word for what the frame's length counts, for messages. */
static inline const char *tw_frame_unit(const tw_frame *frame)
{
    return frame->kind == TW_FRAME_LIST ? "items" : "bytes";
}

/* Pushes the path to the field at hand, such as "topics[2].qos", or else "the frame". */
const char *tw_frame_push_path(const tw_frame_walk *walk);

/* Pushes the field of that name, from the nearest enclosing record that has one. */
void tw_frame_push_field(const tw_frame_walk *walk, const char *name);

/* The case of a choice for the tag on top of the stack, or NULL. nil counts as false. */
const tw_frame *tw_frame_choose(lua_State *L, const tw_frame *choice);

/* The stack index of the table that fields without a table of their own belong to. */
int tw_frame_open_table(const tw_frame_walk *walk);

/* The complete frame at `arg`. The calling function's first upvalue is the frames' metatable. */
const tw_frame *tw_frame_check(lua_State *L, int arg);

/* True while the prompt follows any connection's frames. */
extern bool tw_frames_are_followed;

/* Notes that the connection at index 1 has read or written `bytes` as the frame at index 2. */
void tw_frame_note(lua_State *L, tw_slice bytes, bool outgoing);

/* Each adds its functions to the table below the frames' metatable, which it pops. */
void tw_open_frame_decoder(lua_State *L);
void tw_open_frame_encoder(lua_State *L);

#endif
