/*
 * Writing a frame, to a connection or a string.
 *
 * It is written from its last byte to its first. So every length is known by the time that it has
 * to be written, and each part can see what follows it, to make sure that it would be read back as
 * it was given. A value that does not fit raises before anything has been queued.
 */
#include "lua/net/frame/frame.h"

#include "support/decimal.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

enum { SMALL_FRAME = 8 * 1024, MAX_OWED = 64 };

/* A value that a part has settled for an earlier field, which is yet to be written. */
typedef struct owed_field {
    const char *name;
    lua_Integer value;
} owed_field;

typedef struct encoder {
    tw_frame_walk walk;
    const char *call;         /* the name that its messages begin with */
    char *floor, *at, *end;   /* the frame so far is [at, end), and may grow down to `floor` */
    size_t hidden;            /* so many bytes at its end lie beyond the sized part at hand */
    const tw_frame *measured; /* while its length is being written, for the sake of messages */
    size_t measured_count;
    int storage;             /* the stack slot that keeps a large frame's bytes */
    int owed_base, owed_top; /* the entries of `owed` that arose inside the open record */
    owed_field owed[MAX_OWED];
    tw_frame_level levels[TW_FRAME_MAX_DEPTH];
    char small[SMALL_FRAME];
} encoder;

/* `value` is a stack index, or 0 for a frame that takes its fields from the open record. */
static void l_put_any(encoder *e, const tw_frame *frame, int value);

/* The format is lua_pushfstring's. */
__attribute__((cold, noreturn)) static void l_refuse(encoder *e, const char *format, ...)
{
    lua_State *L = e->walk.L;
    va_list arguments;
    va_start(arguments, format);
    const char *problem = lua_pushvfstring(L, format, arguments);
    va_end(arguments);
    luaL_error(L, "%s: %s %s", e->call, tw_frame_push_path(&e->walk), problem);
    __builtin_unreachable();
}

__attribute__((cold, noreturn)) static void l_refuse_type(encoder *e, int value, const char *wanted)
{
    lua_State *L = e->walk.L;
    bool is_number = lua_type(L, value) == LUA_TNUMBER;
    l_refuse(e, "must be %s, not %s", wanted,
             is_number ? luaL_tolstring(L, value, NULL) : luaL_typename(L, value));
}

static size_t written(const encoder *e)
{
    return (size_t)(e->end - e->at);
}

/* How many of the bytes written so far a reader of this part will be able to see. */
static size_t visible(const encoder *e)
{
    return written(e) - e->hidden;
}

__attribute__((noinline)) static void l_grow(encoder *e, size_t more)
{
    size_t len = written(e);
    if (more > TW_MAX_INPUT - len)
        l_refuse(e, "makes the frame longer than 1 GiB");
    size_t size = 2 * len + more + SMALL_FRAME;
    char *floor = lua_newuserdatauv(e->walk.L, size, 0);
    e->at = memcpy(floor + size - len, e->at, len);
    e->floor = floor, e->end = floor + size;
    lua_replace(e->walk.L, e->storage);
}

/* Room for `len` bytes in front of the frame so far. */
static char *l_prepend(encoder *e, size_t len)
{
    if (len > (size_t)(e->at - e->floor))
        l_grow(e, len);
    return e->at -= len;
}

static void l_put_text(encoder *e, tw_slice text)
{
    memcpy(l_prepend(e, text.len), text.data, text.len);
}

static bool starts_with(const encoder *e, tw_slice text)
{
    return visible(e) >= text.len && memcmp(e->at, text.data, text.len) == 0;
}

static lua_Integer l_integer(encoder *e, int value)
{
    int is_integer;
    lua_Integer number = lua_tointegerx(e->walk.L, value, &is_integer);
    if (!is_integer || lua_type(e->walk.L, value) != LUA_TNUMBER)
        l_refuse_type(e, value, "an integer");
    return number;
}

/* With all 64 bits, a negative integer stands for the upper half, as in string.pack. */
static uint64_t l_fit(encoder *e, lua_Integer number, int bits, bool is_signed)
{
    if (bits >= 64)
        return (uint64_t)number;
    lua_Integer most = LUA_MAXINTEGER >> (63 - bits + is_signed), least = is_signed ? -most - 1 : 0;
    if (e->measured && number > most)
        l_refuse(e, "has %I %s, which its length cannot hold", (lua_Integer)e->measured_count,
                 tw_frame_unit(e->measured));
    if (number < least || number > most)
        l_refuse(e, "must be from %I to %I, not %I", least, most, number);
    return (uint64_t)number;
}

static void l_put_unsigned(encoder *e, const tw_frame *frame, uint64_t number)
{
    char *to = l_prepend(e, frame->width);
    for (int i = 0; i < frame->width; i++, number >>= 8)
        to[frame->little_endian ? i : frame->width - 1 - i] = (char)number;
}

