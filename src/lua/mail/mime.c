/* tidewheel.core.mime: decoding mail with GMime. */
#include "lua/http/http.h"

#include <gmime/gmime.h>
#include <pthread.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#define LEAKS_EXCUSED(call) (__lsan_disable(), (call), __lsan_enable())
#else
#define LEAKS_EXCUSED(call) (call)
#endif

#define HELD_TYPE "tidewheel.mime"

enum { MAX_DEPTH = 20, MAX_PARTS = 1000 };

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
    int parts;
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
    h->top = NULL;
    return 0;
}

static held *l_new_held(lua_State *L)
{
    held *h = lua_newuserdatauv(L, sizeof *h, 0);
    *h = (held){0};
    luaL_setmetatable(L, HELD_TYPE);
    lua_toclose(L, -1);
    return h;
}

/* mime.header(value) -> UTF-8, with its encoded words decoded */
static int l_header(lua_State *L)
{
    const char *value = luaL_checkstring(L, 1);
    held *h = l_new_held(L);
    h->text = g_mime_utils_header_decode_text(NULL, value);
    lua_pushstring(L, h->text);
    return 1;
}

/* mime.text(bytes, [charset]) -> UTF-8. What cannot be converted becomes "?". */
static int l_text(lua_State *L)
{
    tw_slice bytes = tw_check_slice(L, 1);
    const char *charsets[] = {luaL_optstring(L, 2, NULL), "utf-8", NULL};
    held *h = l_new_held(L);
    GMimeParserOptions *options = g_mime_parser_options_new();
    if (charsets[0])
        g_mime_parser_options_set_fallback_charsets(options, charsets);
    h->text = g_mime_utils_decode_8bit(options, bytes.data, bytes.len);
    g_mime_parser_options_free(options);
    lua_pushstring(L, h->text);
    return 1;
}

static void l_set_text(lua_State *L, const char *name, const char *text)
{
    lua_pushstring(L, text);
    lua_setfield(L, -2, name);
}

static void l_describe_leaf(lua_State *L, held *h, GMimePart *part)
{
    h->text = g_mime_object_get_headers((GMimeObject *)part, NULL);
    l_set_text(L, "head", h->text);
    l_set_text(L, "name", g_mime_part_get_filename(part));
    lua_pushboolean(L, g_mime_part_is_attachment(part));
    lua_setfield(L, -2, "attached");

    GMimeDataWrapper *encoded = g_mime_part_get_content(part);
    h->bytes = g_mime_stream_mem_new();
    if (encoded)
        g_mime_data_wrapper_write_to_stream(encoded, h->bytes);
    const GByteArray *array = g_mime_stream_mem_get_byte_array((GMimeStreamMem *)h->bytes);
    lua_pushlstring(L, (const char *)array->data, array->len);
    lua_setfield(L, -2, "content");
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
    l_set_text(L, "charset", g_mime_content_type_get_parameter(type, "charset"));
    if (GMIME_IS_PART(part))
        l_describe_leaf(L, h, (GMimePart *)part);

    GMimeMultipart *multipart = (GMimeMultipart *)part;
    int count = GMIME_IS_MULTIPART(part) ? g_mime_multipart_get_count(multipart) : 0;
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

/* mime.parse(message) -> the tree of its parts | nil */
static int l_parse(lua_State *L)
{
    tw_slice text = tw_check_slice(L, 1);
    held *h = l_new_held(L);
    GMimeStream *stream = g_mime_stream_mem_new_with_buffer(text.data, text.len);
    GMimeParser *parser = g_mime_parser_new_with_stream(stream);
    h->top = g_mime_parser_construct_part(parser, NULL);
    g_object_unref(parser);
    g_object_unref(stream);
    if (h->top)
        l_push_part(L, h, h->top, 0);
    return h->top != NULL;
}

TW_EXPORT int luaopen_tidewheel_core_mime(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"header", l_header}, {"text", l_text}, {"parse", l_parse}, {NULL, NULL}};
    static const luaL_Reg metamethods[] = {
        {"__close", l_release}, {"__gc", l_release}, {NULL, NULL}};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    luaL_newmetatable(L, HELD_TYPE);
    luaL_setfuncs(L, metamethods, 0);
    luaL_newlib(L, functions);
    return 1;
}
