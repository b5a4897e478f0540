/*
 * tidewheel_inject: fails the Nth allocation or system call of a process, its libraries' included.
 *
 * It goes in LD_PRELOAD of the ordinary command, and does nothing until the process also requires
 * it and names a control file. A spec then writes its orders there.
 */
#include "lua/runtime/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { NOTHING, ALLOCATION, SYSTEM_CALL };
enum { MAX_FRAMES = 16 };

/* Text follows it in the file: the callers of the call that failed. */
static struct control {
    atomic_int sort, countdown;
    char name[24]; /* of the function to count. Without one, the text lists every call instead. */
} * control;

static int control_fd;
static _Thread_local bool uncounted __attribute__((tls_model("initial-exec")));

static bool is_armed(int sort)
{
    return control && control->sort == sort && !uncounted;
}

static bool is_due(int sort, const char *name)
{
    if (!is_armed(sort))
        return false;
    bool due = strcmp(name, control->name) == 0 && atomic_fetch_sub(&control->countdown, 1) == 1;
    void *frames[MAX_FRAMES];
    uncounted = true;
    if (due)
        backtrace_symbols_fd(frames, backtrace(frames, MAX_FRAMES), control_fd);
    else if (!control->name[0])
        writev(control_fd, (struct iovec[]){{(char *)name, strlen(name)}, {"\n", 1}}, 2);
    uncounted = false;
    return due;
}

/* GLib, beneath GMime, ends the process when it cannot allocate, and has no other mode. */
static bool is_glib(void *caller)
{
    struct dl_find_object found;
    return is_armed(ALLOCATION) && _dl_find_object(caller, &found) == 0 &&
           strstr(found.dlfo_link_map->l_name, "/libglib-");
}

/* Linux passes integers and pointers alike, so one signature does for all of these. */
typedef long (*any_function)(long, long, long, long, long, long);

#define INTERPOSE(name, fails, error, result)                                                  \
    TW_EXPORT long fail_##name(long a, long b, long c, long d, long e, long f) __asm__(#name); \
    long fail_##name(long a, long b, long c, long d, long e, long f)                           \
    {                                                                                          \
        static any_function real;                                                              \
        if (!real)                                                                             \
            real = (any_function)dlsym(RTLD_NEXT, #name);                                      \
        if (!(fails))                                                                          \
            return real(a, b, c, d, e, f);                                                     \
        errno = (error);                                                                       \
        return (result);                                                                       \
    }
#define ALLOCATOR(name) \
    INTERPOSE(name, !is_glib(__builtin_return_address(0)) && is_due(ALLOCATION, #name), ENOMEM, 0)
#define CALL_IF(name, condition, error) \
    INTERPOSE(name, is_armed(SYSTEM_CALL) && (condition) && is_due(SYSTEM_CALL, #name), error, -1)
#define CALL(name, error) CALL_IF(name, true, error)
#define LARGE_FILE_CALL(name, error) CALL(name, error) CALL(name##64, error)

/* The pipes and event descriptors that wake the loop cannot fail. */
static bool can_fail(long fd)
{
    struct stat info;
    uncounted = true;
    bool known = fstat((int)fd, &info) == 0;
    uncounted = false;
    return known && (S_ISREG(info.st_mode) || S_ISSOCK(info.st_mode));
}

/* clang-format off */
ALLOCATOR(malloc)
ALLOCATOR(calloc)
ALLOCATOR(realloc)

CALL(accept4, EMFILE)
CALL(connect, ENOBUFS)
CALL(dup, EMFILE)
CALL(epoll_wait, EINTR)
CALL(fdatasync, EIO)
CALL(flock, ENOLCK)
CALL(fsync, EIO)
CALL(getentropy, EIO)
CALL(getpeername, ENOBUFS)
CALL(getsockname, ENOBUFS)
CALL(getsockopt, ENOBUFS)
CALL(pipe2, EMFILE)
CALL(poll, ENOMEM)
CALL(recv, ENOMEM)
CALL(send, ENOBUFS)
CALL(setsockopt, ENOBUFS)
CALL(shutdown, ENOBUFS)
CALL(socket, EMFILE)
CALL(socketpair, EMFILE)
CALL(unlink, EIO)
CALL_IF(epoll_ctl, (int)b == EPOLL_CTL_ADD, ENOSPC)
CALL_IF(read, can_fail(a), EIO)
CALL_IF(write, can_fail(a), ENOSPC)
CALL_IF(fcntl, (int)b == F_DUPFD_CLOEXEC, EMFILE)
CALL_IF(fcntl64, (int)b == F_DUPFD_CLOEXEC, EMFILE)
LARGE_FILE_CALL(fstat, EIO)
LARGE_FILE_CALL(ftruncate, EIO)
LARGE_FILE_CALL(lstat, EIO)
LARGE_FILE_CALL(mkostemp, EMFILE)
LARGE_FILE_CALL(mmap, ENOMEM)
LARGE_FILE_CALL(open, EMFILE)
LARGE_FILE_CALL(openat, EMFILE)
LARGE_FILE_CALL(pread, EIO)
LARGE_FILE_CALL(pwrite, ENOSPC)
LARGE_FILE_CALL(sendfile, EIO)
LARGE_FILE_CALL(stat, EIO)
INTERPOSE(pthread_create, is_due(SYSTEM_CALL, "pthread_create"), EAGAIN, EAGAIN)
/* clang-format on */

#if __has_include(<liburing.h>)
#include <liburing.h>

/* Each operation counts as a system call. The kernel fails the one that is due, with EBADF. */
static bool spoil_operations(long address)
{
    struct io_uring_sq *queue = &((struct io_uring *)address)->sq; /* NOLINT(*-int-to-ptr) */
    for (unsigned i = queue->sqe_head; i != queue->sqe_tail; i++) {
        struct io_uring_sqe *entry = &queue->sqes[i & *queue->kring_mask];
        if (is_due(SYSTEM_CALL, entry->opcode == IORING_OP_SEND ? "ring send" : "ring recv"))
            entry->fd = -1;
    }
    return is_due(SYSTEM_CALL, "io_uring_submit");
}

INTERPOSE(io_uring_submit, spoil_operations(a), EAGAIN, -EAGAIN)
#endif

static lua_Alloc allocate;

/* Lua collects garbage and asks again before it raises, so the second request must fail too. */
static void *allocate_unless_due(void *data, void *block, size_t old_size, size_t size)
{
    static size_t refused;
    if (size > 0) {
        bool again = size == refused;
        refused = !again && is_due(ALLOCATION, "Lua") ? size : 0;
        if (again || refused)
            return NULL;
    }
    uncounted = true;
    void *moved = allocate(data, block, old_size, size);
    uncounted = false;
    return moved;
}

/* inject(path) obeys that file from now on */
static int l_inject(lua_State *L)
{
    control_fd = open(luaL_checkstring(L, 1), O_RDWR | O_APPEND | O_CLOEXEC);
    void *map = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, control_fd, 0);
    if (map == MAP_FAILED)
        return luaL_error(L, "cannot map the control file: %s", strerror(errno));
    void *data;
    backtrace(&data, 1); /* its first call loads a library */
    allocate = lua_getallocf(L, &data);
    lua_setallocf(L, allocate_unless_due, data);
    control = map;
    return 0;
}

TW_EXPORT int luaopen_tidewheel_inject(lua_State *L)
{
    lua_pushcfunction(L, l_inject);
    return 1;
}
