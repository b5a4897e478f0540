/* Listeners, and outgoing connections. */
#include "lua/net/conn.h"

#include "lua/fiber/wait.h"
#include "reactor/reactor.h"
#include "stream/counters.h"
#include "stream/filters/tls.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

/* A worker that is behind empties the kernel's queue, where nobody sees how long clients wait. */
enum { ACCEPTS_PER_STEP = 16, ACCEPTS_WHEN_BEHIND = 4096 };
enum { POLICY = 2 }; /* where accept_some has it on the stack */

static const tw_time PAUSE = 50 * TW_MS, COMPLAINT_INTERVAL = 10000 * TW_MS;

typedef struct listener {
    tw_object object;
    tw_watch watch; /* stopped during a pause */
    int fd;         /* -1 once closed */
    int policy_ref;
    tw_tls_context *tls;
    tw_timer pause;
} listener;

TW_CHECK_LAYOUT(listener, watch);

static size_t max_connections;
static bool takes_turns; /* with other processes on the same sockets */

/* What the descriptor limit leaves after a reserve for spool files and the application's own. */
static size_t descriptor_cap(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return SIZE_MAX;
    return files.rlim_cur - (files.rlim_cur < 256 ? files.rlim_cur / 4 : files.rlim_cur / 8 + 32);
}

/* max_connections counts only clients. If it is not set, all connections share the descriptors. */
static bool has_place(void)
{
    static size_t cap;
    if (max_connections)
        return tw_conn_accepted_count() < max_connections;
    if (tw_conn_count() >= cap)
        cap = descriptor_cap();
    return tw_conn_count() < cap;
}

/* Asks for idle pooled connections to be closed, so that a waiting client gets a descriptor. */
static void l_spare_descriptors(lua_State *L)
{
    tw_push_hook(L, "spare_descriptors");
    if (lua_isnil(L, -1))
        lua_pop(L, 1);
    else
        tw_call_hook(L, 0);
}

static void resume_accepting(tw_timer *timer)
{
    listener *l = TW_CONTAINER(timer, listener, pause);
    if (tw_watch_start(&l->watch, l->fd, TW_SHARED) == 0)
        tw_watch_want(&l->watch, TW_READ);
    else
        tw_timer_start(timer, tw_after(PAUSE), resume_accepting);
}

/* New clients wait in the backlog meanwhile. */
static void pause_accepting(listener *l, const char *reason)
{
    static tw_time next_complaint;
    tw_watch_stop(&l->watch);
    tw_timer_start(&l->pause, tw_after(PAUSE), resume_accepting);
    if (tw_recently() < next_complaint)
        return;
    next_complaint = tw_recently() + COMPLAINT_INTERVAL;
    tw_log(tw_host, "warn", "not accepting for now, with %zu connections open: %s", tw_conn_count(),
           reason);
}

/* True for the errors of accept(2) that concern only one client, and not the listener. */
static bool is_passing(int error)
{
    return error == -ECONNABORTED || error == -EINTR || error == -EPROTO || error == -EPERM ||
           error == -ENETDOWN || error == -ENETUNREACH || error == -EHOSTUNREACH ||
           error == -EHOSTDOWN || error == -ENOPROTOOPT;
}

/* Accepts one connection; false if there is no more to do now. */
static bool l_accept(lua_State *L, listener *l)
{
    tw_conn *conn = tw_conn_new(L, POLICY);
    int rc = tw_conn_open(conn, tw_socket_accept(l->fd, &conn->stream.peer), TW_ACCEPTED);
    if (rc == 0)
        tw_conn_note_accepted(conn);
    else if (rc == -EMFILE || rc == -ENFILE)
        l_spare_descriptors(L);
    if (rc == 0 && !tw_conn_count_peer(L, conn, +1))
        tw_stream_fail(&conn->stream, -ECONNREFUSED);
    else if (rc == 0 && l->tls)
        tw_tls_start(&conn->stream, l->tls, NULL);
    else if (rc < 0 && rc != -EAGAIN && !is_passing(rc))
        pause_accepting(l, tw_error_text(rc));
    tw_counters.accepted += rc == 0;
    lua_pop(L, 1);
    return rc == 0;
}

/* The kernel wakes the first idle worker that watches the socket. Watching anew makes us the last.
 */
static void pass_turn(listener *l)
{
    tw_watch_stop(&l->watch);
    resume_accepting(&l->pause);
}

