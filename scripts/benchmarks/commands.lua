--- Timing the commands that talk to a running server.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local process = require "benchmarks.process"
local uv = require "luv"

local commands = { CONTROL = files.SCRATCH .. "/control" }

---As `contenders.tidewheel`, with a control socket.
---@param settings string
---@return bench.Contender
function commands.server(settings)
  return contenders.server("Tidewheel", function(port)
    local config = 'return { control = "control", servers = { { listen = "127.0.0.1:%d", %s } } }'
    config = config:format(port, (settings:gsub("@", { ["@"] = files.SERVERS })))
    return { "build/tidewheel", "serve", files.scratch("controlled.lua", config) }
  end)
end

---@param argv string[] # must succeed
---@return number microseconds # by the wall clock, its own start included
---@return string output
function commands.time(argv)
  local began = uv.hrtime()
  local child <close> = process.spawn(process.LOAD_CORE, argv)
  while not child:has_ended() do
    uv.run "once"
  end
  return (uv.hrtime() - began) / 1000, child:finish(0)
end

return commands
