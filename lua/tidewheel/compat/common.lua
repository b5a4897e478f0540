--- What LuaSocket and OpenResty agree on: a timeout is a result, and a failure is a short phrase.
local tw = require "tidewheel"

local common = {}

---Libraries compare errors with these phrases. Any other failure keeps its own message.
local PHRASES = {
  eof = "closed",
  closed = "closed",
  timeout = "timeout",
  refused = "connection refused",
  reset = "connection reset by peer",
  not_found = "host not found",
}

---Calls `fn`, which returns a value or `nil, message, code`, and gives it `ms` to do so.
---@async
---@param ms? number # nil for no limit
---@param fn function
---@return any result
---@return string? phrase
function common.within(ms, fn, ...)
  -- A deadline of 0 would fail before the loop has looked at the socket.
  local result, problem, code = tw.within(ms and math.max(ms, 1), fn, ...)
  return result, not result and PHRASES[code] or problem
end

---@param host string
---@param port integer|string
---@return string # as `tw.connect` takes it
function common.address(host, port)
  local number = math.tointeger(tonumber(port))
  if type(host) ~= "string" or not number then
    error(("a host and a port number expected, got %s and %s"):format(host, port), 3)
  end
  -- The brackets also keep a host named "unix" from being taken for a socket file.
  local bracketed = host == "unix" or host:find "^[^[].*:" or host:find "^:"
  return (bracketed and "[%s]:%d" or "%s:%d"):format(host, number)
end

---A function that stands for something which an adapter does not have.
---@param name string
---@param remedy string
---@return fun(...)
function common.lacking(name, remedy)
  return function() error(("%s is not available in Tidewheel: %s"):format(name, remedy), 2) end
end

return common
