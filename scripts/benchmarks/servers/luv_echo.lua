--- Line echo on luv. All the lines of one read are answered by one write.
local uv = require "luv"

local function serve(client)
  local unfinished = ""
  client:read_start(function(_, data)
    if not data then return client:close() end
    data = unfinished .. data
    local replies, count, start = {}, 0, 1
    while true do
      local stop = data:find("\n", start, true)
      if not stop then break end
      count = count + 1
      replies[count] = data:sub(start, stop)
      start = stop + 1
    end
    unfinished = data:sub(start)
    if count == 0 then return end

    -- try_write spares a request object and a callback whenever the socket has room.
    local reply = count == 1 and replies[1] or table.concat(replies)
    local sent = client:try_write(reply) or 0
    if sent < #reply then client:write(reply:sub(sent + 1)) end
  end)
end

local server = uv.new_tcp()
assert(server:bind("127.0.0.1", tonumber(arg[1])))
assert(server:listen(4096, function()
  local client = uv.new_tcp()
  server:accept(client)
  client:nodelay(true)
  serve(client)
end))
uv.run()
