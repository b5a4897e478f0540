--- What the offload specs call on the other side.
local http = require "tidewheel.http"
local json = require "tidewheel.json"
local socket = require "socket"
local tw = require "tidewheel"

local offloaded = { app = http.router(), Protocol = tw.protocol "unused", encode = json.encode }

function offloaded.echo(...) return ... end

function offloaded.fail(err) error(err) end

function offloaded.fail_with_object()
  error(setmetatable({}, { __tostring = function() return "an object" end }))
end

function offloaded.give_function() return print end

function offloaded.tw(name, ...) return tw[name](...) end

local calls = 0

function offloaded.count()
  calls = calls + 1
  return calls
end

function offloaded.touch(path) assert(io.open(path, "w")):close() end

---Says that it has begun, and holds its thread until the gate is opened.
function offloaded.hold(begun, gate)
  offloaded.touch(begun)
  for _ = 1, 60000 do
    if os.rename(gate, gate) then return true end
    socket.sleep(0.001)
  end
end

function offloaded.masks()
  local own <close> = assert(io.open "/proc/thread-self/status")
  local childs <close> = io.popen "exec cat /proc/self/status"
  return own:read("a"):match "SigBlk:%s*(%x+)", childs:read("a"):match "SigBlk:%s*(%x+)"
end

return offloaded
