/* tidewheel.core.mime: decoding mail with GMime. */
#include "lua/http/http.h"

#include <errno.h>
#include <gmime/gmime.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#define LEAKS_EXCUSED(call) (__lsan_disable(), (call), __lsan_enable())
#else
#define LEAKS_EXCUSED(call) (call)
#endif

#define HELD_TYPE "tidewheel.mime"

enum { MAX_DEPTH = 20, MAX_PARTS = 1000, CONVERSION_STEP = 512 };

/*
 * GMime reads the addresses of whatever it takes for a message, by a recursion that nested groups
 * drive off the stack. So everything is parsed as a part, and an enclosed message is only content.
 */
static void start_library(void)
{
    static const char *const enclosed[] = {"rfc822", "rfc2822", "news", "global"};
    LEAKS_EXCUSED(g_mime_init()); /* it never frees the entries that we replace */
    for (size_t i = 0; i < sizeof enclosed / sizeof *enclosed; i++)
        g_mime_object_register_type("message", enclosed[i], g_mime_part_get_type());
}

/* What the library has allocated, where a Lua error cannot lose it. */
typedef struct held {
    GMimeObject *top;
    GMimeStream *bytes;
    char *text;
    GIConv converter;
    int parts;
    int contents; /* the file that takes the parts' contents, or -1 if they become strings */
} held;

static void release_part(held *h)
{
    if (h->bytes)
        g_object_unref(h->bytes);
    g_free(h->text);
    h->bytes = NULL;
    h->text = NULL;
}

static int l_release(lua_State *L)
{
    held *h = luaL_checkudata(L, 1, HELD_TYPE);
    release_part(h);
    if (h->top)
        g_object_unref(h->top);
    if (h->converter)
        g_iconv_close(h->converter);
    h->top = NULL;
    h->converter = NULL;
    return 0;
}

static held *l_new_held(lua_State *L)
{
    held *h = lua_newuserdatauv(L, sizeof *h, 0);
    *h = (held){.contents = -1};
    luaL_setmetatable(L, HELD_TYPE);
    lua_toclose(L, -1);
    return h;
}

/* mime.convert(bytes, charset, [unit]) -> UTF-8, how many faults it had | nil if the charset is
 * unknown. U+FFFD stands for each `unit` of bytes that cannot be converted. */
static int l_convert(lua_State *L)
{
    tw_slice bytes = tw_check_slice(L, 1);
    const char *charset = luaL_checkstring(L, 2);
    gsize unit = (gsize)luaL_optinteger(L, 3, 1), left = bytes.len;
    luaL_argcheck(L, unit > 0, 3, "must be positive");
    held *h = l_new_held(L);
    GIConv converter = g_iconv_open("UTF-8", charset);
    if (converter == (GIConv)-1) /* NOLINT(performance-no-int-to-ptr): how iconv fails */
        return 0;
    h->converter = converter;

    luaL_Buffer buffer;
    luaL_buffinit(L, &buffer);
    lua_Integer faults = 0;
    char *in = (char *)bytes.data;
    for (bool has_ended = false; !has_ended;) {
        has_ended = left == 0; /* a last call gives up any letter that was held back */
        gsize room = CONVERSION_STEP;
        char *out = luaL_prepbuffsize(&buffer, room);
        gsize result = g_iconv(converter, has_ended ? NULL : &in, &left, &out, &room);
        bool is_fault = result == (gsize)-1 && errno != E2BIG;
        luaL_addsize(&buffer, CONVERSION_STEP - room);
        if (is_fault) {
            gsize skipped = MIN(unit, left);
            in += skipped;
            left -= skipped;
            faults++;
            luaL_addstring(&buffer, "\xEF\xBF\xBD");
        }
    }
    luaL_pushresult(&buffer);
    lua_pushinteger(L, faults);
    return 2;
}

/* The length of what begins with an escape: a whole sequence for a colour, say, or else 1. */
static size_t escape_length(const char *at)
{
    size_t len = at[1] == '[' ? 2 + strspn(at + 2, "0123456789;?") : 0;
    return len > 0 && g_ascii_isalpha(at[len]) ? len + 1 : 1;
}

/* The size of a text once a backspace has taken the last character of its last line. */
static size_t size_after_backspace(const char *text, size_t size)
{
    if (size == 0 || text[size - 1] == '\n')
        return size;
    do {
        size--;
    } while (size > 0 && (text[size] & 0xC0) == 0x80);
    return size;
}

