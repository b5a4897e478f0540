/*
 * Reading a frame, from a connection's input or from a string.
 *
 * Values are made in one pass, on the Lua stack. When the input runs out they stay there, the
 * levels of the walk are saved, and the next attempt goes on from the same place. So a frame that
 * comes a byte at a time is still read once. No input is consumed until the frame is whole.
 */
#include "lua/net/frame/frame.h"

#include "lua/net/conn.h"

#include <stdarg.h>
#include <string.h>

typedef enum { DONE, MORE, BAD } outcome;

enum { MAX_DECIMAL = 20, MAX_SHOWN = 16 };

typedef struct decoder {
    tw_frame_walk walk;
    const char *call; /* the name that its messages begin with */
    const unsigned char *data;
    size_t at, end;    /* the bytes at hand are data[at, end) */
    size_t limit;      /* `end` may grow to this */
    size_t need;       /* with MORE: the length of input that it will take at least */
    int resumed;       /* so many levels are left from the last attempt */
    bool end_is_final; /* it is the end of a string or of a sized part */
    bool in_sized;
    bool was_cut; /* the string ended where more bytes could have changed a value */
} decoder;

/* With `merged`, a frame adds its fields to the open record, and otherwise it pushes its value. */
static inline outcome l_read_any(decoder *d, const tw_frame *frame, bool merged);

/* Pushes nil, a message and the code. The format is lua_pushfstring's. */
__attribute__((cold)) static outcome l_fail(decoder *d, const char *code, const char *format, ...)
{
    lua_State *L = d->walk.L;
    va_list arguments;
    va_start(arguments, format);
    const char *problem = lua_pushvfstring(L, format, arguments);
    va_end(arguments);
    const char *path = tw_frame_push_path(&d->walk);
    luaL_pushfail(L);
    lua_pushfstring(L, "%s: %s at offset %I: %s", d->call, path,
                    (lua_Integer)d->walk.levels[d->walk.depth - 1].start, problem);
    lua_pushstring(L, d->was_cut ? "incomplete" : code);
    return BAD;
}

/* Pushes the start of the bytes in quotes, in a form that is safe to log. */
__attribute__((cold)) static const char *l_quote(lua_State *L, tw_slice bytes)
{
    char text[4 * MAX_SHOWN + 1], *to = text;
    for (size_t i = 0; i < bytes.len && i < MAX_SHOWN; i++) {
        unsigned char byte = (unsigned char)bytes.data[i];
        if (byte == '\r' || byte == '\n')
            to = stpcpy(to, byte == '\r' ? "\\r" : "\\n");
        else if (byte < ' ' || byte > '~' || byte == '"' || byte == '\\')
            to += snprintf(to, 5, "\\x%02X", byte);
        else
            *to++ = (char)byte;
    }
    *to = '\0';
    return lua_pushfstring(L, bytes.len > MAX_SHOWN ? "\"%s\"..." : "\"%s\"", text);
}

static tw_slice ahead(const decoder *d, size_t most)
{
    size_t left = d->end - d->at;
    return (tw_slice){(const char *)d->data + d->at, left < most ? left : most};
}

__attribute__((cold)) static outcome l_unexpected(decoder *d, const char *expected, size_t len)
{
    return l_fail(d, "bad_frame", "expected %s, got %s", expected,
                  l_quote(d->walk.L, ahead(d, len)));
}

/* The next `len` bytes are not all here: fails if they can never come, and else asks for more. */
static outcome l_lack(decoder *d, uint64_t len)
{
    if (d->in_sized)
        return l_fail(d, "bad_frame", "it runs past the length that was declared");
    if (d->end_is_final)
        return l_fail(d, "incomplete", "the text ends too soon");
    if (len > d->limit - d->at)
        return l_fail(d, "too_long", "the frame would be over the limit of %I bytes",
                      (lua_Integer)d->limit);
    d->need = d->at + len;
    d->resumed = d->walk.depth;
    return MORE;
}

/* The bytes at hand end in a value that could go on. It stands only if nothing can follow. */
static outcome l_reach_end(decoder *d, size_t len)
{
    d->was_cut |= d->end_is_final && !d->in_sized;
    return d->end_is_final ? DONE : l_lack(d, len + 1);
}

