--- A healthy client that makes one exchange after another while a spec causes a fault.
local peer = require "spec.support.peer"
local tw = require "tidewheel"

local bystander = {}

local PAUSE = 10

function bystander.echo(client) assert(client:ask "still there?" == "still there?", "no echo") end

---An exchange that gets `target` (by default "/") with status 200.
function bystander.http(target)
  local http = require "spec.support.http"
  return function(client)
    local status = http.get(client, target or "/").status
    assert(status == 200, "status " .. status)
  end
end

function bystander.nntp(client)
  client.greeting = client.greeting or client:read_line()
  local reply = client:ask "DATE"
  assert(reply and reply:find "^111 ", reply or "no reply to DATE")
end

local Bystander = {}
Bystander.__index = Bystander

local function exchange_once(self)
  if not self.client then
    self.client = assert(peer.connect(self.address))
    if self.options.tls then assert(self.client:start_tls()) end
  end
  self.exchange(self.client)
  if self.options.reconnect then self:hang_up() end
end

---One exchange at a time. The first failure is kept, and ends them.
local function take_turn(self)
  local _turn <close> = self.turn:guard()
  if self.failure then return end
  local ok, failure = pcall(exchange_once, self)
  if not ok then self.failure = failure end
end

local function raise_failure(self)
  if self.failure then error("a healthy client was not served: " .. tostring(self.failure), 0) end
end

---Makes an exchange now. Call it at the height of the fault.
function Bystander:check()
  self.checked = true
  take_turn(self)
  raise_failure(self)
end

---Ends the exchanges after a last one. Fails if any failed, or if `check` was never called.
function Bystander:stop()
  if self.stopped then return end
  take_turn(self)
  raise_failure(self)
  self:close()
  assert(self.checked, "the spec never checked its healthy client")
end

function Bystander:hang_up()
  if self.client then self.client:close() end
  self.client = nil
end

function Bystander:close()
  self.stopped = true
  if self.fiber then self.fiber:cancel() end
  self:hang_up()
end

---Makes the first exchange, and goes on in a fiber. Options: `tls`; `reconnect`, for a new
---connection each time; `pause`, the milliseconds between two, or false for no fiber or timer.
function bystander.start(address, exchange, options)
  options = options or {}
  local self = { address = address, exchange = exchange, options = options, turn = tw.mutex() }
  take_turn(setmetatable(self, Bystander))
  raise_failure(self)
  self.fiber = options.pause ~= false
    and tw.fiber(function()
      while not self.failure do
        tw.await_sleep(options.pause or PAUSE)
        take_turn(self)
      end
    end)
  return self
end

return bystander
