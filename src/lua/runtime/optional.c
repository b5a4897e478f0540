#include "lua/runtime/optional.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char home[PATH_MAX];

void tw_optional_set_home(const char *folder)
{
    snprintf(home, sizeof home, "%s", folder);
}

/* Only tidewheel.so gets here without a home. */
static void adopt_own_library(void)
{
    Dl_info own;
    if (home[0] || !dladdr(home, &own))
        return;
    dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
    const char *slash = strrchr(own.dli_fname, '/');
    snprintf(home, sizeof home, "%.*s.", slash ? (int)(slash + 1 - own.dli_fname) : 0,
             own.dli_fname);
}

void tw_export_core(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, adopt_own_library);
}

/* The file is beside the core, except that an installed command has it under its prefix. */
static const char *l_push_path(lua_State *L, const char *file)
{
    const char *beside = lua_pushfstring(L, "%s/%s", home, file);
    return access(beside, F_OK) == 0 ? beside
                                     : lua_pushfstring(L, "%s/../lib/lua/5.4/%s", home, file);
}

int tw_optional_open(lua_State *L, const char *opener, const char *file, const char *package,
                     const char *feature)
{
    if (!file[0]) {
        lua_pushfstring(L, "this build has no %s: install %s and build again", feature, package);
        return lua_error(L);
    }
    tw_export_core();
    /* It is never unloaded, since a thread may still be running its code when Lua closes. */
    void *library = dlopen(l_push_path(L, file), RTLD_LAZY);
    void *open = library ? dlsym(library, opener) : NULL;
    if (!open) {
        lua_pushfstring(L, "cannot load %s for %s: %s", package, feature, dlerror());
        return lua_error(L);
    }
    lua_settop(L, 0);
    return ((lua_CFunction)open)(L);
}