/* mime.printable(utf8) -> what a terminal shows of it, with no control but tab and LF */
static int l_printable(lua_State *L)
{
    tw_slice text = tw_check_slice(L, 1);
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, text.len);
    size_t size = 0;
    for (const char *at = text.data, *end = at + text.len; at < end; at++) {
        unsigned char c = (unsigned char)*at;
        if (c == 0xC2 && ((unsigned char)at[1] & 0xE0) == 0x80)
            at++; /* U+0080 to U+009F */
        else if ((c >= ' ' && c != 0x7F) || c == '\t' || c == '\n')
            out[size++] = *at;
        else if (c == '\b')
            size = size_after_backspace(out, size);
        else if (c == '\x1B')
            at += escape_length(at) - 1;
        else if ((c == '\r' || c == '\f' || c == '\v') && at[1] != '\n' && at[1] != '\r')
            out[size++] = '\n';
    }
    luaL_pushresultsize(&buffer, size);
    return 1;
}

/* mime.is_plain(value) -> whether a field is printable ASCII, with no encoded word */
static int l_is_plain(lua_State *L)
{
    tw_slice value = tw_check_slice(L, 1);
    const char *at = value.data;
    while (g_ascii_isprint(*at) && (*at != '=' || at[1] != '?'))
        at++;
    lua_pushboolean(L, at == value.data + value.len);
    return 1;
}

static void l_set_text(lua_State *L, const char *name, const char *text)
{
    lua_pushstring(L, text);
    lua_setfield(L, -2, name);
}

