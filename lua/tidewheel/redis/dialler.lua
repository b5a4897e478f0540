--- Keeps one session to a server. Callers that find it broken share one attempt at the next.
local Future = require "tidewheel.internal.sync.future"
local core = require "tidewheel.core"

---@class tw.RedisDialler
---@field session? tw.RedisSession
---@field package open async fun(): tw.RedisSession?, string?, string?
---@field package attempt? tw.Future
---@field package fiber? tw.Fiber
local Dialler = { __name = "tw.RedisDialler" }
Dialler.__index = Dialler

---@param open async fun(): tw.RedisSession?, string?, string?
---@return tw.RedisDialler
function Dialler.new(open) return setmetatable({ open = open }, Dialler) end

---In a fiber of its own, so that one caller's cancellation does not fail the others.
---@async
---@param dialler tw.RedisDialler
---@param attempt tw.Future
local function dial(dialler, attempt)
  local ok, session, problem, code = pcall(dialler.open)
  if not ok then
    session, problem, code = nil, tostring(session), "closed"
  end
  if dialler.attempt ~= attempt then return session and session:close() end
  dialler.session, dialler.attempt, dialler.fiber = session, nil, nil
  attempt:resolve(session, problem, code)
end

---@async
---@return tw.RedisSession? session
---@return string? message
---@return string? code
function Dialler:get()
  if self.session and self.session:is_sound() then return self.session end
  if not self.fiber or self.fiber:is_done() then
    self.attempt = Future.new()
    self.fiber = core.fiber(dial, self, self.attempt)
  end
  return self.attempt:await()
end

---Drops the session, or the attempt at one. A later `get` starts afresh.
function Dialler:hang_up()
  if self.session then self.session:close() end
  if self.fiber then
    self.fiber:cancel()
    self.attempt:resolve(nil, "the client is closed", "closed")
  end
  self.session, self.attempt, self.fiber = nil, nil, nil
end

return Dialler
