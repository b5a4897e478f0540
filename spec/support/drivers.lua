--- The loops that Tidewheel can run on. SPEC_DRIVER=NAME puts every loop spec on one of them.
local tw = require "tidewheel"

local drivers = {}

---The names of the loops other than the built-in one.
drivers.NAMES = { "luv", "cqueues", "select" }

local Select

local OPENERS = {
  luv = function() return require "luv" end,
  cqueues = function() return require("cqueues").new() end,
  select = function()
    Select = Select
      or require("spec.support.examples").of("docs/drivers.md"):load "select_driver.lua"
    return Select:new()
  end,
}

---What a user would pass to `tw.attach_loop`.
function drivers.open(name) return assert(OPENERS[name], "no such driver: " .. name)() end

---Attaches a new loop, and returns it.
function drivers.attach(name)
  local opened = drivers.open(name)
  tw.attach_loop(opened)
  return opened
end

return drivers