static outcome l_require(decoder *d, uint64_t len)
{
    return len <= d->end - d->at ? DONE : l_lack(d, len);
}

/* How many bytes of `text` come next. Such texts are short, so a loop is faster than memcmp. */
static size_t matched(const decoder *d, tw_slice text)
{
    tw_slice next = ahead(d, text.len);
    size_t len = 0;
    while (len < next.len && next.data[len] == text.data[len])
        len++;
    return len;
}

/* Takes `text` if it comes next, and says in `taken` whether it did. */
static outcome l_take_if_next(decoder *d, tw_slice text, bool *taken)
{
    size_t len = matched(d, text);
    *taken = len == text.len;
    if (*taken)
        d->at += len;
    return *taken || d->at + len < d->end ? DONE : l_reach_end(d, len);
}

static outcome l_read_literal(decoder *d, tw_frame_level *level)
{
    tw_slice text = level->frame->text;
    size_t len = matched(d, text);
    if (len < text.len)
        return d->at + len == d->end ? l_lack(d, text.len)
                                     : l_unexpected(d, l_quote(d->walk.L, text), len + 1);
    d->at += len;
    if (!level->merged)
        lua_pushboolean(d->walk.L, 1);
    return DONE;
}

/* Skips a literal that is all there, which saves giving it a level of the walk. */
static inline bool skip_literal(decoder *d, tw_slice text)
{
    if (d->resumed || matched(d, text) < text.len)
        return false;
    d->at += text.len;
    return true;
}

static uint64_t take_unsigned(decoder *d, const tw_frame *frame)
{
    uint64_t value = 0;
    for (int i = 0; i < frame->width; i++)
        value = value << 8 | d->data[d->at + (frame->little_endian ? frame->width - 1 - i : i)];
    d->at += frame->width;
    return value;
}

static outcome l_read_fixed_number(decoder *d, tw_frame_level *level)
{
    const tw_frame *frame = level->frame;
    if (frame->width > (int64_t)(d->end - d->at))
        return l_lack(d, frame->width);
    union {
        uint64_t bits;
        double number;
    } wide = {take_unsigned(d, frame)};
    union {
        uint32_t bits;
        float number;
    } narrow = {(uint32_t)wide.bits};
    uint64_t sign = frame->is_signed ? (uint64_t)1 << (8 * frame->width - 1) : 0;
    if (frame->kind == TW_FRAME_FLOAT)
        lua_pushnumber(d->walk.L, frame->width == 4 ? narrow.number : wide.number);
    else
        lua_pushinteger(d->walk.L, (lua_Integer)((wide.bits ^ sign) - sign));
    return DONE;
}

static outcome l_read_varint(decoder *d, tw_frame_level *level)
{
    const tw_frame *frame = level->frame;
    uint64_t value = 0;
    for (int i = 0; i < frame->width; i++) {
        if (d->at + i == d->end)
            return l_lack(d, i + 1);
        uint64_t byte = d->data[d->at + i];
        if (i == 9 && byte > 1)
            break;
        value |= (byte & 0x7F) << (7 * i);
        if (byte < 0x80) {
            d->at += i + 1;
            value = frame->is_signed ? (value >> 1) ^ -(value & 1) : value;
            lua_pushinteger(d->walk.L, (lua_Integer)value);
            return DONE;
        }
    }
    return l_fail(d, "bad_frame", "the varint is too large");
}

static outcome l_read_decimal(decoder *d, tw_frame_level *level)
{
    (void)level;
    tw_slice next = ahead(d, MAX_DECIMAL + 1);
    bool is_negative = next.len > 0 && next.data[0] == '-', overflows = false;
    size_t len = is_negative;
    int64_t negated = 0; /* since the least integer has no positive counterpart */
    for (; len < next.len && next.data[len] >= '0' && next.data[len] <= '9'; len++)
        overflows |= __builtin_mul_overflow(negated, 10, &negated) ||
                     __builtin_sub_overflow(negated, next.data[len] - '0', &negated);
    if (len == is_negative)
        return len == next.len ? l_lack(d, len + 1) : l_unexpected(d, "a decimal number", len + 1);
    if (overflows || len > MAX_DECIMAL || (negated == INT64_MIN && !is_negative))
        return l_fail(d, "bad_frame", "the number is too large");
    outcome result = len == next.len ? l_reach_end(d, len) : DONE;
    if (result != DONE)
        return result;
    d->at += len;
    lua_pushinteger(d->walk.L, is_negative ? negated : -negated);
    return DONE;
}

