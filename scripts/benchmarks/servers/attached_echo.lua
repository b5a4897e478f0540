--- Tidewheel's line echo on an attached loop. The arguments are the port and the loop's name.
local tw = require "tidewheel"

local function select_driver()
  local page <close> = assert(io.open "docs/drivers.md")
  return assert(load(page:read("a"):match "\n(%-%- select_driver%.lua.-)```"))():new()
end

local LOOPS = {
  luv = function() return require "luv" end,
  cqueues = function() return require("cqueues").new() end,
  select = select_driver,
}

tw.attach_loop(LOOPS[arg[2]]())
tw.run(function() assert(tw.listen("127.0.0.1:" .. arg[1], (require "tidewheel_echo"))) end)
