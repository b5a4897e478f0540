/* tidewheel.core.mail: looks into a message's header, which stays one string. */
#include "tidewheel.h"
#include "wire/mail/header.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define MAX_NAMES 16

/* The whole of a string argument, as the range that fields are taken from. */
static tw_mail_field l_check_head(lua_State *L, int index)
{
    size_t len;
    const char *head = luaL_checklstring(L, index, &len);
    return (tw_mail_field){head, head + len};
}

static bool take_field(tw_mail_field *head, tw_mail_field *field)
{
    if (head->start == head->end)
        return false;
    *field = tw_mail_field_at(head->start, head->end);
    head->start = field->end;
    return true;
}

static size_t field_size(tw_mail_field field)
{
    return (size_t)(field.end - field.start);
}

/* Comparing first letters dismisses most fields without a call. */
static bool is_named(tw_mail_field field, const char *name)
{
    if ((*field.start | 0x20) != (*name | 0x20))
        return false;
    size_t len = tw_mail_name_length(field);
    return len > 0 && strncasecmp(field.start, name, len) == 0 && name[len] == '\0';
}

static void l_push_value(lua_State *L, tw_mail_field field)
{
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, field_size(field));
    luaL_pushresultsize(&buffer, tw_mail_unfold(field, out));
}

/* mail.split(text) -> head, body. Every line of the head ends in CRLF. */
static int l_split(lua_State *L)
{
    size_t len, body;
    const char *text = luaL_checklstring(L, 1, &len);
    const char *end = text + tw_mail_split(text, len, &body);
    luaL_Buffer head;
    luaL_buffinit(L, &head);
    for (const char *at = text; at < end;) {
        const char *lf = memchr(at, '\n', (size_t)(end - at));
        size_t run = (size_t)((lf ? lf : end) - at);
        luaL_addlstring(&head, at, run - (run > 0 && at[run - 1] == '\r'));
        luaL_addlstring(&head, "\r\n", 2);
        at = lf ? lf + 1 : end;
    }
    luaL_pushresult(&head);
    lua_pushlstring(L, text + body, len - body);
    return 2;
}

/* mail.get(head, name) -> first value | nil, count */
static int l_get(lua_State *L)
{
    tw_mail_field head = l_check_head(L, 1), field;
    const char *name = luaL_checkstring(L, 2);
    lua_Integer count = 0;
    lua_pushnil(L);
    while (take_field(&head, &field)) {
        if (is_named(field, name) && count++ == 0)
            l_push_value(L, field);
    }
    lua_pushinteger(L, count);
    return 2;
}

static void add_first_value(luaL_Buffer *buffer, tw_mail_field head, const char *name)
{
    for (tw_mail_field field; take_field(&head, &field);) {
        if (is_named(field, name)) {
            char *out = luaL_prepbuffsize(buffer, field_size(field));
            luaL_addsize(buffer, tw_mail_unfold(field, out));
            return;
        }
    }
}

/* mail.list(heads, name) -> a line for each head. A head has a label before it and a NUL after. */
static int l_list(lua_State *L)
{
    tw_mail_field heads = l_check_head(L, 1);
    const char *name = luaL_checkstring(L, 2);
    luaL_Buffer buffer;
    luaL_buffinit(L, &buffer);
    for (const char *at = heads.start; at < heads.end;) {
        const char *head = at + strcspn(at, " "), *end = head + strlen(head);
        head += head < end;
        luaL_addlstring(&buffer, at, (size_t)(head - at));
        add_first_value(&buffer, (tw_mail_field){head, end}, name);
        luaL_addlstring(&buffer, "\r\n", 2);
        at = end + 1;
    }
    luaL_pushresult(&buffer);
    return 1;
}

/* mail.next(head, offset) -> next offset, name | false, value | text */
static int l_next(lua_State *L)
{
    tw_mail_field head = l_check_head(L, 1);
    lua_Integer offset = luaL_checkinteger(L, 2);
    if (offset < 0 || (size_t)offset >= field_size(head))
        return 0;
    tw_mail_field field = tw_mail_field_at(head.start + offset, head.end);
    size_t name_len = tw_mail_name_length(field);
    lua_pushinteger(L, field.end - head.start);
    if (name_len > 0) {
        lua_pushlstring(L, field.start, name_len);
        l_push_value(L, field);
    } else {
        lua_pushboolean(L, 0);
        lua_pushlstring(L, field.start, field_size(field));
    }
    return 3;
}

static void l_push_lower(lua_State *L, const char *text, size_t len)
{
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, len);
    for (size_t i = 0; i < len; i++)
        out[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] | 0x20 : text[i]);
    luaL_pushresultsize(&buffer, len);
}

/* mail.find(head, offset, names) -> offset, next offset, name | false, value, is_tidy */
static int l_find(lua_State *L)
{
    tw_mail_field head = l_check_head(L, 1), field;
    lua_Integer offset = luaL_checkinteger(L, 2);
    luaL_checktype(L, 3, LUA_TTABLE);
    if (offset < 0 || (size_t)offset >= field_size(head))
        return 0;
    for (tw_mail_field rest = {head.start + offset, head.end}; take_field(&rest, &field);) {
        size_t name_len = tw_mail_name_length(field);
        bool is_tidy = tw_mail_is_tidy(field, name_len);
        l_push_lower(L, field.start, name_len);
        bool is_wanted = lua_rawget(L, 3) != LUA_TNIL;
        lua_pop(L, 1);
        if (is_tidy && !is_wanted)
            continue;
        lua_pushinteger(L, field.start - head.start);
        lua_pushinteger(L, field.end - head.start);
        if (name_len == 0) {
            lua_pushboolean(L, 0);
            return 3;
        }
        l_push_lower(L, field.start, name_len);
        l_push_value(L, field);
        lua_pushboolean(L, is_tidy);
        return 5;
    }
    return 0;
}

