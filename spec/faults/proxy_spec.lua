local server = require "spec.support.server"
local sweep = require "spec.faults.sweep"
local web = require "spec.faults.web"

local FETCHING = [[
local client = require "tidewheel.http.client"
return function(req)
  local response = assert(client.get("http://%s" .. req.path))
  return response.status, {}, response.body
end
]]

describe("with a server behind it,", function()
  local upstream
  local site = { ["config.lua"] = ("return { servers = { %s } }"):format(web.SERVER) }
  for name, text in pairs(web.FILES) do
    site[name] = text
  end

  local proxy, pieces, client =
    web.case(web.body, "send"), web.case(web.pieces), web.case(web.file, "recv")

  setup(function()
    upstream = server.start(site)
    local address = upstream[1].address
    proxy.server = ([[{ listen = "127.0.0.1:0", protocol = "http", proxy = "http://%s" }]]):format(
      address
    )
    -- With no connection kept, each exchange makes its own.
    pieces.server = ([[{ listen = "127.0.0.1:0", protocol = "http",
      proxy = { url = "http://%s", max_idle = 0 } }]]):format(address)
    client.files = { ["app.lua"] = FETCHING:format(address) }
  end)
  teardown(function()
    local _upstream <close> = upstream
    upstream:stop()
  end)

  pieces.calls = { "socket", "connect" }
  sweep.specs(it, "a proxied body", proxy)
  sweep.specs(it, "a proxied reply in pieces", pieces)
  sweep.specs(it, "the client", client)
end)
