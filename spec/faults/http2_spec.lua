local http2 = require "spec.support.http2"
local sweep = require "spec.faults.sweep"
local web = require "spec.faults.web"

local function case(exchange, ...)
  return web.case(function(peer) exchange(http2.client(peer)) end, ...)
end

describe("HTTP/2:", function()
  sweep.specs(it, "a route with JSON", case(web.json, "recv", "send"))
  sweep.specs(it, "a body", case(web.body, "recv", "send"))
  sweep.specs(it, "a static file", case(web.file, "pread"))
  sweep.specs(it, "a compressed reply in pieces", case(web.pieces, "send"))
end)
