--- A server or a script that an editor has launched. It ends when the editor's adapter goes.
local core = require "tidewheel.core"
local launch = require "tidewheel.internal.daemon.launch"
local net = require "tidewheel.internal.net"
local tw = require "tidewheel"

local SESSION_FIBERS = 3 -- the session, its RPC channel's reader, and `end_with_script`
local INTERVAL = 50

local function is_working()
  if core.stats().fibers > SESSION_FIBERS then return true end
  for _, object in ipairs(core.objects()) do
    if net.is_serving(object) then return true end
  end
  return false
end

---The session would keep the script's `tw.run` going, so it ends when nothing else is left.
---@async
local function end_with_script(session)
  repeat
    tw.await_sleep(INTERVAL)
  until not is_working()
  session:cancel()
end

---@async
local function serve_editor(fd)
  require "tidewheel.internal.repl.session"(fd, { client = "editor", editor = true })
  os.exit(1) -- the editor has gone
end

---The loop turns until the editor has set its breakpoints, and goes on in the script's `tw.run`.
local function run_script(fd, argv)
  local session = core.fiber(serve_editor, fd)
  core.loop()
  core.fiber(end_with_script, session)
  return require("tidewheel.internal.cli.run").run {
    script = argv[3],
    args = { table.unpack(argv, 4) },
  }
end

---@param argv string[] # "debuggee", and then the arguments of `serve` or `run`
---@return integer? status
local function run_debuggee(argv)
  local fd = launch.parent() or error("a debuggee can only be started by `tidewheel dap`", 0)
  io.stdout:setvbuf "line"
  if argv[2] == "run" then return run_script(fd, argv) end
  require("tidewheel.core.system").raise_descriptor_limit()
  tw.run(require "tidewheel.internal.daemon.master", argv[3], argv[4] == "--watch", fd)
  return 0
end

return run_debuggee
