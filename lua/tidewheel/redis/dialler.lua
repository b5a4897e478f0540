--- Keeps one link to a server. Callers that find it broken share one attempt at the next.
local Future = require "tidewheel.internal.sync.future"
local core = require "tidewheel.core"

---@class tw.RedisDialler
---@field link? tw.RedisLink
---@field package open async fun(): tw.RedisLink?, string?, string?
---@field package attempt? tw.Future
---@field package fiber? tw.Fiber
local Dialler = { __name = "tw.RedisDialler" }
Dialler.__index = Dialler

---@param open async fun(): tw.RedisLink?, string?, string?
---@return tw.RedisDialler
function Dialler.new(open) return setmetatable({ open = open }, Dialler) end

---In a fiber of its own, so that one caller's cancellation does not fail the others.
---@async
---@param dialler tw.RedisDialler
---@param attempt tw.Future
local function dial(dialler, attempt)
  local ok, link, problem, code = pcall(dialler.open)
  if not ok then
    link, problem, code = nil, tostring(link), "closed"
  end
  if dialler.attempt ~= attempt then return link and link:close() end
  dialler.link, dialler.attempt, dialler.fiber = link, nil, nil
  attempt:resolve(link, problem, code)
end

---@async
---@return tw.RedisLink? link
---@return string? message
---@return string? code
function Dialler:get()
  if self.link and self.link:is_sound() then return self.link end
  if not self.fiber or self.fiber:is_done() then
    self.attempt = Future.new()
    self.fiber = core.fiber(dial, self, self.attempt)
  end
  return self.attempt:await()
end

---Drops the link, or the attempt at one. A later `get` starts afresh.
function Dialler:hang_up()
  if self.link then self.link:close() end
  if self.fiber then
    self.fiber:cancel()
    self.attempt:resolve(nil, "the client is closed", "closed")
  end
  self.link, self.attempt, self.fiber = nil, nil, nil
end

return Dialler
