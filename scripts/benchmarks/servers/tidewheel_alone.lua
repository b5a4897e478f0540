--- tidewheel_http.lua in one process, with no master and no watchdog.
local http = require "tidewheel.http"
local tw = require "tidewheel"

local address = "127.0.0.1:" .. ...

tw.run(function() assert(http.listen(address, (require "tidewheel_http"))) end)
