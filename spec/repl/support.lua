--- The real prompt, on a pseudo-terminal that `script` provides.
local daemon = require "spec.support.daemon"
local json = require "tidewheel.json"
local process = require "spec.support.process"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local support = {}

local Terminal = {}
Terminal.__index = Terminal

local function plain(raw) return (raw:gsub("\27%[[%d;]*%a", ""):gsub("\r", "")) end

function Terminal:type(keys) assert(self.child.stdin:write(keys)) end

---Waits for `pattern` in what has been shown since the last match, without its control sequences.
function Terminal:expect(pattern)
  local ok, found = pcall(wait.till, pattern, function()
    local found = { plain(self.raw):find(pattern, self.seen) }
    return found[1] and found
  end)
  if not ok then error(("%s, after:\n%s"):format(found, plain(self.raw):sub(self.seen)), 2) end
  self.seen = found[2] + 1
  return table.unpack(found, 3)
end

local PROMPT = "\n?[%dal][%w #]*>>? $"

---Types a line, and waits for its echo.
function Terminal:enter(line)
  self:type(line .. "\r")
  self:expect(line:sub(-20):gsub("%p", "%%%0") .. "\n")
end

---Types a line and returns what it printed, once the prompt is back.
function Terminal:run(line)
  self:enter(line)
  return self:output()
end

---What is printed up to the next prompt.
function Terminal:output()
  local from = self.seen
  wait.till("the prompt", function() return plain(self.raw):find(PROMPT, from) end)
  local text = plain(self.raw)
  self.seen = #text + 1
  return (text:sub(from):gsub(PROMPT, ""))
end

function Terminal:signal(name) daemon.signal(self.pid, name) end

function Terminal:close()
  self.paused = false
  if daemon.is_running(self.pid) then self:signal "KILL" end
  self.child:await()
  self.reader:await()
  self.child:close()
  self.child.stdin:close()
  self.child.stdout:close()
end

---Opens a prompt in `server`, or without one a local prompt.
function support.prompt(t, server, env)
  local socket = server and server:path "control" or ""
  local command = ("stty cols 200 rows 50; echo $$; exec %s repl %s"):format(
    process.TIDEWHEEL,
    socket
  )
  local variables = { TERM = "xterm", SHELL = "/bin/sh", TIDEWHEEL_HISTORY = "", NO_COLOR = "" }
  for name, value in pairs(env or {}) do
    variables[name] = value
  end
  local options = { stdin = "pipe", stdout = "pipe", env = variables }
  local child = assert(tw.child({ "script", "-qec", command, "/dev/null" }, options))
  local self = setmetatable({ child = child, raw = "", seen = 1 }, Terminal)
  self.reader = tw.fiber(function()
    for bytes in function() return child.stdout:read_some() end do
      self.raw = self.raw .. bytes
      wait.till("the terminal to go on", function() return not self.paused end)
    end
  end)
  self.pid = tonumber(self:expect "^(%d+)\n")
  t:own(self)
  self:expect "lists the commands.\n"
  self:output()
  return self
end

local function with_lines(options, ...)
  for _, line in ipairs { ... } do
    options[#options + 1] = "--eval=" .. line
  end
  return table.unpack(options)
end

---Runs lines with `-e`: { status, stdout, stderr }.
function support.eval(server, ...) return server:run("repl", with_lines({}, ...)) end

---The value of the last of the lines, which must succeed, by way of `--json`.
function support.value(server, ...)
  local result = server:run("repl", with_lines({ "--json" }, ...))
  assert(result.status == 0, result.stderr)
  return json.decode(result.stdout:match "([^\n]*)\n$")
end

---The numbers of its lines are those that the specs give.
support.SHOP = [[
local tw = require "tidewheel"
local Shop = tw.protocol "shop"
local RATE = 2
local function double(amount)
  local doubled = amount * RATE
  return doubled
end
function Shop:event_step()
  local line = self:read_line()
  if not line then return self:close() end
  local amount = tonumber(line) or _G[line](self)
  local total = double(amount)
  self:write(total, "\r\n")
end
function nap() local reason = "tired" tw.with_timeout(600000, tw.await_sleep, 300000) return 0 end
function hurry()
  return tw.with_timeout(300, function()
    local step = 1
    tw.await_sleep(1)
    return step
  end)
end
function generate()
  local next_value = coroutine.wrap(function()
    local inner = 20
    coroutine.yield(inner + 1)
  end)
  return next_value()
end
function sorting()
  table.sort({ 2, 1 }, function(a, b)
    return a < b
  end)
  return 5
end
function flood(conn) conn:write(("x"):rep(16 << 20)) return 0 end
function burn() local sum = 0 for i = 1, 3e6 do sum = sum + i % 3 end return 0 end
return Shop
]]

---A server with that protocol on `server[3]`; `options` are more of its listener's.
function support.shop(t, options)
  local entry = ([[{ listen = "127.0.0.1:0", protocol = "shop.lua", %s }]]):format(options or "")
  local files =
    { ["shop.lua"] = support.SHOP, ["config.lua"] = daemon.config("stop_timeout = 200,", entry) }
  return daemon.start(t, nil, files)
end

return support
