/* tidewheel.core.lookup: the system's name lookup, on the thread pool. */
#include "lua/fiber/errand.h"

#include "lua/runtime/host.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

enum { MAX_HOSTS = 64 };

typedef struct lookup {
    tw_errand errand;
    int status; /* from getaddrinfo */
    int count;
    char hosts[MAX_HOSTS][INET6_ADDRSTRLEN];
} lookup;

static void add(lookup *call, const struct addrinfo *entry)
{
    char *host = call->hosts[call->count];
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, host, sizeof *call->hosts, NULL, 0,
                    NI_NUMERICHOST) != 0)
        return;
    for (int i = 0; i < call->count; i++)
        if (strcmp(call->hosts[i], host) == 0)
            return;
    call->count++;
}

/*
 * AI_ADDRCONFIG is not used, as it can hide loopback addresses. Unreachable ones are sorted last.
 */
static void run(tw_errand *errand)
{
    lookup *call = (lookup *)errand;
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM};
    call->status = getaddrinfo(errand->texts[0].data, NULL, &hints, &found);
    errand->error = call->status == EAI_SYSTEM ? -errno : 0;
    if (call->status != 0)
        return;
    for (struct addrinfo *entry = found; entry && call->count < MAX_HOSTS; entry = entry->ai_next)
        add(call, entry);
    freeaddrinfo(found);
}

static int l_push_hosts(lua_State *L, tw_errand *errand)
{
    const lookup *call = (lookup *)errand;
    if (call->count == 0) {
        const char *what = lua_pushfstring(L, "cannot resolve %s", errand->texts[0].data);
        if (errand->error)
            return tw_push_errno(L, what, errand->error);
        if (call->status == EAI_AGAIN || call->status == EAI_FAIL || call->status == EAI_MEMORY)
            return tw_push_failure(L, what, "the name service failed", "unreachable");
        return tw_push_failure(L, what, "no such host", "not_found");
    }
    lua_createtable(L, call->count, 0);
    for (int i = 0; i < call->count; i++) {
        lua_pushstring(L, call->hosts[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

/* lookup.hosts(name, [blocking]) -> IP addresses, best first | nil, message, code. Waits. */
static int l_hosts(lua_State *L)
{
    static const tw_errand_kind kind = {"resolve", TW_LOOKUP, run, l_push_hosts};
    tw_check_text(L, 1);
    bool blocking = lua_toboolean(L, 2);
    tw_errand_new(L, &kind, sizeof(lookup), 1);
    return blocking ? tw_errand_run(L) : tw_errand_await(L);
}

TW_EXPORT int luaopen_tidewheel_core_lookup(lua_State *L)
{
    static const luaL_Reg functions[] = {{"hosts", l_hosts}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
