/* tidewheel.core.frame: turns the descriptions that tidewheel.frame has checked into C's form. */
#include "lua/net/frame/frame.h"

#include <string.h>

#define FRAME_TYPE "tw.Frame"

enum { DESCRIPTION = 1, KEPT, MAX_PARTS = 1 << 16 };

/* The most frames that wait for the prompt, and the longest. It shows any others as bytes. */
enum { MAX_NOTES = 200, MAX_NOTED = 16 * 1024 };

static const char *const KINDS[] = {
    "literal", "nothing",  "integer", "float", "varint", "decimal", "bits",     "bytes",    "upto",
    "span",    "sequence", "record",  "list",  "sized",  "choice",  "nullable", "too_deep", NULL};
static const char *const SOURCES[] = {"fixed", "prefix", "field", "rest", "terminator", NULL};

/* Pops a value that the new frame points into, and keeps it alive with the frame. */
static void l_keep(lua_State *L)
{
    lua_pushboolean(L, 1);
    lua_rawset(L, KEPT);
}

static lua_Integer l_take_integer(lua_State *L, int table, const char *name, lua_Integer fallback)
{
    lua_Integer value = lua_getfield(L, table, name) == LUA_TNIL ? fallback : lua_tointeger(L, -1);
    lua_pop(L, 1);
    return value;
}

static bool l_take_boolean(lua_State *L, int table, const char *name)
{
    lua_getfield(L, table, name);
    bool value = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return value;
}

static int l_take_option(lua_State *L, const char *name, const char *const *options)
{
    lua_getfield(L, DESCRIPTION, name);
    int option = luaL_checkoption(L, lua_gettop(L), options[0], options);
    lua_pop(L, 1);
    return option;
}

static tw_slice l_take_text(lua_State *L, int table, const char *name)
{
    tw_slice text = {NULL, 0};
    if (lua_getfield(L, table, name) != LUA_TSTRING) {
        lua_pop(L, 1);
        return text;
    }
    text.data = lua_tolstring(L, -1, &text.len);
    l_keep(L);
    return text;
}

static const tw_frame *l_take_frame(lua_State *L, int table, const char *name, tw_frame *parent)
{
    lua_getfield(L, table, name);
    const tw_frame *frame = luaL_testudata(L, -1, FRAME_TYPE);
    if (!frame) {
        lua_pop(L, 1);
        return NULL;
    }
    l_keep(L);
    if (frame->depth >= parent->depth)
        parent->depth = frame->depth + 1;
    return frame;
}

/* The tag on top of the stack. Its text belongs to that value. */
static tw_frame_tag l_tag(lua_State *L)
{
    tw_frame_tag tag = {.type = lua_isnil(L, -1) ? LUA_TBOOLEAN : lua_type(L, -1)};
    int is_whole = 1;
    if (tag.type == LUA_TSTRING)
        tag.text.data = lua_tolstring(L, -1, &tag.text.len);
    else if (tag.type == LUA_TNUMBER)
        tag.number = lua_tointegerx(L, -1, &is_whole);
    else
        tag.number = lua_toboolean(L, -1);
    if (!is_whole)
        tag.type = LUA_TNONE;
    return tag;
}

static tw_frame_part l_take_part(lua_State *L, tw_frame *parent)
{
    int table = lua_gettop(L);
    luaL_checktype(L, table, LUA_TTABLE);
    tw_frame_part part = {.frame = l_take_frame(L, table, "frame", parent)};
    part.name = l_take_text(L, table, "name").data;
    part.bits = (int)(l_take_integer(L, table, "bits", 0) & 0x7F);
    part.is_flag = l_take_boolean(L, table, "is_flag");
    l_take_text(L, table, "tag");
    lua_getfield(L, table, "tag");
    part.tag = l_tag(L);
    if (part.tag.type == LUA_TSTRING)
        l_keep(L);
    lua_settop(L, table - 1);
    return part;
}

static bool can_merge(const tw_frame *frame)
{
    bool all_cases_merge = true;
    switch (frame->kind) {
    case TW_FRAME_LITERAL:
    case TW_FRAME_NOTHING:
    case TW_FRAME_BITS:
    case TW_FRAME_RECORD:
        return true;
    case TW_FRAME_CHOICE:
        for (int i = 0; i < frame->count; i++)
            all_cases_merge &= frame->parts[i].frame->merges;
        return all_cases_merge && (!frame->inner || frame->inner->merges);
    default:
        return frame->kind == TW_FRAME_SIZED && frame->inner->merges;
    }
}

static bool parts_are_sound(const tw_frame *frame)
{
    int bits = 0;
    for (const tw_frame_part *part = frame->parts; part < frame->parts + frame->count; part++) {
        bits += part->bits;
        if (frame->kind == TW_FRAME_BITS ? part->bits == 0 : !part->frame)
            return false;
        if (frame->kind == TW_FRAME_RECORD && !part->name && !part->frame->merges)
            return false;
    }
    return frame->kind != TW_FRAME_BITS || bits == 8 * frame->width;
}

