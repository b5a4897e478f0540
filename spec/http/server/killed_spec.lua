-- What a client sees when the worker is killed in mid-reply.
local daemon = require "spec.support.daemon"
local loop = require "spec.support.loop"
local peer = require "spec.support.peer"
local ports = require "spec.support.ports"
local process = require "spec.support.process"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local APP = [[
  local function stream(pause)
    return coroutine.wrap(function()
      coroutine.yield(("."):rep(99999) .. "\n") -- enough for nginx to pass some on
      tw.await_sleep(pause)
    end)
  end
  app:get("/part", function() return 200, {}, stream(math.huge) end)
  app:get("/whole", function() return 200, {}, stream(0) end)
]]

local FLOOD = [[
  return function(conn)
    conn:write(("."):rep(32 << 20))
    conn:close()
    require("tidewheel.log").info "all is queued"
  end
]]

local NGINX = [[
  daemon off; master_process off; pid nginx.pid; error_log stderr;
  events {}
  http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    server { listen %s; location / { proxy_pass http://%s; } }
  }
]]

local function start(t)
  return daemon.start(
    t,
    "workers = 1,",
    { ["app.lua"] = daemon.app("", APP), ["echo.lua"] = FLOOD }
  )
end

local function behind_nginx(t, listener)
  local address = "127.0.0.1:" .. ports.free()
  local folder = t:folder { ["nginx.conf"] = NGINX:format(address, listener.address) }
  t:own(process.start { "/usr/sbin/nginx", "-e", "stderr", "-p", folder.path, "-c", "nginx.conf" })
  wait.till("nginx", function() return peer.connect(address) end):close()
  return address
end

describe("a reply that ends at the close #optional", function()
  for name, through_nginx in pairs { ["an HTTP/1.0 client"] = false, ["nginx's client"] = true } do
    it("looks whole to " .. name .. " only if it is", function(t)
      local server = start(t)
      local url = "http://" .. (through_nginx and behind_nginx(t, server[1]) or server[1].address)
      local version = through_nginx and "--http1.1" or "--http1.0"
      local whole = process.curl(version, url .. "/whole")
      assert.same({ 0, 100000 }, { whole.status, #whole.stdout })

      local curl =
        t:own(process.start { "curl", "-qsN", "--noproxy", "*", version, url .. "/part" })
      wait.till("the start of the body", function() return curl:stdout() ~= "" end)
      server:crash(server:workers(1)[1])
      assert.equal(through_nginx and 18 or 56, curl:wait())
    end)
  end

  it("is reset in any protocol, if it was waiting for a slow client", function(t)
    local server = start(t)
    local client = t:own(tw.connect(server[2].address))
    server:expect_log "all is queued"
    server:crash(server:workers(1)[1])
    assert.equal("reset", loop.code(client:read(32 << 20)))
  end)
end)
