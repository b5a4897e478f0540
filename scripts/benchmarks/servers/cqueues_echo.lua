--- Line echo on cqueues. Output is flushed only once the buffered input is used up.
local cqueues = require "cqueues"
local socket = require "cqueues.socket"

local function serve(client)
  client:onerror(function(_, _, why) return why end)
  client:setmode("b", "bfA") -- binary, fully buffered, and no flush before each read
  for line in client:lines "*L" do
    client:write(line)
    if client:pending() == 0 then client:flush() end
  end
  client:close()
end

local loop = cqueues.new()
local server = socket.listen { host = "127.0.0.1", port = tonumber(arg[1]), nodelay = true }
loop:wrap(function()
  for client in server:clients { nodelay = true } do
    loop:wrap(serve, client)
  end
end)
assert(loop:loop())