static int l_accept_some(lua_State *L)
{
    listener *l = lua_touserdata(L, 1);
    lua_rawgeti(L, LUA_REGISTRYINDEX, l->policy_ref);
    int most = tw_is_behind() ? ACCEPTS_WHEN_BEHIND : takes_turns ? 1 : ACCEPTS_PER_STEP;
    for (int i = 0; i < most && l->watch.fd >= 0; i++) {
        if (has_place()) {
            if (!l_accept(L, l))
                break;
            if (takes_turns && i == 0)
                pass_turn(l);
            if (i + 1 == most || !tw_socket_has_waiting(l->fd))
                break;
        } else if (i == 0) {
            if (!max_connections)
                l_spare_descriptors(L);
            pause_accepting(l, "the connection limit is reached");
        }
    }
    return 0;
}

static void listener_step(tw_task *task)
{
    listener *l = TW_CONTAINER(task, listener, watch.task);
    if (l->fd >= 0) {
        if (!tw_try(l_accept_some, l))
            pause_accepting(l, "not enough memory");
    } else if (tw_life_end(&l->object)) {
        tw_tls_context_release(l->tls);
        tw_unref(l->policy_ref);
        tw_life_release(&l->object);
    }
    if (l->watch.fd >= 0)
        tw_watch_want(&l->watch, TW_READ);
}

static tw_address l_check_address(lua_State *L, int arg, int *rc)
{
    tw_address address;
    *rc = tw_address_parse(&address, tw_check_text(L, arg));
    return address;
}

static int l_push_bad_address(lua_State *L, const char *what, int rc)
{
    const char *text = rc == -EINVAL ? "not an address (use host:port, [::1]:port or unix:/path)"
                                     : "the path is too long for a socket";
    return tw_push_failure(L, what, text, "bad_address");
}

/* core.check_address(address) -> true | nil, message, code */
static int l_check_bindable(lua_State *L)
{
    int rc;
    l_check_address(L, 1, &rc);
    if (rc < 0)
        return l_push_bad_address(L, lua_tostring(L, 1), rc);
    lua_pushboolean(L, 1);
    return 1;
}

/* core.bind(address) -> descriptor | nil, message, code */
static int l_bind(lua_State *L)
{
    int rc;
    tw_address address = l_check_address(L, 1, &rc);
    const char *what = lua_pushfstring(L, "cannot listen on %s", lua_tostring(L, 1));
    if (rc < 0)
        return l_push_bad_address(L, what, rc);
    int fd = tw_socket_listen(&address);
    if (fd >= 0 && !tw_watchable(fd)) {
        close(fd);
        fd = -EMFILE;
    }
    if (fd < 0)
        return tw_push_errno(L, what, fd);
    lua_pushinteger(L, fd);
    return 1;
}

/* core.bound_address(descriptor) -> address | nil, message, code */
static int l_bound_address(lua_State *L)
{
    tw_address address = {.len = sizeof address.local - 1};
    if (getsockname((int)luaL_checkinteger(L, 1), &address.any, &address.len) < 0)
        return tw_push_errno(L, "getsockname", -errno);
    char text[TW_PEER_TEXT];
    tw_peer peer = tw_peer_of(&address);
    tw_peer_format(&peer, text);
    lua_pushfstring(L, "%s%s", text, peer.family == AF_UNIX ? address.local.sun_path : "");
    return 1;
}

/* core.listen(descriptor, class, policy, [tls_context]) -> listener, which owns the descriptor */
static int l_listen(lua_State *L)
{
    static const luaL_Reg no_metamethods[] = {{NULL, NULL}};
    lua_Integer fd = luaL_checkinteger(L, 1);
    luaL_argcheck(L, fd >= 0 && fd <= INT16_MAX * 64, 1, "not a descriptor");
    luaL_checktype(L, 2, LUA_TTABLE);
    luaL_checkudata(L, 3, TW_POLICY_TYPE);
    tw_tls_context *tls = lua_isnoneornil(L, 4) ? NULL : tw_tls_context_check(L, 4);

    lua_pushvalue(L, 2);
    tw_object_metatable(L, "tw.Listener", no_metamethods);
    lua_pushvalue(L, 3);
    int policy_ref = luaL_ref(L, LUA_REGISTRYINDEX);
    listener *l = tw_object_new(L, sizeof *l, TW_LISTENER, -1);
    l->watch = (tw_watch){.task.event_step = listener_step, .fd = -1};
    l->fd = (int)fd;
    l->policy_ref = policy_ref;
    l->tls = tls;
    if (tls)
        tw_tls_context_retain(tls);
    tw_object_hold_loop(&l->object);
    resume_accepting(&l->pause);
    return 1;
}