static void l_put_float(encoder *e, const tw_frame *frame, int value)
{
    if (lua_type(e->walk.L, value) != LUA_TNUMBER)
        l_refuse_type(e, value, "a number");
    union {
        double number;
        uint64_t bits;
    } wide = {lua_tonumber(e->walk.L, value)};
    if (frame->width == 4 && isfinite(wide.number) && fabs(wide.number) > FLT_MAX)
        l_refuse_type(e, value, "within the range of a 32-bit float");
    union {
        float number;
        uint32_t bits;
    } narrow = {frame->width == 4 ? (float)wide.number : 0};
    l_put_unsigned(e, frame, frame->width == 4 ? narrow.bits : wide.bits);
}

static void l_put_varint(encoder *e, const tw_frame *frame, lua_Integer number)
{
    uint64_t left = l_fit(e, number, 7 * frame->width, frame->is_signed);
    if (frame->is_signed)
        left = (left << 1) ^ -(left >> 63);
    char bytes[10];
    size_t len = 0;
    for (; left >= 0x80; left >>= 7)
        bytes[len++] = (char)(left | 0x80);
    bytes[len++] = (char)left;
    l_put_text(e, (tw_slice){bytes, len});
}

static void l_put_decimal(encoder *e, lua_Integer number)
{
    char digits[TW_DECIMAL_SIZE];
    if (visible(e) > 0 && *e->at >= '0' && *e->at <= '9')
        l_refuse(e, "is a decimal number, so a digit cannot follow it");
    l_put_text(e, (tw_slice){digits, tw_decimal_from_integer(digits, number)});
}

static owed_field *find_owed(encoder *e, const char *name)
{
    for (owed_field *owed = e->owed + e->owed_base; owed < e->owed + e->owed_top; owed++)
        if (strcmp(owed->name, name) == 0)
            return owed;
    return NULL;
}

static void l_owe(encoder *e, owed_field field)
{
    const owed_field *owed = find_owed(e, field.name);
    if (owed && owed->value != field.value)
        l_refuse(e, "needs %s to be %I, but another part needs it to be %I", field.name,
                 field.value, owed->value);
    if (!owed && e->owed_top == MAX_OWED)
        l_refuse(e, "has more than %d lengths and tags outstanding", MAX_OWED);
    if (!owed)
        e->owed[e->owed_top++] = field;
}

/* Pushes a field's value: the one that a later part has settled, or else the one that was given. */
static int l_push_field(encoder *e, int table, const char *name)
{
    owed_field *owed = find_owed(e, name);
    if (owed) {
        lua_pushinteger(e->walk.L, owed->value);
        *owed = e->owed[--e->owed_top];
    } else {
        lua_getfield(e->walk.L, table, name);
    }
    return lua_gettop(e->walk.L);
}

static void l_check_max(encoder *e, const tw_frame *frame, size_t count)
{
    if (count > (uint64_t)frame->max)
        l_refuse(e, "has %I %s, and may have %I", (lua_Integer)count, tw_frame_unit(frame),
                 (lua_Integer)frame->max);
}

static void l_put_length(encoder *e, const tw_frame *frame, size_t count)
{
    lua_State *L = e->walk.L;
    lua_Integer declared = (lua_Integer)count + frame->plus;
    l_check_max(e, frame, count);
    if (declared < 0 || (frame->source == TW_LENGTH_FIXED && count != (uint64_t)frame->fixed))
        l_refuse(e, "has %I %s, and must have %I", (lua_Integer)count, tw_frame_unit(frame),
                 (lua_Integer)(declared < 0 ? -frame->plus : frame->fixed));
    if (frame->source == TW_LENGTH_FIELD) {
        l_owe(e, (owed_field){frame->field, declared});
    } else if (frame->source == TW_LENGTH_PREFIX) {
        lua_pushinteger(L, declared);
        e->measured = frame, e->measured_count = count;
        l_put_any(e, frame->prefix, lua_gettop(L));
        e->measured = NULL;
        lua_pop(L, 1);
    }
}

/* Puts a string, or a number as `write` would, and returns its length. */
static size_t l_put_string(encoder *e, int value)
{
    lua_State *L = e->walk.L;
    char digits[TW_DECIMAL_SIZE];
    tw_slice text = {digits, 0};
    if (lua_isinteger(L, value))
        text.len = tw_decimal_from_integer(digits, lua_tointeger(L, value));
    else if (!(text.data = lua_tolstring(L, value, &text.len)))
        l_refuse_type(e, value, "a string");
    l_put_text(e, text);
    return text.len;
}

static void l_put_upto(encoder *e, const tw_frame *frame, int value)
{
    l_put_text(e, frame->text);
    size_t len = l_put_string(e, value);
    l_check_max(e, frame, len);
    if (memmem(e->at, len + frame->text.len - 1, frame->text.data, frame->text.len))
        l_refuse(e, "contains the delimiter that is to end it");
}