/* Checks what the decoder and encoder assume. tidewheel.frame explains mistakes to users. */
static bool is_sound(const tw_frame *frame)
{
    if (!parts_are_sound(frame) || frame->fixed < 0 || frame->max < 0 || frame->plus < INT32_MIN ||
        frame->plus > INT32_MAX || (frame->source == TW_LENGTH_PREFIX && !frame->prefix) ||
        (frame->source == TW_LENGTH_FIELD && !frame->field) ||
        (frame->source == TW_LENGTH_TERMINATOR &&
         (frame->kind != TW_FRAME_LIST || !frame->text.len)))
        return false;
    switch (frame->kind) {
    case TW_FRAME_INTEGER:
    case TW_FRAME_BITS:
        return frame->width >= 1 && frame->width <= 8;
    case TW_FRAME_FLOAT:
        return frame->width == 4 || frame->width == 8;
    case TW_FRAME_VARINT:
        return frame->width >= 1 && frame->width <= 10;
    case TW_FRAME_LITERAL:
    case TW_FRAME_UPTO:
        return frame->text.len > 0;
    case TW_FRAME_SPAN:
        return frame->text.len == 256;
    case TW_FRAME_NULLABLE:
        return frame->inner && frame->text.len > 0;
    case TW_FRAME_LIST:
    case TW_FRAME_SIZED:
        return frame->inner;
    default:
        return frame->kind != TW_FRAME_CHOICE || frame->field;
    }
}

static void l_take_settings(lua_State *L, tw_frame *frame)
{
    frame->kind = l_take_option(L, "kind", KINDS);
    frame->source = l_take_option(L, "source", SOURCES);
    frame->needs_end = l_take_boolean(L, DESCRIPTION, "needs_end");
    frame->is_signed = l_take_boolean(L, DESCRIPTION, "signed");
    frame->little_endian = l_take_boolean(L, DESCRIPTION, "little_endian");
    frame->width = (int)(l_take_integer(L, DESCRIPTION, "width", 0) & 0xFF);
    frame->fixed = l_take_integer(L, DESCRIPTION, "fixed", 0);
    frame->plus = l_take_integer(L, DESCRIPTION, "plus", 0);
    frame->max = l_take_integer(L, DESCRIPTION, "max", LUA_MAXINTEGER);
    frame->text = l_take_text(L, DESCRIPTION, "text");
    frame->field = l_take_text(L, DESCRIPTION, "field").data;
    frame->unbound = l_take_text(L, DESCRIPTION, "unbound").data;
    frame->prefix = l_take_frame(L, DESCRIPTION, "prefix", frame);
    frame->inner = l_take_frame(L, DESCRIPTION, "inner", frame);
}

/* frame.compile(description) -> frame. The description's list items are its parts. */
static int l_compile(lua_State *L)
{
    luaL_checktype(L, DESCRIPTION, LUA_TTABLE);
    size_t count = lua_rawlen(L, DESCRIPTION);
    luaL_argcheck(L, count <= MAX_PARTS, DESCRIPTION, "too many parts");
    lua_settop(L, DESCRIPTION);
    lua_newtable(L);
    tw_frame *frame = lua_newuserdatauv(L, sizeof *frame + count * sizeof *frame->parts, 1);
    *frame = (tw_frame){.depth = 1, .count = (int)count};
    l_take_settings(L, frame);
    for (int i = 0; i < frame->count; i++) {
        lua_rawgeti(L, DESCRIPTION, i + 1);
        frame->parts[i] = l_take_part(L, frame);
        frame->values += frame->parts[i].frame && frame->parts[i].frame->kind != TW_FRAME_LITERAL;
    }
    luaL_argcheck(L, is_sound(frame), DESCRIPTION, "not a description of a frame");
    if (frame->depth > TW_FRAME_MAX_DEPTH)
        return luaL_error(L, "a frame's parts can be nested only %d deep", TW_FRAME_MAX_DEPTH);
    frame->merges = can_merge(frame);
    lua_pushvalue(L, KEPT);
    lua_setiuservalue(L, -2, 1);
    luaL_setmetatable(L, FRAME_TYPE);
    return 1;
}

const tw_frame *tw_frame_check(lua_State *L, int arg)
{
    const tw_frame *frame = lua_touserdata(L, arg);
    if (!frame || !lua_getmetatable(L, arg) || !lua_rawequal(L, -1, lua_upvalueindex(1))) {
        luaL_typeerror(L, arg, "frame");
        __builtin_unreachable();
    }
    lua_pop(L, 1);
    if (frame->unbound)
        luaL_error(L, "this frame refers to '%s', which is not an earlier field of a record",
                   frame->unbound);
    return frame;
}

