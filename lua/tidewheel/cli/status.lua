--- `tidewheel status SOCKET [--json]`

local PATIENCE = 30000

local function size(bytes)
  for power, unit in ipairs { "KiB", "MiB", "GiB" } do
    local scaled = bytes / 1024 ^ power
    if bytes >= 1024 and (scaled < 1024 or unit == "GiB") then
      return ("%.1f %s"):format(scaled, unit)
    end
  end
  return bytes .. " B"
end

local function duration(seconds)
  if seconds < 60 then return seconds .. "s" end
  if seconds < 3600 then return ("%dm%02ds"):format(seconds // 60, seconds % 60) end
  if seconds < 86400 then return ("%dh%02dm"):format(seconds // 3600, seconds % 3600 // 60) end
  return ("%dd%02dh"):format(seconds // 86400, seconds % 86400 // 3600)
end

local COLUMNS = {
  { "PID", "pid" },
  { "GENERATION", "generation" },
  { "STATE", "state" },
  { "UP", "uptime_seconds", duration },
  { "CONNECTIONS", "connections" },
  { "FIBERS", "fibers" },
  { "MEMORY", "memory_bytes", size },
  { "LUA", "lua_bytes", size },
  { "SPOOL", "spool_bytes", size },
  { "LAG", "loop_lag_ms", function(ms) return ("%.1f ms"):format(ms) end },
}

local function print_workers(workers)
  local lines = {}
  for _, column in ipairs(COLUMNS) do
    local heading, field, show = column[1], column[2], column[3] or tostring
    local cells, width = { heading }, #heading
    for row, worker in ipairs(workers) do
      cells[row + 1] = worker[field] and show(worker[field]) or "-"
      width = math.max(width, #cells[row + 1])
    end
    for row, cell in ipairs(cells) do
      lines[row] = (lines[row] and lines[row] .. "  " or "") .. (" "):rep(width - #cell) .. cell
    end
  end
  print(table.concat(lines, "\n"))
end

local function print_status(status)
  print(
    ("tidewheel %s, master %d, up %s"):format(
      status.version,
      status.pid,
      duration(status.uptime_seconds)
    )
  )
  print(("%s %s, generation %d"):format(status.state, status.config, status.generation))
  if status.reload_error then print("the last reload failed: " .. status.reload_error) end
  for _, listener in ipairs(status.listeners) do
    print(("listening on %s (%s)"):format(listener.address, listener.protocol))
  end
  print()
  print_workers(status.workers)
end

---@async
local function ask(link)
  local ok, status = link:try(PATIENCE, "status")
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
    local status = require("tidewheel.daemon.client").run(args.socket, ask)
    if not args.json then return print_status(status) end
    local json = require "tidewheel.json"
    json.array(status.workers)
    print(json.encode(status))
  end,
}
