--- `conn:write_steps`: output of any length, fairly and in flat memory.
local core = require "tidewheel.core"

local write = core.connection.write

---Queues what `produce` returns, piece by piece until that is nil, and returns at once. Each call
---is made when the last piece has left and other connections have had a turn; none is made once
---the peer has gone. Later writes, and the next step, come after the last piece. If `produce`
---raises, the connection is reset without them.
---@async
---@param conn tw.Connection
---@param produce async fun(conn: tw.Connection): string?
---@return true? ok
---@return string? message
---@return string? code
return function(conn, produce)
  if not core.is_callable(produce) then
    error("bad argument #1 to 'write_steps' (function expected)", 2)
  end

  ---@async
  local function step()
    local piece = produce(conn)
    if not piece then return end
    if type(piece) ~= "string" and type(piece) ~= "number" then
      error(("write_steps: a piece must be a string or nil, not a %s"):format(type(piece)), 0)
    end
    if write(conn, piece) then write(conn, step) end
  end
  return write(conn, step)
end