/* Pushes the fields that have one of the names, or those that do not. */
static void l_push_fields(lua_State *L, tw_mail_field head, const char **names, bool named)
{
    luaL_Buffer buffer;
    luaL_buffinit(L, &buffer);
    for (tw_mail_field field; take_field(&head, &field);) {
        const char **name = names;
        while (*name && !is_named(field, *name))
            name++;
        if ((*name != NULL) == named)
            luaL_addlstring(&buffer, field.start, field_size(field));
    }
    luaL_pushresult(&buffer);
}

/* mail.remove(head, name...) -> the other fields, the named fields */
static int l_remove(lua_State *L)
{
    tw_mail_field head = l_check_head(L, 1);
    const char *names[MAX_NAMES + 1] = {0};
    int count = lua_gettop(L) - 1;
    luaL_argcheck(L, count <= MAX_NAMES, MAX_NAMES + 2, "too many names");
    for (int i = 0; i < count; i++)
        names[i] = luaL_checkstring(L, i + 2);

    l_push_fields(L, head, names, true);
    if (lua_rawlen(L, -1) > 0)
        l_push_fields(L, head, names, false);
    else
        lua_pushvalue(L, 1);
    lua_insert(L, -2);
    return 2;
}

/* mail.to_lf(text) -> text. A line that itself ends in CR keeps its CRLF, so the way back is exact.
 */
static int l_to_lf(lua_State *L)
{
    size_t len, size = 0;
    const char *at = luaL_checklstring(L, 1, &len), *end = at + len;
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, len);
    while (at < end) {
        const char *lf = memchr(at, '\n', (size_t)(end - at));
        size_t run = (size_t)((lf ? lf + 1 : end) - at);
        memcpy(out + size, at, run);
        size += run;
        at += run;
        if (lf && run >= 2 && lf[-1] == '\r' && (run == 2 || lf[-2] != '\r'))
            out[--size - 1] = '\n';
    }
    luaL_pushresultsize(&buffer, size);
    return 1;
}

/* mail.is_one_line(text) -> whether it is free of CR, LF and NUL */
static int l_is_one_line(lua_State *L)
{
    size_t len;
    const char *text = luaL_checklstring(L, 1, &len);
    lua_pushboolean(L, strcspn(text, "\r\n") == len);
    return 1;
}

/* The text at 1, from the position at 2. It ends with Lua's NUL. */
static tw_slice l_check_rest(lua_State *L)
{
    tw_slice text = tw_check_slice(L, 1);
    lua_Integer at = luaL_checkinteger(L, 2);
    luaL_argcheck(L, at >= 1 && (size_t)at <= text.len + 1, 2, "out of range");
    return tw_slice_from(text, (size_t)at - 1);
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

/* mail.word(line, at) -> the next run of anything but blanks, the position after it | nothing */
static int l_word(lua_State *L)
{
    tw_slice rest = l_check_rest(L);
    size_t start = 0;
    while (is_blank(rest.data[start]))
        start++;
    size_t end = start;
    while (end < rest.len && !is_blank(rest.data[end]))
        end++;
    if (start == end)
        return 0;
    lua_pushlstring(L, rest.data + start, end - start);
    lua_pushinteger(L, lua_tointeger(L, 2) + (lua_Integer)end);
    return 2;
}

/* mail.number(text, at) -> the value of up to 16 digits there | nil, the position after them */
static int l_number(lua_State *L)
{
    enum { MAX_DIGITS = 16 }; /* RFC 3977 section 9.8 */
    const char *digits = l_check_rest(L).data;
    lua_Integer value = 0, count = 0;
    for (; count < MAX_DIGITS && digits[count] >= '0' && digits[count] <= '9'; count++)
        value = value * 10 + (digits[count] - '0');
    if (count > 0)
        lua_pushinteger(L, value);
    else
        lua_pushnil(L);
    lua_pushinteger(L, lua_tointeger(L, 2) + count);
    return 2;
}

/* mail.is_news_id(text) -> whether news servers take it as a message-id */
static int l_is_news_id(lua_State *L)
{
    size_t len;
    const char *text = luaL_checklstring(L, 1, &len);
    lua_pushboolean(L, tw_mail_is_news_id(text, len));
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_mail(lua_State *L)
{
    static const luaL_Reg functions[] = {{"split", l_split},
                                         {"get", l_get},
                                         {"list", l_list},
                                         {"is_one_line", l_is_one_line},
                                         {"is_news_id", l_is_news_id},
                                         {"word", l_word},
                                         {"number", l_number},
                                         {"next", l_next},
                                         {"find", l_find},
                                         {"remove", l_remove},
                                         {"to_lf", l_to_lf},
                                         {0}};
    luaL_newlib(L, functions);
    return 1;
}
