--- Has a text echoed on 32 connections, with compression if it is long: URL FILE SECONDS.
local tw = require "tidewheel"
local websocket = require "tidewheel.websocket"

local url, text, seconds = arg[1], io.lines(arg[2], "a")(), tonumber(arg[3])
local options = { compress = #text > 1024, tls = { verify = false } }

tw.run(function()
  local sockets, count = {}, 0
  for i = 1, 32 do
    sockets[i] = assert(websocket.connect(url, options))
  end
  local deadline, before = tw.now() + seconds * 1000, os.clock()
  tw.nursery(function(nursery)
    for _, ws in ipairs(sockets) do
      nursery:spawn(function()
        repeat
          assert(ws:send(text) and ws:receive() == text)
          count = count + 1
        until tw.now() > deadline
        ws:close()
      end)
    end
  end)
  print(("requests %d\ncpu_seconds %f"):format(count, os.clock() - before))
end)