static outcome l_read_bits(decoder *d, tw_frame_level *level)
{
    const tw_frame *frame = level->frame;
    lua_State *L = d->walk.L;
    if (frame->width > (int64_t)(d->end - d->at))
        return l_lack(d, frame->width);
    if (!level->merged)
        lua_createtable(L, 0, frame->count);
    int table = level->merged ? tw_frame_open_table(&d->walk) : lua_gettop(L),
        below = 8 * frame->width;
    uint64_t all = take_unsigned(d, frame);
    for (const tw_frame_part *part = frame->parts; part < frame->parts + frame->count; part++) {
        below -= part->bits;
        uint64_t value = all >> below & UINT64_MAX >> (64 - part->bits);
        if (!part->name)
            continue;
        if (part->is_flag)
            lua_pushboolean(L, value != 0);
        else
            lua_pushinteger(L, (lua_Integer)value);
        lua_setfield(L, table, part->name);
    }
    return DONE;
}

__attribute__((cold)) static outcome l_over_max(decoder *d, const tw_frame *frame)
{
    return l_fail(d, "too_long", "it has more than %I %s", (lua_Integer)frame->max,
                  tw_frame_unit(frame));
}

/*
 * Takes a short decimal length between two literals, such as "$12\r\n", if it is all there. That
 * saves two levels of the walk. Anything else is left for them to read, or to explain.
 */
static inline bool take_marked_length(decoder *d, const tw_frame *prefix, lua_Integer *length)
{
    enum { SAFE_DIGITS = 18 };
    const tw_frame_part *parts = prefix->parts;
    if (prefix->kind != TW_FRAME_SEQUENCE || prefix->count != 3 || prefix->values != 1 ||
        parts[1].frame->kind != TW_FRAME_DECIMAL)
        return false;
    size_t start = d->at, len = 0;
    if (!skip_literal(d, parts[0].frame->text))
        return false;
    tw_slice next = ahead(d, SAFE_DIGITS);
    for (*length = 0; len < next.len && next.data[len] >= '0' && next.data[len] <= '9'; len++)
        *length = *length * 10 + (next.data[len] - '0');
    d->at += len;
    if (len > 0 && len < next.len && skip_literal(d, parts[2].frame->text))
        return true;
    d->at = start;
    return false;
}

/* Sets the level's count. For a list that has none in advance, that is -1. */
static outcome l_read_length(decoder *d, tw_frame_level *level)
{
    const tw_frame *frame = level->frame;
    lua_State *L = d->walk.L;
    lua_Integer declared;
    if (frame->source == TW_LENGTH_FIXED) {
        level->count = frame->fixed;
    } else if (frame->source == TW_LENGTH_REST || frame->source == TW_LENGTH_TERMINATOR) {
        level->count = frame->kind == TW_FRAME_LIST ? -1 : (int64_t)(d->end - d->at);
    } else if (frame->prefix && frame->plus == 0 &&
               take_marked_length(d, frame->prefix, &declared)) {
        level->count = declared;
    } else {
        outcome result = frame->prefix ? l_read_any(d, frame->prefix, false) : DONE;
        if (result != DONE)
            return result;
        if (!frame->prefix)
            tw_frame_push_field(&d->walk, frame->field);
        int is_integer;
        declared = lua_tointegerx(L, -1, &is_integer);
        if (!is_integer || declared < frame->plus || declared < 0 ||
            __builtin_sub_overflow(declared, frame->plus, &level->count))
            return l_fail(d, "bad_frame", "its length cannot be %s", luaL_tolstring(L, -1, NULL));
        lua_pop(L, 1);
    }
    return level->count > frame->max ? l_over_max(d, frame) : DONE;
}

/* Reads a length in bytes, and waits until that many are at hand. */
static outcome l_read_extent(decoder *d, tw_frame_level *level)
{
    outcome result = level->begun ? DONE : l_read_length(d, level);
    level->begun = result == DONE;
    return result == DONE ? l_require(d, level->count) : result;
}

