--- The line echo on each driver, beside the built-in reactor and the same loop used directly.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"

local LINE = "The tide is coming in.\r\n"

---@param loop string
---@param direct? string # a server written for that loop
---@return bench.Case
local function case(loop, direct)
  local attached = contenders.server(
    "Tidewheel",
    function(port)
      return {
        "build/tidewheel",
        "run",
        files.SERVERS .. "/attached_echo.lua",
        tostring(port),
        loop,
      }
    end
  )
  local built_in = contenders.tidewheel 'protocol = "@/tidewheel_echo.lua"'
  built_in.name = "built-in reactor"
  return {
    name = "driver." .. loop,
    title = ("Line echo on the %s driver"):format(loop),
    contenders = { attached, built_in, direct and contenders.lua(loop, direct) },
    measure = measures.cpu(load.loadgen, { request = LINE, reply = LINE }),
  }
end

return { case("luv", "luv_echo.lua"), case("cqueues", "cqueues_echo.lua"), case "select" }
