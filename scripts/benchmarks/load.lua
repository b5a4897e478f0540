--- The load generators. Each takes a port, a workload and a duration, and raises on any error.
local files = require "benchmarks.files"
local process = require "benchmarks.process"

---@class bench.Workload
---@field request string # its bytes
---@field reply? string # with `http`, the body
---@field http? boolean
---@field websocket? boolean
---@field tls? boolean
---@field http2? boolean # for h2load
---@field upload? string # a file that h2load posts
---@field options? string[] # or any others of h2load's
---@field depth? integer # requests sent at once on each connection
---@field reconnect? boolean # the server closes after each reply
---@field connections? integer
---@field news? { opening: string, status: string, lines?: integer } # NNTP, as newsload.c describes
---@field pace? { rate: integer, slow: bench.Workload } # for loadgen.c's paced mode

---@alias bench.Traffic { requests: integer, seconds: number, p99_us: number }

local load = { CONNECTIONS = 128, GRACE = 60 }

-- The clients offer nothing else, so every server does the same cryptography.
local OPENSSL_CONF = "OPENSSL_CONF="
  .. files.scratch(
    "openssl.cnf",
    [[
openssl_conf = init
[init]
ssl_conf = ssl
[ssl]
system_default = client
[client]
MinProtocol = TLSv1.3
Ciphersuites = TLS_AES_128_GCM_SHA256
Groups = X25519
]]
  )

local WRK_SCRIPT = [[
local request = assert(io.open(%q, "rb")):read "*a"
wrk.format = function() return request end

function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do errors = errors + count end
  print("requests " .. summary.requests .. "\nseconds " .. summary.duration / 1e6)
  print("p99_us " .. latency:percentile(99) .. "\nerrors " .. errors .. "\nbytes " .. summary.bytes)
end
]]

local function spawn(...)
  local command = { ... }
  for i, word in ipairs(command) do
    command[i] = tostring(word)
  end
  return process.spawn(process.LOAD_CORE, command, { OPENSSL_CONF })
end

load.start = spawn

local function figures(output)
  local found = {}
  for name, value in ("\n" .. output):gmatch "\n([%l%d_]+) ([%d.]+)" do
    found[name] = tonumber(value)
  end
  return found
end

load.figures = figures

local function url(port, work)
  local scheme = work.tls and "https" or "http"
  return ("%s://127.0.0.1:%d%s"):format(scheme, port, work.request:match " (%S+)")
end

local request_files = {}

local function start_newsload(mode, port, work, seconds)
  local name = tostring(work):match "%x+$"
  request_files[work] = request_files[work] or files.scratch(name, work.request)
  return spawn(
    "build/newsload",
    port,
    work.news.opening .. "\r\n",
    request_files[work],
    work.news.status,
    work.news.lines or -1,
    work.connections,
    work.depth or 1,
    seconds or 0,
    mode,
    work.tls and "tls" or ""
  )
end

local function pace_arguments(pace)
  if not pace then return end
  local slow = pace.slow
  local request = files.scratch("slow_request", slow.request)
  return "rate", pace.rate, slow.connections, request, files.scratch("slow_reply", slow.reply)
end

---Starts loadgen.c, which describes the modes, or its counterpart for NNTP.
function load.start_loadgen(mode, port, work, seconds)
  if work.news then return start_newsload(mode, port, work, seconds) end
  return spawn(
    "build/loadgen",
    mode,
    port,
    files.scratch("request", work.request),
    files.scratch("reply", work.reply),
    work.connections or load.CONNECTIONS,
    work.depth or 1,
    seconds or 0,
    work.http and "http" or work.websocket and "websocket" or "",
    work.tls and "tls" or "",
    pace_arguments(work.pace)
  )
end

---Compares every byte of every reply; for NNTP, its code and its length in lines.
---@return bench.Traffic
function load.loadgen(port, work, seconds)
  local mode = work.pace and "paced" or work.reconnect and "reconnect" or "repeat"
  local child <close> = load.start_loadgen(mode, port, work, seconds)
  return figures(child:finish(seconds + load.GRACE))
end

---Not for pipelining, which skews its percentiles, nor for handshakes, which it resumes.
---@return bench.Traffic
function load.wrk(port, work, seconds)
  local script = files.scratch("wrk.lua", WRK_SCRIPT:format(files.scratch("request", work.request)))
  local connections = "-c" .. (work.connections or load.CONNECTIONS)
  local child <close> =
    spawn("wrk", "-t1", connections, "-d" .. seconds, "--timeout=10", "-s", script, url(port, work))
  local traffic = figures(child:finish(seconds + load.GRACE))
  if traffic.errors ~= 0 or traffic.bytes < traffic.requests * #work.reply then
    child:fail "saw errors"
  end
  return traffic
end

---The 99th percentile of the last column in h2load's log, which is in microseconds.
local function logged_p99(path)
  local counts, total = {}, 0
  for line in io.lines(path) do
    local micros = tonumber(line:match "^%d+\t%d+\t(%d+)")
    counts[micros], total = (counts[micros] or 0) + 1, total + 1
  end
  os.remove(path)
  local p99, seen = -1, 0
  while seen < total * 0.99 do
    p99 = p99 + 1
    seen = seen + (counts[p99] or 0)
  end
  return p99
end

---Sends its own request for the workload's path.
---@return bench.Traffic
function load.h2load(port, work, seconds)
  local log = files.scratch("h2load.log", "")
  local child <close> = spawn(
    "h2load",
    work.http2 and "--npn-list=h2" or "--h1",
    "-c" .. (work.connections or load.CONNECTIONS),
    "-m" .. (work.depth or 1),
    "-D" .. seconds,
    "--log-file=" .. log,
    url(port, work),
    table.unpack(work.options or { work.upload and "--data=" .. work.upload })
  )
  local output = child:finish(seconds + load.GRACE)
  local requests = tonumber(output:match "(%d+) succeeded, 0 failed, 0 errored, 0 timeout")
  local body_bytes = tonumber(output:match "%((%d+)%) data")
  if not requests or body_bytes < requests * #work.reply then child:fail "saw errors" end
  return { requests = requests, seconds = seconds, p99_us = logged_p99(log) }
end

return load