static outcome l_push_bytes(decoder *d, size_t len, size_t skipped)
{
    lua_pushlstring(d->walk.L, (const char *)d->data + d->at, len);
    d->at += len + skipped;
    return DONE;
}

static outcome l_read_upto(decoder *d, tw_frame_level *level)
{
    const tw_frame *frame = level->frame;
    tw_slice next = ahead(d, (uint64_t)frame->max + frame->text.len), mark = frame->text;
    const char *found =
        memmem(next.data + level->index, next.len - level->index, mark.data, mark.len);
    if (found)
        return l_push_bytes(d, found - next.data, mark.len);
    if (next.len == (uint64_t)frame->max + mark.len)
        return l_over_max(d, frame);
    level->index = next.len < mark.len ? 0 : (int64_t)(next.len - mark.len + 1);
    return l_lack(d, next.len + 1);
}

static outcome l_read_span(decoder *d, tw_frame_level *level)
{
    const tw_frame *frame = level->frame;
    tw_slice next = ahead(d, (uint64_t)frame->max + 1);
    size_t len = level->index;
    while (len < next.len && frame->text.data[(unsigned char)next.data[len]])
        len++;
    level->index = (int64_t)len;
    if (level->index > frame->max)
        return l_over_max(d, frame);
    if (len == 0)
        return next.len == 0 ? l_lack(d, 1) : l_unexpected(d, "a byte of its set", 1);
    outcome result = len == next.len ? l_reach_end(d, len) : DONE;
    return result == DONE ? l_push_bytes(d, len, 0) : result;
}

static void l_begin_table(lua_State *L, tw_frame_level *level, int items, int fields)
{
    lua_createtable(L, items, fields);
    level->table = lua_gettop(L);
}

/* Literals have no value. A sequence gives its one other value, a list of several, or true. */
static outcome l_read_sequence(decoder *d, tw_frame_level *level)
{
    const tw_frame *frame = level->frame;
    lua_State *L = d->walk.L;
    if (!level->begun && frame->values > 1)
        l_begin_table(L, level, frame->values, 0);
    level->begun = true;
    for (; level->index < frame->count; level->index++) {
        const tw_frame *part = frame->parts[level->index].frame;
        bool is_literal = part->kind == TW_FRAME_LITERAL;
        if (is_literal && skip_literal(d, part->text))
            continue;
        outcome result = l_read_any(d, part, is_literal);
        if (result != DONE)
            return result;
        if (level->table && !is_literal)
            lua_rawseti(L, level->table, ++level->count);
    }
    if (frame->values == 0)
        lua_pushboolean(L, 1);
    return DONE;
}

static outcome l_read_record(decoder *d, tw_frame_level *level)
{
    const tw_frame *frame = level->frame;
    if (!level->begun && !level->merged)
        l_begin_table(d->walk.L, level, 0, (int)frame->fixed);
    level->begun = true;
    int table = tw_frame_open_table(&d->walk);
    for (; level->index < frame->count; level->index++) {
        const tw_frame_part *part = &frame->parts[level->index];
        outcome result = l_read_any(d, part->frame, !part->name);
        if (result != DONE)
            return result;
        if (part->name)
            lua_setfield(d->walk.L, table, part->name);
    }
    return DONE;
}

/* Each item takes a byte at least, so the input bounds both the count and the table's size. */
static outcome l_begin_list(decoder *d, tw_frame_level *level)
{
    outcome result = l_read_length(d, level);
    if (result != DONE)
        return result;
    if (level->count > (int64_t)((d->end_is_final ? d->end : d->limit) - d->at))
        return l_lack(d, level->count);
    size_t room = level->count < 0 ? 0 : ahead(d, level->count).len;
    l_begin_table(d->walk.L, level, room < INT32_MAX ? (int)room : 0, 0);
    level->begun = true;
    return DONE;
}

