--- Datagrams, children, offloaded calls and file reads, beside luv. Each side has one core for all
--- of its threads, and for both ends of a datagram's round trip. A child's own CPU is not counted.
local files = require "benchmarks.files"
local process = require "benchmarks.process"

local WORKLOADS = "scripts/benchmarks/system/workloads.lua"
local PATIENCE = 60 -- seconds

local function case(name, title, workload, at_once, file_size)
  local function contender(label, ...)
    local program = setmetatable({ ... }, { __close = function() end })
    return { name = label, start = function() return program end }
  end

  local function sample(program, seconds)
    local path = files.scratch("content", ("x"):rep(file_size or 0))
    local arguments = { workload, tostring(at_once), path, tostring(seconds) }
    local argv = table.move(arguments, 1, #arguments, #program + 1, { table.unpack(program) })
    local child <close> = process.spawn(process.SERVER_CORE, argv)
    local cost, rate = child:finish(PATIENCE):match "^(%S+)\t(%S+)"
    return { cost = assert(tonumber(cost)), rate = tonumber(rate) }
  end

  return {
    name = "system." .. name,
    title = title,
    contenders = {
      contender("Tidewheel", "build/tidewheel", "run", WORKLOADS, "tidewheel"),
      workload ~= "write" and contender("luv", "lua5.4", WORKLOADS, "luv") or nil,
    },
    measure = { unit = "us", warm_up = function() end, sample = sample },
  }
end

---@type bench.Case[]
return {
  case("udp", "UDP round trip, 64 bytes, 16 at once", "udp", 16),
  case("child", "Run a program and read its output, 4 at once", "child", 4),
  case("offload", "Offload a call, one at a time", "offload", 1),
  case("offload_many", "Offload a call, 64 at once", "offload", 64),
  case("offload_large", "Offload a call with a 1 MiB argument", "offload_text", 1, 1 << 20),
  case("resolve", "Resolve a name in the hosts file, 8 at once", "resolve", 8),
  case("write", "Replace a 4 KiB file, without waiting for the disk", "write", 1, 4096),
  case("read", "Read a 4 KiB file, 16 at once", "read", 16, 4096),
  case("read_large", "Read a 16 MiB file", "read", 1, 16 << 20),
}