static bool is_closed(const tw_object *object)
{
    return ((const listener *)object)->fd < 0;
}

static void shut(tw_object *object)
{
    listener *l = (listener *)object;
    if (l->fd < 0)
        return;
    tw_timer_stop(&l->pause);
    tw_watch_stop(&l->watch);
    close(l->fd);
    l->fd = -1;
}

/* core.connect(address, policy, what) -> connection | nil, message, code. Then await_open. */
static int l_connect(lua_State *L)
{
    int rc;
    tw_address address = l_check_address(L, 1, &rc);
    const char *what = luaL_checkstring(L, 3);
    if (rc < 0)
        return l_push_bad_address(L, what, rc);
    tw_conn *conn = tw_conn_new(L, 2);
    conn->stream.peer = tw_peer_of(&address);
    rc = tw_conn_open(conn, tw_socket_connect(&address), TW_CONNECTING);
    if (rc == -EAGAIN) /* where TCP would keep trying, a Unix socket says this */
        return tw_push_failure(L, what, "its queue is full", "busy");
    return rc < 0 ? tw_push_errno(L, what, rc) : 1;
}

/* core.adopt(descriptor, policy) -> connection, which owns the descriptor | nil, message, code */
static int l_adopt(lua_State *L)
{
    int fd = tw_check_descriptor(L, 1), type = SOCK_STREAM, flags = fcntl(fd, F_GETFL);
    const char *what = lua_pushfstring(L, "cannot adopt descriptor %d", fd);
    bool is_socket = getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0;
    tw_address address = {.len = sizeof address.local};
    if (flags < 0)
        return tw_push_failure(L, what, "it is closed", "closed");
    if (tw_watch_on(fd))
        return tw_push_failure(L, what, "it is watched already", "in_use");
    if (type != SOCK_STREAM || (is_socket && getpeername(fd, &address.any, &address.len) < 0))
        return tw_push_failure(L, what, "it is not a connected stream", "io");

    tw_conn *conn = tw_conn_new(L, 2);
    fcntl(fd, F_SETFL, flags | O_NONBLOCK);
    if (fd > STDERR_FILENO)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    conn->stream.peer = tw_peer_of(&address);
    conn->stream.eof = (flags & O_ACCMODE) == O_WRONLY;
    int rc = tw_conn_open(conn, fd, is_socket ? TW_ACCEPTED : TW_PIPE);
    return rc < 0 ? tw_push_errno(L, what, rc) : 1;
}

static int l_await_open_step(lua_State *L, int status, lua_KContext ctx)
{
    (void)status, (void)ctx;
    tw_conn *conn = lua_touserdata(L, 1);
    const tw_stream *s = &conn->stream;
    bool opening = s->connecting || s->handshaking;
    if (opening && !s->over)
        return tw_wait(L, &conn->object.waiters, TW_NEVER, l_await_open_step, 0);
    if (opening || (status == LUA_OK && (s->over || s->shutting)))
        return tw_conn_push_failure(L, conn, lua_tostring(L, 3));
    lua_pushboolean(L, 1);
    return 1;
}

/* core.await_open(conn, name, what) -> true | nil, "what: why", code. Waits. */
static int l_await_open(lua_State *L)
{
    tw_conn_check(L, 1);
    luaL_checkstring(L, 3);
    tw_check_can_wait(L, luaL_checkstring(L, 2));
    return l_await_open_step(L, LUA_OK, 0);
}

/* core.set_max_connections(count): 0 takes it from the descriptor limit */
static int l_set_max_connections(lua_State *L)
{
    max_connections = (size_t)luaL_checkinteger(L, 1);
    return 0;
}

/* core.take_turns(): accept one connection at a time, in turn with the other workers */
static int l_take_turns(lua_State *L)
{
    (void)L;
    takes_turns = true;
    return 0;
}

void tw_open_sockets(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"bind", l_bind},
        {"check_address", l_check_bindable},
        {"bound_address", l_bound_address},
        {"listen", l_listen},
        {"connect", l_connect},
        {"adopt", l_adopt},
        {"await_open", l_await_open},
        {"take_turns", l_take_turns},
        {"set_max_connections", l_set_max_connections},
        {NULL, NULL},
    };
    /* A fiber that fails is only logged: a background job is no reason to turn clients away. */
    static const tw_life life = {"listener closed", is_closed, shut, NULL};
    luaL_setfuncs(L, functions, 0);
    lua_newtable(L);
    tw_life_define(L, TW_LISTENER, &life);
    lua_setfield(L, -2, "listener");
}