static outcome l_read_list(decoder *d, tw_frame_level *level)
{
    const tw_frame *frame = level->frame;
    outcome result = level->begun ? DONE : l_begin_list(d, level);
    for (; result == DONE && level->index != level->count; level->index++) {
        bool in_item = d->resumed > d->walk.depth;
        bool ended = frame->source == TW_LENGTH_REST && d->at == d->end;
        if (frame->source == TW_LENGTH_TERMINATOR && !in_item)
            result = l_take_if_next(d, frame->text, &ended);
        if (result != DONE || ended)
            return result;
        if (level->index == frame->max)
            return l_over_max(d, frame);
        if ((result = l_read_any(d, frame->inner, false)) != DONE)
            return result;
        if (d->at == level[1].start)
            return l_fail(d, "bad_frame", "an item of a list cannot be empty");
        lua_rawseti(d->walk.L, level->table, level->index + 1);
    }
    return result;
}

static outcome l_read_sized(decoder *d, tw_frame_level *level)
{
    const tw_frame *frame = level->frame;
    outcome result = l_read_extent(d, level);
    if (result != DONE)
        return result;
    decoder inner = *d;
    inner.end = d->at + level->count;
    inner.end_is_final = inner.in_sized = true;
    if (l_read_any(&inner, frame->inner, level->merged) != DONE)
        return BAD;
    d->at = inner.end;
    if (inner.at == inner.end)
        return DONE;
    return l_fail(d, "bad_frame", "%I of the %I bytes that were declared are left over",
                  (lua_Integer)(inner.end - inner.at), (lua_Integer)level->count);
}

static outcome l_read_choice(decoder *d, tw_frame_level *level)
{
    const tw_frame *frame = level->frame;
    lua_State *L = d->walk.L;
    tw_frame_push_field(&d->walk, frame->field);
    const tw_frame *chosen = tw_frame_choose(L, frame);
    if (!chosen) {
        bool is_text = lua_type(L, -1) == LUA_TSTRING;
        tw_slice tag;
        tag.data = luaL_tolstring(L, -1, &tag.len);
        return l_fail(d, "bad_frame", "there is no case for %s = %s", frame->field,
                      is_text ? l_quote(L, tag) : tag.data);
    }
    lua_pop(L, 1);
    return l_read_any(d, chosen, level->merged);
}

static outcome l_read_nullable(decoder *d, tw_frame_level *level)
{
    const tw_frame *frame = level->frame;
    bool is_null = false;
    outcome result = level->begun ? DONE : l_take_if_next(d, frame->text, &is_null);
    level->begun = result == DONE;
    if (is_null)
        lua_pushboolean(d->walk.L, 0);
    return is_null || result != DONE ? result : l_read_any(d, frame->inner, false);
}

static outcome l_read_bytes(decoder *d, tw_frame_level *level)
{
    outcome result = l_read_extent(d, level);
    return result == DONE ? l_push_bytes(d, level->count, 0) : result;
}

static outcome l_read_nothing(decoder *d, tw_frame_level *level)
{
    if (!level->merged)
        lua_pushnil(d->walk.L);
    return DONE;
}

static outcome l_read_too_deep(decoder *d, tw_frame_level *level)
{
    return l_fail(d, "too_long", "it is nested more than %I deep",
                  (lua_Integer)level->frame->fixed);
}

static outcome (*const READERS[])(decoder *d, tw_frame_level *level) = {
    [TW_FRAME_LITERAL] = l_read_literal,
    [TW_FRAME_NOTHING] = l_read_nothing,
    [TW_FRAME_INTEGER] = l_read_fixed_number,
    [TW_FRAME_FLOAT] = l_read_fixed_number,
    [TW_FRAME_VARINT] = l_read_varint,
    [TW_FRAME_DECIMAL] = l_read_decimal,
    [TW_FRAME_BITS] = l_read_bits,
    [TW_FRAME_BYTES] = l_read_bytes,
    [TW_FRAME_UPTO] = l_read_upto,
    [TW_FRAME_SPAN] = l_read_span,
    [TW_FRAME_SEQUENCE] = l_read_sequence,
    [TW_FRAME_RECORD] = l_read_record,
    [TW_FRAME_LIST] = l_read_list,
    [TW_FRAME_SIZED] = l_read_sized,
    [TW_FRAME_CHOICE] = l_read_choice,
    [TW_FRAME_NULLABLE] = l_read_nullable,
    [TW_FRAME_TOO_DEEP] = l_read_too_deep,
};

