/* TLS contexts, and starting TLS on a connection. tidewheel.internal.net.tls checks the options. */
#include "lua/net/conn.h"

#include "stream/filters/tls.h"
#include "stream/output.h"

#include <openssl/err.h>
#include <openssl/x509.h>

enum { DAY = 24 * 60 * 60 };

#define CONTEXT_TYPE "tw.TlsContext"
#define PEM_TYPE "tw.Pem"

tw_tls_context *tw_tls_context_check(lua_State *L, int arg)
{
    tw_tls_context **box = luaL_checkudata(L, arg, CONTEXT_TYPE);
    luaL_argcheck(L, *box, arg, "the context is gone");
    return *box;
}

static int l_context_gc(lua_State *L)
{
    tw_tls_context **box = luaL_checkudata(L, 1, CONTEXT_TYPE);
    tw_tls_context_release(*box);
    *box = NULL;
    return 0;
}

static const char *l_opt_path(lua_State *L, int arg)
{
    return lua_isnoneornil(L, arg) ? NULL : tw_check_text(L, arg);
}

static tw_pem *l_check_pem(lua_State *L, int arg)
{
    tw_pem **box = luaL_checkudata(L, arg, PEM_TYPE);
    luaL_argcheck(L, *box, arg, "the file is gone");
    return *box;
}

static int l_pem_gc(lua_State *L)
{
    tw_pem **box = luaL_checkudata(L, 1, PEM_TYPE);
    tw_pem_release(*box);
    *box = NULL;
    return 0;
}

/* core.tls_pem(path, text) -> pem */
static int l_tls_pem(lua_State *L)
{
    const char *path = tw_check_text(L, 1);
    tw_slice text;
    text.data = luaL_checklstring(L, 2, &text.len);
    tw_pem **box = lua_newuserdatauv(L, sizeof(tw_pem *), 0);
    *box = NULL;
    luaL_setmetatable(L, PEM_TYPE);
    *box = tw_pem_new(path, text);
    return *box ? 1 : luaL_error(L, "not enough memory for %s", path);
}

/* core.tls_seconds_left(pem) -> seconds | nil. Of its first certificate; below 0 once past. */
static int l_tls_seconds_left(lua_State *L)
{
    X509 *cert = tw_pem_skim(l_check_pem(L, 1));
    int days = 0, seconds = 0;
    bool known = cert && ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(cert));
    X509_free(cert);
    ERR_clear_error();
    if (known)
        lua_pushinteger(L, (lua_Integer)days * DAY + seconds);
    else
        lua_pushnil(L);
    return 1;
}

static int l_push_problem(lua_State *L, const char *message)
{
    luaL_pushfail(L);
    lua_pushstring(L, message);
    lua_pushliteral(L, "tls");
    return 3;
}

/* core.tls_context(server, verify, alpn, version, cert, key, ca) -> context | nil, message, code */
static int l_tls_context(lua_State *L)
{
    static const char *const verify[] = {"none", "optional", "required", NULL};
    static const char *const versions[] = {"1.2", "1.3", NULL};
    tw_tls_options options = {.server = lua_toboolean(L, 1),
                              .verify = luaL_checkoption(L, 2, NULL, verify),
                              .min_version =
                                  TLS1_2_VERSION + luaL_checkoption(L, 4, "1.2", versions),
                              .cert = luaL_opt(L, l_check_pem, 5, NULL),
                              .key = lua_isnoneornil(L, 5) ? NULL : l_check_pem(L, 6),
                              .ca = luaL_opt(L, l_check_pem, 7, NULL)};
    options.alpn.data = luaL_checklstring(L, 3, &options.alpn.len);

    tw_tls_context **box = lua_newuserdatauv(L, sizeof(tw_tls_context *), 0);
    *box = NULL;
    luaL_setmetatable(L, CONTEXT_TYPE);
    char message[TW_TLS_MESSAGE];
    *box = tw_tls_context_new(&options, message);
    return *box ? 1 : l_push_problem(L, message);
}

