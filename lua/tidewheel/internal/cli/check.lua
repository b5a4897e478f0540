--- `tidewheel check CONFIG [--routes]`

---Stands in for making the file, which would then belong to whoever ran the check.
local function check_path(key, path)
  if not path then return end
  local stat, folder = require("tidewheel.core.system").stat, path:match "^(.*/)"
  if folder and not stat(folder) then
    error(("%s: there is no folder %s"):format(key, folder), 0)
  end
  local kind = (stat(path) or {}).kind
  if kind == "directory" or kind == "file" and (key == "control" or key == "listen") then
    error(("%s: %s is a %s"):format(key, path, kind), 0)
  end
end

---@async
local function check_address(address)
  if address:find "^systemd:" then return end
  check_path("listen", address:match "^unix:(.*)")
  local numeric, problem = require("tidewheel.internal.net.names").pick(address)
  if not problem then problem = select(2, require("tidewheel.core").check_address(numeric)) end
  if problem then error(problem, 0) end
end

---What the master would find wrong, as far as that shows without binding or writing.
---@async
local function check_resources(settings)
  require("tidewheel.internal.daemon.worker.privileges").look_up(settings)
  for _, key in ipairs { "control", "pid_file", "log_file" } do
    check_path(key, settings[key])
  end
  local function open_nothing(path)
    check_path("access_log", path)
    return require("tidewheel.core.daemon").open_log "/dev/null"
  end
  for _, server in ipairs(settings.servers) do
    check_address(server.listen)
    require("tidewheel.log.access").open_all(server, open_nothing)
  end
end

---As in a worker: the handlers never run as root, and have the permissions that they will have.
local function give_up_root(settings)
  require("tidewheel.internal.daemon.config").pin_keys(
    settings,
    require("tidewheel.internal.system.source").read
  )
  if require("tidewheel.core.daemon").uid() ~= 0 then return end
  require("tidewheel.internal.daemon.worker.privileges").drop(
    settings,
    { settings.path:match "[^/]*$" }
  )
end

---What would run, but hardly as it was meant to.
---@return string[]
local function doubts(settings)
  local found = require("tidewheel.internal.daemon.expiry").warnings(settings.expiries)
  local function note_brief(prefix, values)
    for key, ms in pairs(values or {}) do
      if key:find "_timeout$" and type(ms) == "number" and ms > 0 and ms < 1000 then
        local text = '%s%s is only %g ms (for seconds, write "%gs")'
        found[#found + 1] = text:format(prefix, key, ms, ms)
      end
    end
  end
  note_brief("", { stop_timeout = settings.stop_timeout, drain_timeout = settings.drain_timeout })
  note_brief("limits.", settings.limits)
  for i, server in ipairs(settings.servers) do
    note_brief(("servers[%d]: limits."):format(i), server.limits)
  end
  table.sort(found)
  return found
end

---@async
local function check(path, shows_routes)
  local config = require "tidewheel.internal.daemon.config"
  local settings = config.read(path)
  local ok, problem = pcall(check_resources, settings)
  if ok then
    ok, problem = pcall(give_up_root, settings)
  end
  if not ok then error(("%s: %s"):format(path, problem), 0) end
  for _, server in ipairs(config.prepare(settings)) do
    print(("%s (%s)"):format(server.listen, server.label))
    for _, line in ipairs(shows_routes and server.describe() or {}) do
      print("  " .. line)
    end
  end
  for _, doubt in ipairs(doubts(settings)) do
    io.stderr:write(("tidewheel: %s: warning: %s\n"):format(path, doubt))
  end
  print(path .. " is valid")
  require("tidewheel.core").stop() -- a handler may have started fibers as it loaded
end

---@type tw.Command
return {
  summary = "Load a configuration, its handlers and its keys, and bind nothing.",

  declare = function(command)
    command:argument("config", "The configuration file.")
    command:flag("--routes", "Print each server's routes, in the order in which they are matched.")
  end,

  run = function(args)
    require("tidewheel.internal.system.services").hold()
    require("tidewheel.internal.system.supervisor").is_checking = true
    require("tidewheel").run(check, args.config, args.routes)
    return 0
  end,
}
