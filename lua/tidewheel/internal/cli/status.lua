--- `tidewheel status SOCKET [--json]`
local columns = require "tidewheel.internal.columns"

local PATIENCE = 30000

local SERVICES = {
  { "PID", "pid" },
  { "SERVICE", "name", left = true },
  { "STATE", "state", left = true },
  { "FAILURES", "failures" },
  { "LAST ERROR", "error", require("tidewheel.core.log").printable, left = true },
}

local function print_services(workers)
  local rows = {}
  for _, worker in ipairs(workers) do
    for _, service in ipairs(worker.services or {}) do
      service.pid, rows[#rows + 1] = worker.pid, service
    end
  end
  if rows[1] then print("\n" .. table.concat(columns.lay_out(SERVICES, rows), "\n")) end
end

local function print_status(status)
  print(
    ("tidewheel %s, master %d, up %s"):format(
      status.version,
      status.pid,
      columns.seconds(status.uptime_seconds)
    )
  )
  print(("%s %s, generation %d"):format(status.state, status.config, status.generation))
  if status.reload_error then print("the last reload failed: " .. status.reload_error) end
  for _, listener in ipairs(status.listeners) do
    print(("listening on %s (%s)"):format(listener.address, listener.protocol))
  end
  print()
  print(table.concat(columns.lay_out(columns.WORKERS, status.workers), "\n"))
  print_services(status.workers)
end

---@async
local function ask(rpc)
  local ok, status = rpc:try(PATIENCE, "status")
  return ok and status or error(("the master gave no answer: %s"):format(status), 0)
end

---@type tw.Command
return {
  summary = "Show a server's workers and what they hold.",

  declare = function(command)
    command:argument("socket", "The server's control socket.")
    command:flag("--json", "Print one JSON object.")
  end,

  run = function(args)
    local status = require("tidewheel.internal.daemon.client").run(args.socket, ask)
    if not args.json then return print_status(status) end
    local json = require "tidewheel.json"
    json.array(status.workers)
    print(json.encode(status))
  end,
}
