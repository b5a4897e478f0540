--- A real `tidewheel serve` on a configuration in a temporary folder.
local files = require "spec.support.files"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

local server = {}

local Server = {}
Server.__index = Server

function Server:log() return self.process:stderr() end

---Waits for `pattern` in the log. Error lines that match it no longer fail the spec.
function Server:expect_log(pattern)
  table.insert(self.expected, pattern)
  return wait.till(pattern .. " in the log", function() return self:log():match(pattern) end)
end

function Server:check_log()
  for line in self:log():gmatch "[^\n]+" do
    local excused = not line:find "^[%d%p%sTZ]*error%f[%W]"
    for _, pattern in ipairs(self.expected) do
      excused = excused or line:find(pattern)
    end
    if not excused then error("the server logged an error:\n" .. self:log(), 0) end
  end
end

---Signals the server (TERM by default), which must exit with 0 and a clean log.
function Server:stop(signal)
  if self.process.status then return end
  -- One that is `exiting` has given up its handlers, and would die of the signal.
  if not self.exiting then self.process:signal(signal or "TERM") end
  local status = self.process:wait()
  if status ~= 0 then error(("the server exited with %d:\n%s"):format(status, self:log()), 0) end
  self:check_log()
end

function Server:close()
  self.process:close()
  self.folder:close()
end
Server.__close = Server.close

local function listeners_in(log)
  local listeners = {}
  for address, protocol in log:gmatch "listening on (%S+) %(([^\n]*)%)\n" do
    local port = tonumber(address:match ":(%d+)$")
    listeners[#listeners + 1] = { address = address, port = port, protocol = protocol }
  end
  return listeners
end

---Serves `contents["config.lua"]` from a folder of `contents`, and waits for its listeners, which
---become `server[1]`, `server[2]`... Options: `env`, the process's limits `descriptors` and
---`file_size`, and `listeners` (how many to wait for; by default one for each `listen =`).
---`program`, `config` and `arguments` change the command line.
function server.start(contents, options)
  options = options or {}
  local self = setmetatable({ folder = files.folder(contents), expected = {} }, Server)
  local config = options.config or self.folder.path .. "/config.lua"
  local argv =
    { options.program or process.TIDEWHEEL, "serve", config, table.unpack(options.arguments or {}) }
  for flag, limit in pairs { nofile = options.descriptors, fsize = options.file_size } do
    argv = { "prlimit", ("--%s=%s"):format(flag, limit), table.unpack(argv) }
  end
  argv.env = options.env
  self.process = process.start(argv)

  local count = options.listeners or select(2, contents["config.lua"]:gsub("listen =", ""))
  local function ready() return #listeners_in(self:log()) >= count end
  pcall(wait.till, "the server", function() return ready() or not self.process:is_running() end)
  if not ready() then
    local _failed <close> = self
    error("the server did not start:\n" .. self:log(), 2)
  end
  return table.move(listeners_in(self:log()), 1, count, 1, self)
end

return server
