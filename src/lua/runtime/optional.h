/*
 * Bindings to optional libraries. Each library's bindings are a shared object of their own, which
 * is loaded by the first `require` of one of them, so a process pays only for what it uses. That
 * object may call any function of the core.
 */
#ifndef TW_LUA_OPTIONAL_H
#define TW_LUA_OPTIONAL_H

#include "lua/runtime/module.h"

/* The command says which folder it is in. Under stock Lua, tidewheel.so's folder is used. */
void tw_optional_set_home(const char *folder);

/* Lets other C modules call the core. Stock Lua loads a library with its symbols kept private. */
void tw_export_core(void);

/*
 * Loads `file` and runs its function `opener`. It raises an error that names `feature` if that
 * fails, or if `file` is empty, which means that the build did not find `package`.
 */
int tw_optional_open(lua_State *L, const char *opener, const char *file, const char *package,
                     const char *feature);

#endif
