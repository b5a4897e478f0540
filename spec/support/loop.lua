--- The test kit, with TCP listeners, peers that are not Tidewheel, and the real command:
---
---     local it = require("spec.support.loop").wrap(it)
---     it("echoes", function(t) assert.equal("hi", t:serve(Echo):ask "hi") end)
local baseline = require "spec.support.baseline"
local bystander = require "spec.support.bystander"
local files = require "spec.support.files"
local peer = require "spec.support.peer"
local protocols = require "spec.support.protocols"
local server = require "spec.support.server"
local socket = require "socket"
local testing = require "tidewheel.testing"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local loop = {}

if os.getenv "SPEC_DRIVER" then require("spec.support.drivers").attach(os.getenv "SPEC_DRIVER") end

local EPHEMERAL = "127.0.0.1:0"

local Test = setmetatable({}, require "tidewheel.testing.test")
Test.__index = Test

function Test:folder(contents) return self:own(files.folder(contents)) end

---The path of a temporary file that holds `content`.
function Test:file(content) return self:folder():write("file", content) end

---Listens on an ephemeral loopback port.
function Test:listen(protocol, options) return self:own(tw.listen(EPHEMERAL, protocol, options)) end

---A peer connected to a listener; over TLS if `tls` is true or holds LuaSec's parameters.
function Test:connect(listener, tls)
  local client = self:own(peer.connect(listener.address))
  table.insert(self.clients, client)
  if tls then assert(client:start_tls(tls ~= true and tls or nil)) end
  return client
end

---Listens and connects: peer, listener.
function Test:serve(protocol, options)
  local listener = self:listen(protocol, options)
  return self:connect(listener, options and options.tls and true), listener
end

local function pair_with(self, connect)
  local listener = assert(socket.bind("127.0.0.1", 0))
  local near = self:own(connect("127.0.0.1:" .. select(2, listener:getsockname())))
  local far = self:own(peer.wrap(assert(listener:accept())))
  listener:close()
  return near, far
end

---An outgoing Tidewheel connection and the peer at its other end.
function Test:pair(options)
  return pair_with(self, function(address) return tw.connect(address, options) end)
end

---Two peers connected to each other.
function Test:peers() return pair_with(self, peer.connect) end

---Starts the real command (see server.lua). It must stop cleanly when the spec ends.
function Test:server(contents, options)
  local started = self:own(server.start(contents, options))
  table.insert(self.servers, started)
  return started
end

---A healthy client (see bystander.lua) of `listener`, or of a new line echo in this process.
function Test:bystander(listener, exchange, options)
  local address = (listener or self:listen(protocols.Echo)).address
  local healthy = self:own(bystander.start(address, exchange or bystander.echo, options))
  table.insert(self.bystanders, healthy)
  return healthy
end

---The real command must hold no more than now once the spec has ended and its clients are closed.
function Test:baseline(...) table.insert(self.baselines, baseline.take(...)) end

local function finish(t)
  for _, healthy in ipairs(t.bystanders) do
    healthy:stop()
  end
  -- Clients go first, so that a server has nobody to wait for.
  for _, client in ipairs(t.clients) do
    client:close()
  end
  for _, await_baseline in ipairs(t.baselines) do
    await_baseline()
  end
  for _, started in ipairs(t.servers) do
    started:stop()
  end
end

---Runs `body(t)` as the root fiber. `options.virtual` gives it a virtual clock, and
---`options.long` the time to start hundreds of processes under sanitizers.
function loop.run(body, options)
  local function root(t)
    t.clients, t.servers, t.bystanders, t.baselines = {}, {}, {}, {}
    body(setmetatable(t, Test))
    finish(t)
  end
  local virtual = options and options.virtual
  local patience = virtual and 100 or wait.PATIENCE / 2
  local timeout = wait.PATIENCE * (options and options.long and 5 or 1.5)
  testing.run(root, { virtual = virtual, timeout = timeout, patience = patience })
end

---Turns busted's `it` into one whose bodies go through `loop.run`.
function loop.wrap(it, options)
  return function(name, body)
    it(name, function() loop.run(body, options) end)
  end
end

---Calls `fn`, which must raise, and returns the error value.
function loop.raised(fn, ...)
  local ok, failure = pcall(fn, ...)
  if ok then error("expected an error, but the call returned " .. tostring(failure), 2) end
  return failure
end

---Spawns a fiber and lets it run until it parks.
function loop.parked(fn, ...)
  local fiber = tw.fiber(fn, ...)
  tw.yield()
  if fiber:is_done() then error("the fiber ended without parking", 2) end
  return fiber
end

---The code of a `nil, message, code` result; fails on any other shape.
function loop.code(result, message, code)
  if result ~= nil or type(message) ~= "string" then
    error(("expected nil, message, code; got %.80s"):format(result), 2)
  end
  return code
end

---A `<close>` value that calls `fn`.
function loop.on_exit(fn) return setmetatable({}, { __close = fn }) end

return loop