static void l_put_span(encoder *e, const tw_frame *frame, int value)
{
    size_t len = l_put_string(e, value), span = 0;
    l_check_max(e, frame, len);
    while (span <= len && span < visible(e) && frame->text.data[(unsigned char)e->at[span]])
        span++;
    if (len == 0 || span < len)
        l_refuse(e, "must be one or more bytes of its set");
    if (span > len)
        l_refuse(e, "is followed by a byte of its own set");
}

static void l_begin_table(encoder *e, tw_frame_level *level, int value)
{
    if (!lua_istable(e->walk.L, value))
        l_refuse_type(e, value, "a table");
    level->table = value;
}

static void l_put_bit_fields(encoder *e, const tw_frame *frame, tw_frame_level *level, int table)
{
    lua_State *L = e->walk.L;
    uint64_t all = 0;
    int below = 0;
    for (level->index = frame->count; level->index-- > 0;) {
        const tw_frame_part *part = &frame->parts[level->index];
        int field = part->name ? l_push_field(e, table, part->name) : 0;
        if (field && part->is_flag && lua_type(L, field) > LUA_TBOOLEAN)
            l_refuse_type(e, field, "a boolean");
        if (field) {
            lua_Integer number = part->is_flag ? lua_toboolean(L, field) : l_integer(e, field);
            all |= l_fit(e, number, part->bits, false) << below;
            lua_pop(L, 1);
        }
        below += part->bits;
    }
    level->begun = false;
    l_put_unsigned(e, frame, all);
}

static void l_put_record_fields(encoder *e, const tw_frame *frame, tw_frame_level *level, int table)
{
    for (level->index = frame->count; level->index-- > 0;) {
        const tw_frame_part *part = &frame->parts[level->index];
        l_put_any(e, part->frame, part->name ? l_push_field(e, table, part->name) : 0);
        lua_pop(e->walk.L, part->name != NULL);
    }
    level->begun = false;
}

/* What a record's parts still owe when it is done belongs to the records around it. */
static void l_put_fields(encoder *e, const tw_frame *frame, tw_frame_level *level, int value)
{
    int outer_base = e->owed_base;
    if (value) {
        l_begin_table(e, level, value);
        e->owed_base = e->owed_top;
    }
    level->begun = true;
    if (frame->kind == TW_FRAME_BITS)
        l_put_bit_fields(e, frame, level, tw_frame_open_table(&e->walk));
    else
        l_put_record_fields(e, frame, level, tw_frame_open_table(&e->walk));
    if (!value)
        return;
    int first = e->owed_base, last = e->owed_top;
    e->owed_base = outer_base, e->owed_top = first;
    for (int i = first; i < last; i++)
        l_owe(e, e->owed[i]);
}

static void l_put_sequence(encoder *e, const tw_frame *frame, tw_frame_level *level, int value)
{
    lua_State *L = e->walk.L;
    int left = frame->values;
    if (left > 1)
        l_begin_table(e, level, value);
    for (const tw_frame_part *part = frame->parts + frame->count; part-- > frame->parts;) {
        if (part->frame->kind == TW_FRAME_LITERAL) {
            l_put_text(e, part->frame->text);
        } else if (level->table) {
            lua_geti(L, value, left--);
            l_put_any(e, part->frame, lua_gettop(L));
            lua_pop(L, 1);
        } else {
            l_put_any(e, part->frame, value);
        }
    }
}

static void l_put_list(encoder *e, const tw_frame *frame, tw_frame_level *level, int value)
{
    lua_State *L = e->walk.L;
    l_begin_table(e, level, value);
    size_t count = lua_rawlen(L, value);
    l_check_max(e, frame, count);
    if (frame->source == TW_LENGTH_TERMINATOR)
        l_put_text(e, frame->text);
    level->begun = true;
    for (level->index = (int64_t)count; level->index-- > 0;) {
        size_t after = written(e);
        lua_rawgeti(L, value, level->index + 1);
        l_put_any(e, frame->inner, lua_gettop(L));
        lua_pop(L, 1);
        if (written(e) == after)
            l_refuse(e, "is empty, which an item of a list cannot be");
        if (frame->source == TW_LENGTH_TERMINATOR && starts_with(e, frame->text))
            l_refuse(e, "would be read as the end of the list");
    }
    level->begun = false;
    l_put_length(e, frame, count);
}

/* What is inside is read without a view of what follows, so it is written without one. */
static void l_put_sized(encoder *e, const tw_frame *frame, int value)
{
    size_t after = written(e), outer = e->hidden;
    e->hidden = after;
    l_put_any(e, frame->inner, value);
    e->hidden = outer;
    l_put_length(e, frame, written(e) - after);
}