/* core.tls_add_host(context, name, cert, key) -> true | nil, message, code */
static int l_tls_add_host(lua_State *L)
{
    char message[TW_TLS_MESSAGE];
    if (!tw_tls_context_add_host(tw_tls_context_check(L, 1), tw_check_text(L, 2), l_check_pem(L, 3),
                                 l_check_pem(L, 4), message))
        return l_push_problem(L, message);
    lua_pushboolean(L, 1);
    return 1;
}

/* core.tls_begin(conn, context, [host]). Follow with core.await_open. */
static int l_tls_begin(lua_State *L)
{
    tw_conn *conn = tw_conn_check(L, 1);
    tw_stream *s = &conn->stream;
    tw_tls_context *context = tw_tls_context_check(L, 2);
    const char *host = l_opt_path(L, 3);
    if (s->over || s->shutting)
        return 0;
    if (s->filter)
        return luaL_error(L, "start_tls: the connection is already encrypted or compressed");
    if (!tw_output_flushed(s, tw_conn_in_call(conn)))
        return luaL_error(L, "start_tls: the output has not been flushed");
    tw_tls_start(s, context, host);
    return 0;
}

static void l_set_text(lua_State *L, const char *field, const void *text, size_t len)
{
    if (len == 0)
        return;
    lua_pushlstring(L, text, len);
    lua_setfield(L, -2, field);
}

static void l_set_string(lua_State *L, const char *field, const char *text)
{
    lua_pushstring(L, text);
    lua_setfield(L, -2, field);
}

/* Only a certificate that was verified says anything about the peer. */
static void l_set_peer_subject(lua_State *L, const SSL *ssl)
{
    const X509 *cert = SSL_get0_peer_certificate(ssl);
    BIO *text = cert && SSL_get_verify_result(ssl) == X509_V_OK ? BIO_new(BIO_s_mem()) : NULL;
    if (!text)
        return;
    char subject[4096];
    X509_NAME_print_ex(text, X509_get_subject_name(cert), 0,
                       XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB);
    int len = BIO_read(text, subject, sizeof subject);
    BIO_free(text);
    l_set_text(L, "peer_subject", subject, len > 0 && len < (int)sizeof subject ? (size_t)len : 0);
}

/* conn:tls_info() -> table | nil */
static int l_tls_info(lua_State *L)
{
    const SSL *ssl = tw_tls_of(&tw_conn_check(L, 1)->stream);
    if (!ssl) {
        lua_pushnil(L);
        return 1;
    }
    const unsigned char *alpn;
    unsigned alpn_len;
    SSL_get0_alpn_selected(ssl, &alpn, &alpn_len);
    lua_createtable(L, 0, 6);
    l_set_string(L, "version", SSL_get_version(ssl));
    l_set_string(L, "cipher", SSL_get_cipher_name(ssl));
    l_set_string(L, "server_name", SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name));
    l_set_text(L, "alpn", alpn, alpn_len);
    l_set_peer_subject(L, ssl);
    lua_pushboolean(L, SSL_session_reused(ssl));
    lua_setfield(L, -2, "resumed");
    return 1;
}

/* conn:is_secure() -> true once TLS has been started */
static int l_is_secure(lua_State *L)
{
    lua_pushboolean(L, tw_conn_check(L, 1)->stream.secure);
    return 1;
}

void tw_open_conn_tls(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"tls_info", l_tls_info}, {"is_secure", l_is_secure}, {NULL, NULL}};
    luaL_setfuncs(L, methods, 0);
}

void tw_open_tls(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"tls_context", l_tls_context}, {"tls_add_host", l_tls_add_host},
        {"tls_pem", l_tls_pem},         {"tls_seconds_left", l_tls_seconds_left},
        {"tls_begin", l_tls_begin},     {NULL, NULL}};
    luaL_newmetatable(L, CONTEXT_TYPE);
    lua_pushcfunction(L, l_context_gc);
    lua_setfield(L, -2, "__gc");
    luaL_newmetatable(L, PEM_TYPE);
    lua_pushcfunction(L, l_pem_gc);
    lua_setfield(L, -2, "__gc");
    lua_pop(L, 2);
    luaL_setfuncs(L, functions, 0);
}
