--- Child processes: the tidewheel command and real clients.
local files = require "spec.support.files"
local lfs = require "lfs"
local wait = require "spec.support.wait"

local process = {}

local binary = os.getenv "TIDEWHEEL" or "build/tidewheel"
process.TIDEWHEEL = binary:match "^/" and binary or lfs.currentdir() .. "/" .. binary

-- LuaSocket's descriptors and its ignored SIGPIPE would both survive exec. This must run in
--- bash 3.2, and where GNU's env is called genv.
local LAUNCH = [[
for fd in /dev/fd/*; do fd=${fd##*/}; ((fd > 2)) && eval "exec $fd>&-"; done
hash genv 2>/dev/null && gnu=g || gnu=
echo $$
exec <"$1/stdin" >"$1/stdout" 2>"$1/stderr"
cd "$2" && exec ${gnu}env --default-signal "${@:3}"
]]

local function command_line(words)
  local quoted = {}
  for i, word in ipairs(words) do
    quoted[i] = "'" .. tostring(word):gsub("'", [['\'']]) .. "'"
  end
  return table.concat(quoted, " ")
end

local Process = {}
Process.__index = Process

function Process:stdout() return files.read(self.folder.path .. "/stdout") end

function Process:stderr() return files.read(self.folder.path .. "/stderr") end

---The fields of /proc/PID/stat that follow the name.
local function stat_of(pid)
  local fields = {}
  for field in files.read(("/proc/%d/stat"):format(pid)):match(".*%) (.*)"):gmatch "%S+" do
    fields[#fields + 1] = tonumber(field) or field
  end
  return fields
end

function process.cpu_ms(pid)
  local stat = stat_of(pid)
  return (stat[12] + stat[13]) * 10
end

local HAS_PROC = lfs.attributes "/proc/self/stat" ~= nil

---False for a process that has ended, whether or not it has been reaped.
function process.is_running(pid)
  if HAS_PROC then
    local stat <close> = io.open(("/proc/%d/stat"):format(pid))
    return stat ~= nil and (stat:read "a" or ""):match ".*%) (%S)" ~= "Z"
  end
  local ps <close> = assert(io.popen(("ps -o stat= -p %d"):format(pid)))
  return (ps:read("a"):match "%S" or "Z") ~= "Z"
end

function Process:stat() return stat_of(self.pid) end

function Process:is_running() return not self.status and process.is_running(self.pid) end

function Process:cpu_ms() return process.cpu_ms(self.pid) end

function Process:descriptors() return #files.descriptors(self.pid) end

function Process:signal(name)
  assert(not self.status, "the process has been reaped")
  assert(os.execute(("kill -%s %d"):format(name, self.pid)))
end

---Returns the exit status, or 128 plus the signal. Fails on a sanitizer's report.
function Process:wait()
  if self.status then return self.status end
  wait.till(self.name .. " to exit", function() return not self:is_running() end)
  local _, how, number = self.pipe:close()
  self.status = how == "signal" and 128 + number or number
  local stderr = self:stderr()
  if stderr:find "ERROR: %a+Sanitizer" or stderr:find ": runtime error: " then error(stderr, 0) end
  return self.status
end

---Kills the process if it still runs, and removes its output.
function Process:close()
  if not self.status then
    self:signal "KILL"
    self.pipe:close()
    self.status = 128 + 9
  end
  self.folder:close()
end
Process.__close = Process.close

---Starts `argv`. Its named fields are options: `cwd`, `stdin` (text) and `env` (name to value).
function process.start(argv)
  local folder = files.folder { stdin = argv.stdin or "", stdout = "", stderr = "" }
  local words = { "bash", "-c", LAUNCH, "launch", folder.path, argv.cwd or "." }
  for name, value in pairs(argv.env or {}) do
    words[#words + 1] = name .. "=" .. value
  end
  table.move(argv, 1, #argv, #words + 1, words)
  local pipe = assert(io.popen("exec " .. command_line(words)))
  local pid = assert(pipe:read "n", "the shell did not start")
  return setmetatable({ name = argv[1], pid = pid, pipe = pipe, folder = folder }, Process)
end

---Runs `argv` to its end: { status, stdout, stderr }.
function process.run(argv)
  local child <close> = process.start(argv)
  return { status = child:wait(), stdout = child:stdout(), stderr = child:stderr() }
end

---Runs `argv`, which must succeed, and returns its standard output.
function process.output(argv)
  local result = process.run(argv)
  if result.status ~= 0 then
    error(("%s exited with %d: %s"):format(command_line(argv), result.status, result.stderr), 2)
  end
  return result.stdout
end

---Runs the tidewheel command with the arguments and options in `argv`.
function process.tidewheel(argv)
  table.insert(argv, 1, process.TIDEWHEEL)
  return process.run(argv)
end

---curl with no configuration file or proxy: { status, stdout, stderr }.
function process.curl(...) return process.run { "curl", "-q", "-sS", "--noproxy", "*", ... } end

---The document that headless Chromium holds after loading `url`. Only loopback resolves.
function process.chromium(url, ...)
  local profile <close> = files.folder()
  return process.output {
    env = { HOME = profile.path, TMPDIR = profile.path },
    "chromium",
    "--headless",
    -- Chromium has no sandbox for root, and refuses to start until it is told so.
    lfs.attributes(profile.path, "uid") == 0 and "--no-sandbox" or "--no-first-run",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--user-data-dir=" .. profile.path,
    "--virtual-time-budget=5000",
    "--dump-dom",
    url,
    ...,
  }
end

return process
