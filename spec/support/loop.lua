--- Runs a spec as the root fiber, under a deadline, and checks what it leaves behind:
---
---     local it = require("spec.support.loop").wrap(it)
---     it("echoes", function(t) assert.equal("hi", t:serve(Echo):ask "hi") end)
---
--- The spec fails on an error line in the log that it did not expect, and if descriptors, fibers,
--- timers, watches, connections or buffered bytes are not back at their baseline.
local files = require "spec.support.files"
local log = require "tidewheel.log"
local peer = require "spec.support.peer"
local server = require "spec.support.server"
local socket = require "socket"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local loop = {}

if os.getenv "SPEC_DRIVER" then require("spec.support.drivers").attach(os.getenv "SPEC_DRIVER") end

local EPHEMERAL = "127.0.0.1:0"

local Test = {}
Test.__index = Test

---Calls `fn` when the spec ends, however it ends; the latest first.
function Test:defer(fn) table.insert(self.cleanups, fn) end

---Closes `object` when the spec ends, and returns it. Takes a `nil, message` as `assert` does.
function Test:own(object, message)
  if not object then error(message, 2) end
  self:defer(function() object:close() end)
  return object
end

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

---The log entries so far that match `pattern`, each `{ level, message }`.
function Test:logged(pattern)
  local found = {}
  for _, entry in ipairs(self.log) do
    if entry.message:find(pattern) then found[#found + 1] = entry end
  end
  return found
end

---Waits for a log entry and returns its message. Errors that match no longer fail the spec.
function Test:expect_log(pattern)
  table.insert(self.expected, pattern)
  return wait.till(pattern .. " in the log", function() return self:logged(pattern)[1] end).message
end

function Test:check_log()
  for _, entry in ipairs(self.log) do
    local excused = entry.level ~= "error"
    for _, pattern in ipairs(self.expected) do
      excused = excused or entry.message:find(pattern)
    end
    if not excused then error("unexpected error in the log: " .. entry.message, 0) end
  end
end

function Test:clean_up()
  while #self.cleanups > 0 do
    table.remove(self.cleanups)()
  end
end

local function usage()
  local counts = tw.stats()
  counts.descriptors = #files.descriptors "self"
  return counts
end

local GAUGES =
  { "descriptors", "fibers", "timers", "watches", "connections", "spool_bytes", "buffer_bytes" }

local function leaks_since(baseline)
  local leaks, now = {}, usage()
  for _, name in ipairs(GAUGES) do
    if now[name] > baseline[name] then
      leaks[#leaks + 1] = ("%s %d -> %d"):format(name, baseline[name], now[name])
    end
  end
  return leaks[1] and table.concat(leaks, ", ")
end

local function root(t, body)
  local baseline = usage()
  tw.with_timeout(wait.PATIENCE, body, t)
  -- Clients go first, so that a server has nobody to wait for.
  for _, client in ipairs(t.clients) do
    client:close()
  end
  for _, started in ipairs(t.servers) do
    started:stop()
  end
  t:clean_up()
  if not pcall(wait.till, "clean-up", function() return not leaks_since(baseline) end) then
    error("left behind: " .. leaks_since(baseline), 0)
  end
end

---Runs `body(t)` as the root fiber.
function loop.run(body)
  local t =
    setmetatable({ cleanups = {}, clients = {}, servers = {}, log = {}, expected = {} }, Test)
  local level, sink = log.level, log.sink
  log.level = "debug"
  log.sink = function(severity, message)
    table.insert(t.log, { level = severity, message = message })
  end
  local ok, failure = pcall(tw.run, function() root(t, body) end)
  log.level, log.sink = level, sink
  t:clean_up()
  if ok then return t:check_log() end

  local report = { tostring(failure) }
  for i = 1, math.min(#t.log, 10) do
    report[i + 1] = ("log: %s: %s"):format(t.log[i].level, t.log[i].message)
  end
  error(table.concat(report, "\n"), 0)
end

---Turns busted's `it` into one whose bodies go through `loop.run`.
function loop.wrap(it)
  return function(name, body)
    it(name, function() loop.run(body) end)
  end
end

---Calls `fn`, which must raise, and returns the error value.
function loop.raised(fn, ...)
  local ok, failure = pcall(fn, ...)
  if ok then error("expected an error, but the call returned " .. tostring(failure), 2) end
  return failure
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
