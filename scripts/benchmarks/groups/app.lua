--- An application's work on PostgreSQL, beside Bun with its own SQL client. Both have their default
--- settings and a pool of 8.
local contenders = require "benchmarks.contenders"
local database = require "benchmarks.database"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"
local process = require "benchmarks.process"

local WARM_UP_SECONDS = 1 -- for Bun's compiler

local CONTENDERS = {
  database.beside("Tidewheel", function(port)
    local app = 'protocol = "http", app = dofile("@/tidewheel_app.lua")(%d)'
    return contenders.tidewheel(app:format(port))
  end),
  database.beside("Bun", function(port) return contenders.bun("bun_app.js", tostring(port)) end),
}

---What a reply says, whatever the order of an object's members.
local function gist(body)
  return (
    body:gsub("{(.-)}", function(members)
      local sorted = {}
      for member in members:gmatch "[^,]+" do
        sorted[#sorted + 1] = member
      end
      table.sort(sorted)
      return table.concat(sorted, ",")
    end)
  )
end

---The first server's reply must have `mark` in it, and the others' must say the same.
---@return bench.Measure
local function measure(path, mark)
  local request = ("GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n"):format(path)
  local work = { http = true, request = request, connections = 64 }
  local cpu = measures.cpu(load.wrk, work)
  local function warm_up(server)
    local url = ("http://127.0.0.1:%d%s"):format(server.port, path)
    local reply = process.run({ "curl", "-qfsS", "--noproxy", "*", url }, load.GRACE)
    work.reply = work.reply or reply
    assert(reply:find(mark, 1, true) and gist(reply) == gist(work.reply), "wrong reply: " .. reply)
    load.wrk(server.port, work, WARM_UP_SECONDS)
  end
  local function sample(server, seconds)
    local own, engine = server:cpu_seconds(), server.companion:cpu_seconds()
    local figures = cpu.sample(server, seconds)
    own, engine = server:cpu_seconds() - own, server.companion:cpu_seconds() - engine
    figures.database_ns = figures.cost * 1000 * engine / own
    return figures
  end
  return { unit = "us", warm_up = warm_up, sample = sample }
end

local cases = {}
for i, case in ipairs {
  { "row", "One row by key, as JSON", '"Quay 4201"', 1.5 },
  { "twenty", "Twenty such queries in turn", '"Quay 8001"', 1.5 },
  { "page", "Twelve rows, sorted, through an escaping template", "&lt;Quay 12&gt;", 1.2 },
  { "compute", "Filter and sort 200 records, and render 30", "Boat &lt;" },
} do
  cases[i] = {
    name = "app." .. case[1],
    title = case[2],
    contenders = CONTENDERS,
    measure = measure("/" .. case[1], case[3]),
    ratios = { Bun = case[4] },
  }
end

return cases
