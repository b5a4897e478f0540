/*
 * tidewheel.core.mime: decoding mail with GMime. The library brings in GLib, GnuPG's and a dozen
 * more, which every server would pay for at its start, so it is opened when this module is.
 */
#include "lua/http.h"

#include <dlfcn.h>
#include <gmime/gmime.h>
#include <pthread.h>

#define LIBRARY "libgmime-3.0.so.0"
#define HELD_TYPE "tidewheel.mime"

/* An enclosed message counts for more, since each level is another copy of all that is within. */
enum { MAX_DEPTH = 20, ENCLOSED_DEPTH = 5, MAX_PARTS = 1000 };

// clang-format off
#define SYMBOLS(X) \
    X(g_free) X(g_object_unref) X(g_type_check_instance_is_a) X(g_mime_init) \
    X(g_mime_content_type_get_media_subtype) X(g_mime_content_type_get_media_type) \
    X(g_mime_data_wrapper_write_to_stream) X(g_mime_message_get_mime_part) \
    X(g_mime_message_part_get_message) X(g_mime_message_part_get_type) \
    X(g_mime_multipart_get_count) X(g_mime_multipart_get_part) X(g_mime_multipart_get_type) \
    X(g_mime_object_get_content_type) X(g_mime_object_write_to_stream) \
    X(g_mime_parser_construct_message) X(g_mime_parser_new_with_stream) \
    X(g_mime_part_get_content) X(g_mime_part_get_filename) X(g_mime_part_get_type) \
    X(g_mime_part_is_attachment) X(g_mime_stream_mem_get_byte_array) X(g_mime_stream_mem_new) \
    X(g_mime_stream_mem_new_with_buffer) X(g_mime_text_part_get_charset) \
    X(g_mime_text_part_get_text) X(g_mime_text_part_get_type) X(g_mime_utils_decode_8bit) \
    X(g_mime_utils_header_decode_text)
// clang-format on

