--- `tw.ticker`: a channel on which tick numbers arrive at fixed times.
local Channel = require "tidewheel.internal.sync.channel"
local core = require "tidewheel.core"
local units = require "tidewheel.schema.units"

---@class tw.Ticker: tw.Channel
---@field package fiber tw.Fiber
local Ticker = setmetatable({ __name = "tw.Ticker" }, Channel)
Ticker.__index = Ticker

---Wakes the waiters with nil and frees the timer.
function Ticker:stop()
  self.fiber:cancel()
  self:try_get()
  self:shutdown()
end

Ticker.__close = Ticker.stop

---@async
---@param ticker tw.Ticker
local function tick(ticker, start, interval)
  local _ticker <close> = ticker
  local number = 0
  repeat
    core.park("ticker", math.max(0, start + (number + 1) * interval - core.now()))
    number = math.max(number + 1, math.floor((core.now() - start) / interval))
    ticker:try_get() -- a slow reader gets only the newest
  until not ticker:try_put(number)
end

---Tick `n` comes `n` intervals from now. The ticker keeps the loop alive until it is stopped.
---@param interval number|string
---@return tw.Ticker
function Ticker.new(interval, ...)
  if ... then error("ticker: it takes no callback; loop over its each()", 2) end
  if type(interval) == "string" then
    interval = units.duration(interval) --[[@as number]]
  end
  if not (math.type(interval) and interval > 0) then
    error("bad argument #1 to 'ticker' (a duration in milliseconds, above 0, expected)", 2)
  end
  local ticker = setmetatable(Channel.new(1), Ticker) --[[@as tw.Ticker]]
  ticker.fiber = core.fiber(tick, ticker, core.now(), interval)
  return ticker
end

return Ticker
