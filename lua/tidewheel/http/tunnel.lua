--- Joining two connections, once both have switched protocols.
local WINDOW = 64 * 1024

---An orderly end is passed on as one, and any other as a reset.
---@async
---@param from tw.Connection
---@param to tw.Connection
local function copy(from, to)
  repeat
    local piece, _, code = from:read_some(WINDOW)
    if code == "eof" or code == "truncated" then return to:shutdown() end
    if not piece then return to:flush() and to:abort() end
  until not to:write(piece) or to:unsent() >= WINDOW and not to:flush()
end

---Makes the handler that takes the client's connection. From now on `upstream` ends with that.
---@param client tw.Connection
---@param upstream tw.Connection
---@return tw.Handler
return function(client, upstream)
  client:defer(function() upstream:close() end)
  ---@async
  return function()
    client:spawn(copy, client, upstream)
    copy(upstream, client)
  end
end
