--- The loop behind a prompt that has no server. It is a process of its own, so that the prompt is
--- the same program either way, and outlives whatever a line does.
local core = require "tidewheel.core"
local options = require "tidewheel.internal.daemon.options"
local runaway = require "tidewheel.internal.daemon.worker.runaway"
local session = require "tidewheel.internal.repl.session"
local tw = require "tidewheel"
local units = require "tidewheel.schema.units"

local RPC_FD = 3

local function default(name) return units.duration(options.KNOWN[name].default) end

---@param argv string[]
local function run_scratch(argv)
  runaway.watch(default "runaway_warning", default "runaway_timeout")
  io.stdout:setvbuf "no"
  ---@async
  tw.run(function()
    session(RPC_FD, { client = "local", json = argv[2] == "json" })
    core.stop()
  end)
end

return run_scratch
