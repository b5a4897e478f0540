--- The `tidewheel` command line. Each command is a module in this folder.
local version = require "tidewheel.core.version"

---@class tw.Command
---@field summary string
---@field declare fun(command: any) # adds its arguments to an argparse command
---@field run fun(args: table, parser: any): integer? # gives the exit status; an error is printed

local COMMANDS = {
  "serve",
  "check",
  "status",
  "reload",
  "stop",
  "repl",
  "dap",
  "run",
  "news",
  "completion",
  "manual",
}

---A command needs no other to be loaded, unless it describes them all.
local function needed(argv)
  for _, name in ipairs(COMMANDS) do
    if name == argv[1] and name ~= "completion" and name ~= "manual" then return { name } end
  end
  return COMMANDS
end

---@param argv string[]
---@return integer? status
local function main(argv)
  require "tidewheel.internal.fiber.stdlib"()
  -- Only a master starts a worker, and that should not have to load every command first.
  if argv[1] == "worker" then return require "tidewheel.internal.daemon.worker"() end
  if argv[1] == "debuggee" then return require "tidewheel.internal.dap.debuggee"(argv) end
  if argv[1] == "scratch" then return require "tidewheel.internal.repl.scratch"(argv) end

  local parser = require "argparse"("tidewheel", "An event server for protocols written in Lua.")
  parser:command_target "command"
  parser:flag("-v --version", "Show the version and exit."):action(function()
    print("tidewheel " .. version)
    os.exit(0)
  end)
  for _, name in ipairs(needed(argv)) do
    local command = require("tidewheel.internal.cli." .. name)
    command.declare(parser:command(name, command.summary))
  end

  if not argv[1] then
    io.stderr:write(parser:get_help(), "\n")
    return 1
  end
  if argv[1]:find "%.lua$" then
    local advice = "a command comes first: `run %s` for a script, `serve %s` for a configuration"
    error(advice:format(argv[1], argv[1]), 0)
  end
  -- What follows a script's name is the script's own, options included.
  if argv[1] == "run" and argv[2] and argv[2]:sub(1, 1) ~= "-" then table.insert(argv, 2, "--") end
  local args = parser:parse(argv)
  return require("tidewheel.internal.cli." .. args.command).run(args, parser)
end

return main
