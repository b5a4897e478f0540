/* What every binding needs. `require "tidewheel.core.NAME"` calls luaopen_tidewheel_core_NAME. */
#ifndef TW_LUA_RUNTIME_MODULE_H
#define TW_LUA_RUNTIME_MODULE_H

#include "tidewheel.h"

#endif
