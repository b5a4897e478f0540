rockspec_format = "3.0"
package = "tidewheel"
version = "dev-1"

-- `luarocks make` builds the checkout that it is run in. `luarocks new_version` makes a copy of
-- this file for any git URL: see docs/install.md.
source = { url = "git+file:///usr/src/tidewheel" }

description = {
  summary = "An event server for protocols written in Lua",
  detailed = "HTTP, NNTP and your own protocols, with TLS, as coroutines on a C reactor.",
  license = "MIT",
}

supported_platforms = { "linux", "macosx", "freebsd" }
dependencies = { "lua ~> 5.4", "argparse >= 0.7" }

build = {
  type = "cmake",
  variables = {
    CMAKE_INSTALL_PREFIX = "$(PREFIX)",
    TW_LUA_DIR = "$(LUADIR)",
    TW_MODULE_DIR = "$(LIBDIR)",
    TW_INSTALL_SYSTEM_FILES = "OFF",
  },
}
