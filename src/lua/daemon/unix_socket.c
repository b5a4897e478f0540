/* tidewheel.core.unix_socket: Unix sockets that carry descriptors and credentials. Nothing here
 * waits. */
#include "lua/runtime/host.h"
#include "platform/descriptor.h"
#include "platform/net.h"
#include "stream/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

enum { MAX_DESCRIPTORS = 16, MAX_READ = 256 * 1024 };

typedef union rights {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(MAX_DESCRIPTORS * sizeof(int))];
} rights;

static int l_check_fd(lua_State *L, int arg)
{
    return (int)luaL_checkinteger(L, arg);
}

static ssize_t or_errno(ssize_t result)
{
    return result < 0 ? -errno : result;
}

/* Takes a count or a negative errno. A call that would have blocked gives false. */
static int l_push_outcome(lua_State *L, const char *what, ssize_t result)
{
    if (result >= 0)
        lua_pushinteger(L, result);
    else if (result == -EAGAIN || result == -EINTR)
        lua_pushboolean(L, 0);
    else
        return tw_push_errno(L, what, (int)result);
    return 1;
}

/* socket.connect(path) -> descriptor | nil, message, code */
static int l_connect(lua_State *L)
{
    const char *path = tw_check_text(L, 1);
    tw_address address;
    int rc = tw_address_parse(&address, lua_pushfstring(L, "unix:%s", path));
    if (rc == 0)
        rc = tw_socket_connect(&address);
    if (rc < 0)
        return tw_push_errno(L, lua_pushfstring(L, "cannot connect to %s", path), rc);
    lua_pushinteger(L, rc);
    return 1;
}

/* socket.accept(listener) -> descriptor | false | nil, message, code */
static int l_accept(lua_State *L)
{
    return l_push_outcome(L, "accept", tw_accept(l_check_fd(L, 1), NULL, NULL));
}

/* socket.peer(descriptor) -> uid, pid | nil, message, code */
static int l_peer(lua_State *L)
{
    uid_t uid;
    pid_t pid;
    int rc = tw_peer_identity(l_check_fd(L, 1), &uid, &pid);
    if (rc < 0)
        return tw_push_errno(L, "cannot tell who the peer is", rc);
    lua_pushinteger(L, uid);
    lua_pushinteger(L, pid);
    return 2;
}

/* socket.send(descriptor, bytes, offset, descriptors...) -> sent | false | nil, message, code */
static int l_send(lua_State *L)
{
    size_t len;
    const char *bytes = luaL_checklstring(L, 2, &len);
    size_t offset = (size_t)luaL_checkinteger(L, 3);
    luaL_argcheck(L, offset < len, 3, "nothing is left to send");
    int count = lua_gettop(L) - 3, fds[MAX_DESCRIPTORS];
    luaL_argcheck(L, count <= MAX_DESCRIPTORS, 4, "too many descriptors");
    for (int i = 0; i < count; i++)
        fds[i] = l_check_fd(L, 4 + i);

    struct iovec data = {(void *)(bytes + offset), len - offset};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    rights control = {0};
    if (count > 0) {
        size_t size = (size_t)count * sizeof(int);
        message.msg_control = control.bytes;
        message.msg_controllen = CMSG_SPACE(size);
        control.aligned.cmsg_len = CMSG_LEN(size);
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.aligned), fds, size);
    }
    return l_push_outcome(L, "send", or_errno(sendmsg(l_check_fd(L, 1), &message, MSG_NOSIGNAL)));
}

/*
 * socket.receive(descriptor, max, [takes_descriptors]) -> bytes, descriptors... | false | nil, ...
 * The bytes are empty at the end of input. Descriptors that are not taken are closed.
 */
static int l_receive(lua_State *L)
{
    int fd = l_check_fd(L, 1);
    size_t max = (size_t)luaL_checkinteger(L, 2);
    rights control;
    struct iovec data = {.iov_len = max < MAX_READ ? max : MAX_READ};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = control.bytes,
                             .msg_controllen = sizeof control};
    bool takes_descriptors = lua_toboolean(L, 3);
    luaL_checkstack(L, MAX_DESCRIPTORS + 2, NULL);
    luaL_Buffer buffer;
    data.iov_base = luaL_buffinitsize(L, &buffer, data.iov_len);
    ssize_t got = tw_receive_message(fd, &message);
    if (got < 0)
        return l_push_outcome(L, "receive", got);
    luaL_pushresultsize(&buffer, (size_t)got);

    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (!header || header->cmsg_type != SCM_RIGHTS)
        return 1;
    int count = (int)((header->cmsg_len - CMSG_LEN(0)) / sizeof(int)), fds[MAX_DESCRIPTORS];
    if (count > MAX_DESCRIPTORS) /* macOS also counts those that did not fit */
        count = MAX_DESCRIPTORS;
    memcpy(fds, CMSG_DATA(header), (size_t)count * sizeof(int));
    for (int i = 0; i < count; i++) {
        if (takes_descriptors)
            lua_pushinteger(L, fds[i]);
        else
            close(fds[i]);
    }
    return takes_descriptors ? 1 + count : 1;
}

/* socket.send_datagram(path, bytes) -> sent | false | nil, message, code. "@name" is abstract. */
static int l_send_datagram(lua_State *L)
{
    size_t len;
    const char *path = tw_check_text(L, 1), *bytes = luaL_checklstring(L, 2, &len);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t path_len = strlen(path);
    if (path_len >= sizeof address.sun_path)
        return tw_push_errno(L, path, -ENAMETOOLONG);
    memcpy(address.sun_path, path, path_len + 1);
    if (path[0] == '@')
        address.sun_path[0] = '\0';

    int fd = tw_make_socket(AF_UNIX, SOCK_DGRAM);
    if (fd < 0)
        return tw_push_errno(L, path, fd);
    ssize_t sent = sendto(fd, bytes, len, MSG_NOSIGNAL, (struct sockaddr *)&address,
                          (socklen_t)(offsetof(struct sockaddr_un, sun_path) + path_len));
    sent = or_errno(sent);
    close(fd);
    return l_push_outcome(L, path, sent);
}

/* socket.replace(descriptor, with) -> descriptor | nil, message, code. `with` stays open. */
static int l_replace(lua_State *L)
{
    int fd = l_check_fd(L, 1);
    return l_push_outcome(L, "dup", tw_copy_onto(l_check_fd(L, 2), fd, fd > STDERR_FILENO));
}

TW_EXPORT int luaopen_tidewheel_core_unix_socket(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"connect", l_connect}, {"accept", l_accept},   {"peer", l_peer},
        {"send", l_send},       {"receive", l_receive}, {"send_datagram", l_send_datagram},
        {"replace", l_replace}, {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}