static inline outcome l_read_any(decoder *d, const tw_frame *frame, bool merged)
{
    tw_frame_level *level = &d->walk.levels[d->walk.depth++];
    if (d->walk.depth > d->resumed)
        *level = (tw_frame_level){.frame = frame, .start = d->at, .merged = merged};
    else if (d->walk.depth == d->resumed)
        d->resumed = 0;
    outcome result = READERS[frame->kind](d, level);
    d->walk.depth--;
    return result;
}

/* frame:decode(text, [position]) -> value, next position | nil, message, code */
static int l_decode(lua_State *L)
{
    const tw_frame *frame = tw_frame_check(L, 1);
    tw_frame_level levels[TW_FRAME_MAX_DEPTH];
    decoder d = {.walk = {L, levels, 0}, .call = "decode", .end_is_final = true};
    d.data = (const unsigned char *)luaL_checklstring(L, 2, &d.end);
    d.at = (size_t)luaL_optinteger(L, 3, 1) - 1;
    luaL_argcheck(L, d.at <= d.end, 3, "not a position in the text");
    luaL_checkstack(L, tw_frame_stack_need(frame), NULL);
    if (l_read_any(&d, frame, false) != DONE)
        return 3;
    lua_pushinteger(L, (lua_Integer)d.at + 1);
    return 2;
}

/* The stack of read_frame. The values that are not finished yet lie above these. */
enum { CONN = 1, FRAME, LIMIT, PROGRESS };

/* How far a read had got when the input ran out. */
typedef struct progress {
    size_t at, end;
    int depth;
    tw_frame_level levels[];
} progress;

static void l_save_progress(lua_State *L, const decoder *d, const tw_frame *frame)
{
    progress *saved = lua_touserdata(L, PROGRESS);
    if (!saved) {
        saved = lua_newuserdatauv(L, sizeof *saved + frame->depth * sizeof *saved->levels, 0);
        lua_replace(L, PROGRESS);
        memcpy(saved->levels, d->walk.levels, d->resumed * sizeof *saved->levels);
    }
    saved->at = d->at, saved->end = d->end, saved->depth = d->resumed;
}

static int l_scan_frame(lua_State *L, tw_scan *scan)
{
    if (scan->in.len == 0)
        return TW_NEED_MORE;
    const tw_frame *frame = lua_touserdata(L, FRAME);
    tw_frame_level levels[TW_FRAME_MAX_DEPTH];
    decoder d = {.walk = {L, levels, 0}, .call = "read_frame"};
    d.data = (const unsigned char *)scan->in.data;
    d.limit = (size_t)lua_tointeger(L, LIMIT);
    d.end = scan->in.len < d.limit ? scan->in.len : d.limit;
    progress *saved = lua_touserdata(L, PROGRESS);
    if (saved) {
        if (d.end < saved->end)
            return luaL_error(L, "read_frame: another fiber took the input from under this read");
        d.walk.levels = saved->levels, d.at = saved->at, d.resumed = saved->depth;
    }
    luaL_checkstack(L, tw_frame_stack_need(frame), NULL);

    outcome result = l_read_any(&d, frame, false);
    if (result == MORE) {
        l_save_progress(L, &d, frame);
        scan->need = d.need;
        return TW_NEED_MORE;
    }
    if (result == BAD)
        return 3;
    scan->used = d.at;
    if (tw_frames_are_followed)
        tw_frame_note(L, (tw_slice){scan->in.data, d.at}, false);
    return 1;
}

/* conn:read_frame(frame, [max]) -> value | nil, message, code. May wait. */
static int l_read_frame(lua_State *L)
{
    static const tw_scanner scanner = {"read_frame", l_scan_frame, true};
    const tw_conn *conn = tw_conn_check(L, CONN);
    if (tw_frame_check(L, FRAME)->needs_end)
        return luaL_error(L, "read_frame: frame.rest has no end here (put it inside frame.sized)");
    lua_Integer limit = luaL_optinteger(L, LIMIT, tw_conn_policy_of(conn)->max_frame);
    luaL_argcheck(L, limit >= 1, LIMIT, "size is too small");
    lua_settop(L, FRAME);
    lua_pushinteger(L, limit < TW_MAX_INPUT ? limit : TW_MAX_INPUT);
    lua_pushnil(L);
    return tw_conn_scan(L, &scanner);
}

void tw_open_frame_decoder(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"decode", l_decode}, {"read", l_read_frame}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 1);
}