const tw_frame *tw_frame_choose(lua_State *L, const tw_frame *choice)
{
    tw_frame_tag tag = l_tag(L);
    for (const tw_frame_part *part = choice->parts; part < choice->parts + choice->count; part++)
        if (part->tag.number == tag.number && part->tag.type == tag.type &&
            (tag.type != LUA_TSTRING || tw_slice_is(part->tag.text, tag.text)))
            return part->frame;
    return choice->inner;
}

/* True if a record, or what merges into one, has a field of that name. */
static bool has_field(const tw_frame *frame, const char *name)
{
    for (const tw_frame_part *part = frame->parts; part < frame->parts + frame->count; part++)
        if (part->name ? strcmp(part->name, name) == 0
                       : part->frame && has_field(part->frame, name))
            return true;
    return frame->inner && has_field(frame->inner, name);
}

static bool holds_fields(const tw_frame_level *level)
{
    return level->table && level->frame->merges;
}

void tw_frame_push_field(const tw_frame_walk *walk, const char *name)
{
    for (const tw_frame_level *level = walk->levels + walk->depth; level-- > walk->levels;)
        if (holds_fields(level) && has_field(level->frame, name)) {
            lua_getfield(walk->L, level->table, name);
            return;
        }
    lua_pushnil(walk->L);
}

int tw_frame_open_table(const tw_frame_walk *walk)
{
    const tw_frame_level *level = walk->levels + walk->depth - 1;
    while (!holds_fields(level))
        level--;
    return level->table;
}

const char *tw_frame_push_path(const tw_frame_walk *walk)
{
    lua_State *L = walk->L;
    luaL_Buffer path;
    luaL_buffinit(L, &path);
    for (const tw_frame_level *level = walk->levels; level < walk->levels + walk->depth; level++) {
        const tw_frame *frame = level->frame;
        bool has_names = frame->kind == TW_FRAME_RECORD || frame->kind == TW_FRAME_BITS;
        if (!level->begun)
            continue;
        if (frame->kind == TW_FRAME_LIST)
            lua_pushfstring(L, "[%I]", (lua_Integer)level->index + 1);
        else if (has_names && frame->parts[level->index].name)
            lua_pushfstring(L, luaL_bufflen(&path) ? ".%s" : "%s", frame->parts[level->index].name);
        else
            continue;
        luaL_addvalue(&path);
    }
    if (luaL_bufflen(&path) == 0)
        luaL_addstring(&path, "the frame");
    luaL_pushresult(&path);
    return lua_tostring(L, -1);
}

bool tw_frames_are_followed;

/* Pushes the table from a connection to the list of its frames. */
static void l_push_followed(lua_State *L)
{
    luaL_getsubtable(L, LUA_REGISTRYINDEX, "tw.followed_frames");
}

/* frame.follow(conn, [list]): adds { frame, bytes, outgoing } to the list from now on, or stops */
static int l_follow(lua_State *L)
{
    tw_require_loop(L);
    tw_conn_check(L, 1);
    luaL_argexpected(L, lua_isnoneornil(L, 2) || lua_istable(L, 2), 2, "table");
    lua_settop(L, 2);
    l_push_followed(L);
    lua_insert(L, 1);
    lua_rawset(L, 1);
    lua_pushnil(L);
    tw_frames_are_followed = lua_next(L, 1);
    return 0;
}

void tw_frame_note(lua_State *L, tw_slice bytes, bool outgoing)
{
    int top = lua_gettop(L);
    l_push_followed(L);
    lua_pushvalue(L, 1);
    if (lua_rawget(L, -2) == LUA_TTABLE && lua_rawlen(L, -1) < MAX_NOTES &&
        bytes.len <= MAX_NOTED) {
        lua_createtable(L, 0, 3);
        lua_pushvalue(L, 2);
        lua_setfield(L, -2, "frame");
        tw_push_slice(L, bytes);
        lua_setfield(L, -2, "bytes");
        lua_pushboolean(L, outgoing);
        lua_setfield(L, -2, "outgoing");
        lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    }
    lua_settop(L, top);
}

TW_EXPORT int luaopen_tidewheel_core_frame(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"compile", l_compile}, {"follow", l_follow}, {NULL, NULL}};
    luaL_newlib(L, functions);
    luaL_newmetatable(L, FRAME_TYPE);
    tw_open_frame_decoder(L);
    luaL_getmetatable(L, FRAME_TYPE);
    tw_open_frame_encoder(L);

    luaL_getmetatable(L, FRAME_TYPE);
    lua_createtable(L, 0, 2);
    lua_getfield(L, -3, "decode");
    lua_setfield(L, -2, "decode");
    lua_getfield(L, -3, "encode");
    lua_setfield(L, -2, "encode");
    lua_setfield(L, -2, "__index");
    lua_pushliteral(L, FRAME_TYPE);
    lua_setfield(L, -2, "__metatable");
    lua_pop(L, 1);
    return 1;
}
