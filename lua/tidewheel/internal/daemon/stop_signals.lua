--- TERM, INT and QUIT: the first asks a process to drain, and a later one to end at once.
local tw = require "tidewheel"

---A wrapper such as timeout(1) signals its child and then the whole group. That is one request.
local ECHO = 50

---@param on_first fun(name: string)
---@param on_repeat fun(name: string)
local function on_stop_signals(on_first, on_repeat)
  local first
  assert(tw.signal({ "TERM", "INT", "QUIT" }, function(_, name)
    if not first then
      first = tw.now()
      on_first(name)
    elseif tw.now() - first > ECHO then
      on_repeat(name)
    end
  end))
end

return on_stop_signals