static void l_put_choice(encoder *e, const tw_frame *frame, int value)
{
    lua_State *L = e->walk.L;
    tw_frame_push_field(&e->walk, frame->field);
    const tw_frame *chosen = tw_frame_choose(L, frame);
    if (!chosen)
        l_refuse(e, "has no case for %s = %s", frame->field, luaL_tolstring(L, -1, NULL));
    /* The tag may be a length as well, and then the two must agree. */
    if (lua_isinteger(L, -1))
        l_owe(e, (owed_field){frame->field, lua_tointeger(L, -1)});
    lua_pop(L, 1);
    l_put_any(e, chosen, value);
}

static void l_put_nullable(encoder *e, const tw_frame *frame, int value)
{
    if (!lua_toboolean(e->walk.L, value)) {
        l_put_text(e, frame->text);
        return;
    }
    l_put_any(e, frame->inner, value);
    if (starts_with(e, frame->text))
        l_refuse(e, "would be read as null");
}

static void l_put_by_kind(encoder *e, const tw_frame *frame, tw_frame_level *level, int value)
{
    switch (frame->kind) {
    case TW_FRAME_LITERAL:
        l_put_text(e, frame->text);
        break;
    case TW_FRAME_NOTHING:
        break;
    case TW_FRAME_INTEGER:
        l_put_unsigned(e, frame, l_fit(e, l_integer(e, value), 8 * frame->width, frame->is_signed));
        break;
    case TW_FRAME_FLOAT:
        l_put_float(e, frame, value);
        break;
    case TW_FRAME_VARINT:
        l_put_varint(e, frame, l_integer(e, value));
        break;
    case TW_FRAME_DECIMAL:
        l_put_decimal(e, l_integer(e, value));
        break;
    case TW_FRAME_BYTES:
        l_put_length(e, frame, l_put_string(e, value));
        break;
    case TW_FRAME_UPTO:
        l_put_upto(e, frame, value);
        break;
    case TW_FRAME_SPAN:
        l_put_span(e, frame, value);
        break;
    case TW_FRAME_SEQUENCE:
        l_put_sequence(e, frame, level, value);
        break;
    case TW_FRAME_BITS:
    case TW_FRAME_RECORD:
        l_put_fields(e, frame, level, value);
        break;
    case TW_FRAME_LIST:
        l_put_list(e, frame, level, value);
        break;
    case TW_FRAME_SIZED:
        l_put_sized(e, frame, value);
        break;
    case TW_FRAME_CHOICE:
        l_put_choice(e, frame, value);
        break;
    case TW_FRAME_NULLABLE:
        l_put_nullable(e, frame, value);
        break;
    default:
        l_refuse(e, "is nested more than %I deep", (lua_Integer)frame->fixed);
    }
}

static void l_put_any(encoder *e, const tw_frame *frame, int value)
{
    tw_frame_level *level = &e->levels[e->walk.depth++];
    *level = (tw_frame_level){.frame = frame};
    l_put_by_kind(e, frame, level, value);
    e->walk.depth--;
}

/* Encodes the value that follows the frame at `arg`. The bytes last while `e` and the stack do. */
static tw_slice l_encode_arguments(lua_State *L, encoder *e, int arg, const char *call)
{
    const tw_frame *frame = tw_frame_check(L, arg);
    lua_settop(L, arg + 2);
    luaL_checkstack(L, tw_frame_stack_need(frame), NULL);
    e->walk = (tw_frame_walk){L, e->levels, 0};
    e->call = call;
    e->floor = e->small;
    e->at = e->end = e->small + sizeof e->small;
    e->hidden = 0;
    e->measured = NULL;
    e->storage = arg + 2;
    e->owed_base = e->owed_top = 0;
    l_put_any(e, frame, arg + 1);
    return (tw_slice){e->at, written(e)};
}

/* frame:encode(value) -> bytes */
static int l_encode(lua_State *L)
{
    encoder e;
    tw_slice bytes = l_encode_arguments(L, &e, 1, "encode");
    lua_pushlstring(L, bytes.data, bytes.len);
    return 1;
}

/* conn:write_frame(frame, value) -> true | nil, message, code. May wait. */
static int l_write_frame(lua_State *L)
{
    encoder e;
    tw_conn *conn = tw_conn_check(L, 1);
    tw_slice bytes = l_encode_arguments(L, &e, 2, "write_frame");
    if (!tw_conn_begin_write(L, conn, "write_frame", bytes.len))
        return tw_conn_await_room(L, conn, l_write_frame);
    tw_conn_write_bytes(L, conn, bytes);
    if (tw_frames_are_followed)
        tw_frame_note(L, bytes, true);
    return tw_conn_end_write(L, conn);
}

void tw_open_frame_encoder(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"encode", l_encode}, {"write", l_write_frame}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 1);
}
