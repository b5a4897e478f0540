-- tidewheel serve conf/netstring/config.lua, once netstring.so is built: see docs/c-modules.md.
return { servers = { { listen = "127.0.0.1:7100", protocol = "protocol.lua" } } }