static void l_set_integer(lua_State *L, const char *name, gint64 value)
{
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

static void l_keep_as_string(lua_State *L, held *h, GMimeDataWrapper *encoded)
{
    h->bytes = g_mime_stream_mem_new();
    if (encoded)
        g_mime_data_wrapper_write_to_stream(encoded, h->bytes);
    const GByteArray *array = g_mime_stream_mem_get_byte_array((GMimeStreamMem *)h->bytes);
    lua_pushlstring(L, (const char *)array->data, array->len);
    lua_setfield(L, -2, "content");
    l_set_integer(L, "size", array->len);
}

static void l_keep_in_file(lua_State *L, held *h, GMimeDataWrapper *encoded)
{
    gint64 offset = lseek(h->contents, 0, SEEK_END);
    h->bytes = g_mime_stream_fs_new_with_bounds(h->contents, offset, -1);
    g_mime_stream_fs_set_owner((GMimeStreamFs *)h->bytes, FALSE);
    if (encoded && g_mime_data_wrapper_write_to_stream(encoded, h->bytes) < 0)
        luaL_error(L, "cannot write a part to a temporary file: %s", g_strerror(errno));
    l_set_integer(L, "offset", offset);
    l_set_integer(L, "size", g_mime_stream_tell(h->bytes) - offset);
}

static void l_describe_leaf(lua_State *L, held *h, GMimePart *part)
{
    const char *name = g_mime_part_get_filename(part);
    if (name) {
        h->text = g_mime_object_get_headers((GMimeObject *)part, NULL);
        l_set_text(L, "head", h->text);
        l_set_text(L, "name", name);
    }
    lua_pushboolean(L, g_mime_part_is_attachment(part));
    lua_setfield(L, -2, "attached");
    (h->contents < 0 ? l_keep_as_string : l_keep_in_file)(L, h, g_mime_part_get_content(part));
    release_part(h);
}

static void l_push_part(lua_State *L, held *h, GMimeObject *part, int depth)
{
    luaL_checkstack(L, 4, NULL);
    GMimeContentType *type = g_mime_object_get_content_type(part);
    lua_newtable(L);
    lua_pushfstring(L, "%s/%s", g_mime_content_type_get_media_type(type),
                    g_mime_content_type_get_media_subtype(type));
    lua_setfield(L, -2, "type");
    static const char *const parameters[] = {"charset", "format", "delsp"};
    for (size_t i = 0; i < G_N_ELEMENTS(parameters); i++)
        l_set_text(L, parameters[i], g_mime_content_type_get_parameter(type, parameters[i]));
    if (GMIME_IS_PART(part))
        l_describe_leaf(L, h, (GMimePart *)part);

    GMimeMultipart *multipart = (GMimeMultipart *)part;
    int count = GMIME_IS_MULTIPART(part) ? g_mime_multipart_get_count(multipart) : 0;
    if (GMIME_IS_MULTIPART(part) && count == 0)
        l_set_text(L, "prologue", g_mime_multipart_get_prologue(multipart));
    for (int i = 0; i < count; i++) {
        if (depth >= MAX_DEPTH || h->parts >= MAX_PARTS) {
            lua_pushboolean(L, 1);
            lua_setfield(L, -2, "cut");
            break;
        }
        h->parts++;
        l_push_part(L, h, g_mime_multipart_get_part(multipart, i), depth + 1);
        lua_rawseti(L, -2, i + 1);
    }
}

/* Takes the stream. */
static int l_push_tree(lua_State *L, held *h, GMimeStream *stream)
{
    GMimeParser *parser = g_mime_parser_new_with_stream(stream);
    h->top = g_mime_parser_construct_part(parser, NULL);
    g_object_unref(parser);
    g_object_unref(stream);
    if (h->top)
        l_push_part(L, h, h->top, 0);
    return h->top != NULL;
}

/* A copy of a message with only the fields that describe its content. GMime would spend most of
 * its time on the others. */
static GMimeStream *content_stream(tw_slice text)
{
    GByteArray *bytes = g_byte_array_sized_new((guint)text.len);
    const char *at = text.data, *end = at + text.len;
    for (bool is_kept = false; at < end && *at != '\n' && (*at != '\r' || at[1] != '\n');) {
        const char *lf = memchr(at, '\n', (size_t)(end - at)), *next = lf ? lf + 1 : end;
        if (*at != ' ' && *at != '\t')
            is_kept = g_ascii_strncasecmp(at, "content-", strlen("content-")) == 0;
        if (is_kept)
            g_byte_array_append(bytes, (const guint8 *)at, (guint)(next - at));
        at = next;
    }
    g_byte_array_append(bytes, (const guint8 *)at, (guint)(end - at));
    return g_mime_stream_mem_new_with_byte_array(bytes);
}

/* mime.parse(message) -> the tree of its parts | nil */
static int l_parse(lua_State *L)
{
    tw_slice text = tw_check_slice(L, 1);
    held *h = l_new_held(L);
    return l_push_tree(L, h, content_stream(text));
}

/* mime.parse_file(descriptor, offset, size, contents) -> the tree of its parts | nil
 * The file is mapped, which leaves its position to those who read it meanwhile. */
static int l_parse_file(lua_State *L)
{
    int source = (int)luaL_checkinteger(L, 1), contents = (int)luaL_checkinteger(L, 4);
    lua_Integer offset = luaL_checkinteger(L, 2), size = luaL_checkinteger(L, 3);
    if (size == 0)
        return 0;
    struct stat file; /* to read a mapping past the end of its file is SIGBUS */
    bool is_within = fstat(source, &file) == 0 && offset >= 0 && size > 0 &&
                     offset <= file.st_size && size <= file.st_size - offset;
    luaL_argcheck(L, is_within, 3, "not a range of that file");
    held *h = l_new_held(L);
    h->contents = contents;
    GMimeStream *stream =
        g_mime_stream_mmap_new_with_bounds(source, PROT_READ, MAP_PRIVATE, offset, offset + size);
    if (!stream)
        return luaL_error(L, "cannot map a message: %s", g_strerror(errno));
    g_mime_stream_mmap_set_owner((GMimeStreamMmap *)stream, FALSE);
    return l_push_tree(L, h, stream);
}

/* mime.descriptor(file) -> the number by which another thread can reach it */
static int l_descriptor(lua_State *L)
{
    const luaL_Stream *file = luaL_checkudata(L, 1, LUA_FILEHANDLE);
    luaL_argcheck(L, file->closef, 1, "the file is closed");
    lua_pushinteger(L, fileno(file->f));
    return 1;
}

TW_EXPORT int luaopen_tidewheel_core_mime(lua_State *L)
{
    static const luaL_Reg functions[] = {{"convert", l_convert},
                                         {"is_plain", l_is_plain},
                                         {"printable", l_printable},
                                         {"parse", l_parse},
                                         {"parse_file", l_parse_file},
                                         {"descriptor", l_descriptor},
                                         {NULL, NULL}};
    static const luaL_Reg metamethods[] = {
        {"__close", l_release}, {"__gc", l_release}, {NULL, NULL}};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    luaL_newmetatable(L, HELD_TYPE);
    luaL_setfuncs(L, metamethods, 0);
    luaL_newlib(L, functions);
    return 1;
}