#define DECLARE(name) __typeof__(name) *(name);
#define RESOLVE(name) complete &= (lib.name = (__typeof__(name) *)dlsym(handle, #name)) != NULL;
#define IS_A(object, kind) \
    (lib.g_type_check_instance_is_a)((GTypeInstance *)(object), lib.g_mime_##kind##_get_type())

static struct {
    SYMBOLS(DECLARE)
    bool loaded;
} lib;

static void load_library(void)
{
    void *handle = dlopen(LIBRARY, RTLD_LAZY);
    bool complete = handle != NULL;
    if (handle) {
        SYMBOLS(RESOLVE)
    }
    if (complete)
        lib.g_mime_init();
    lib.loaded = complete;
}

/* What the library has allocated, where a Lua error cannot lose it. */
typedef struct held {
    GMimeMessage *message;
    GMimeStream *bytes;
    char *text;
    int parts;
} held;

static void release_part(held *h)
{
    if (h->bytes)
        lib.g_object_unref(h->bytes);
    (lib.g_free)(h->text);
    h->bytes = NULL;
    h->text = NULL;
}

static int l_release(lua_State *L)
{
    held *h = luaL_checkudata(L, 1, HELD_TYPE);
    release_part(h);
    if (h->message)
        lib.g_object_unref(h->message);
    h->message = NULL;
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
    h->text = lib.g_mime_utils_header_decode_text(NULL, value);
    lua_pushstring(L, h->text);
    return 1;
}

static tw_slice l_set_content(lua_State *L, const held *h)
{
    const GByteArray *array = lib.g_mime_stream_mem_get_byte_array((GMimeStreamMem *)h->bytes);
    tw_slice content = {array->len ? (const char *)array->data : "", array->len};
    tw_push_slice(L, content);
    lua_setfield(L, -2, "content");
    return content;
}

static void l_describe_leaf(lua_State *L, held *h, GMimePart *part)
{
    lua_pushstring(L, lib.g_mime_part_get_filename(part));
    lua_setfield(L, -2, "name");
    lua_pushboolean(L, lib.g_mime_part_is_attachment(part));
    lua_setfield(L, -2, "attached");

    GMimeDataWrapper *encoded = lib.g_mime_part_get_content(part);
    h->bytes = lib.g_mime_stream_mem_new();
    if (encoded)
        lib.g_mime_data_wrapper_write_to_stream(encoded, h->bytes);
    tw_slice content = l_set_content(L, h);
    if (IS_A(part, text_part)) {
        h->text = lib.g_mime_text_part_get_charset((GMimeTextPart *)part)
                      ? lib.g_mime_text_part_get_text((GMimeTextPart *)part)
                      : lib.g_mime_utils_decode_8bit(NULL, content.data, content.len);
        lua_pushstring(L, h->text ? h->text : "");
        lua_setfield(L, -2, "text");
    }
}

/* Returns the body of the message within, if it has one. */
static GMimeObject *l_describe_enclosed(lua_State *L, held *h, GMimeMessagePart *part)
{
    GMimeMessage *message = lib.g_mime_message_part_get_message(part);
    h->bytes = lib.g_mime_stream_mem_new();
    if (message)
        lib.g_mime_object_write_to_stream((GMimeObject *)message, NULL, h->bytes);
    l_set_content(L, h);
    return message ? lib.g_mime_message_get_mime_part(message) : NULL;
}

static void l_push_part(lua_State *L, held *h, GMimeObject *part, int depth)
{
    luaL_checkstack(L, 4, NULL);
    GMimeContentType *type = lib.g_mime_object_get_content_type(part);
    lua_newtable(L);
    lua_pushfstring(L, "%s/%s", lib.g_mime_content_type_get_media_type(type),
                    lib.g_mime_content_type_get_media_subtype(type));
    lua_setfield(L, -2, "type");
    GMimeObject *enclosed = NULL;
    if (IS_A(part, part))
        l_describe_leaf(L, h, (GMimePart *)part);
    else if (IS_A(part, message_part))
        enclosed = l_describe_enclosed(L, h, (GMimeMessagePart *)part);
    release_part(h);

    GMimeMultipart *multipart = (GMimeMultipart *)part;
    int count =
        IS_A(part, multipart) ? lib.g_mime_multipart_get_count(multipart) : enclosed != NULL;
    for (int i = 0; i < count; i++) {
        if (depth >= MAX_DEPTH || h->parts >= MAX_PARTS) {
            lua_pushboolean(L, 1);
            lua_setfield(L, -2, "cut");
            break;
        }
        h->parts++;
        l_push_part(L, h, enclosed ? enclosed : lib.g_mime_multipart_get_part(multipart, i),
                    depth + (enclosed ? ENCLOSED_DEPTH : 1));
        lua_rawseti(L, -2, i + 1);
    }
}

/* mime.parse(message) -> the tree of its parts | nil */
static int l_parse(lua_State *L)
{
    tw_slice text = tw_check_slice(L, 1);
    held *h = l_new_held(L);
    GMimeStream *stream = lib.g_mime_stream_mem_new_with_buffer(text.data, text.len);
    GMimeParser *parser = lib.g_mime_parser_new_with_stream(stream);
    h->message = lib.g_mime_parser_construct_message(parser, NULL);
    lib.g_object_unref(parser);
    lib.g_object_unref(stream);
    GMimeObject *body = h->message ? lib.g_mime_message_get_mime_part(h->message) : NULL;
    if (body)
        l_push_part(L, h, body, 0);
    return body != NULL;
}

TW_EXPORT int luaopen_tidewheel_core_mime(lua_State *L)
{
    static const luaL_Reg functions[] = {{"header", l_header}, {"parse", l_parse}, {NULL, NULL}};
    static const luaL_Reg metamethods[] = {
        {"__close", l_release}, {"__gc", l_release}, {NULL, NULL}};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    if (!lib.loaded)
        return luaL_error(L, "cannot load " LIBRARY " (install GMime 3)");
    luaL_newmetatable(L, HELD_TYPE);
    luaL_setfuncs(L, metamethods, 0);
    luaL_newlib(L, functions);
    return 1;
}
