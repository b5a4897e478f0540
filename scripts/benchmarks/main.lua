--- The body of scripts/bench. Each file in groups/ returns a list of cases.
local argparse = require "argparse"
local files = require "benchmarks.files"
local page = require "benchmarks.page"
local process = require "benchmarks.process"
local report = require "benchmarks.report"
local uv = require "luv"

---@class bench.Contender
---@field name string
---@field start fun(): table # a `<close>` value, which is what the measure is given

---@class bench.Case
---@field name string
---@field title string
---@field contenders bench.Contender[] # Tidewheel, then its peers
---@field measure bench.Measure
---@field ratios? table<string, number> # the target: how many times cheaper than each peer
---@field at_most? number # or the target as a cost
---@field on_request? boolean # runs only when a pattern names it

local function parse_options()
  local function count(text)
    local number = math.tointeger(tonumber(text))
    return number and number > 0 and number or nil
  end
  local parser = argparse "scripts/bench"
  parser:argument("patterns"):args "*"
  parser:flag "--list"
  parser:flag "--unpublished"
  parser:flag "--quick"
  parser:mutex(parser:flag "--profile", parser:flag "--publish")
  parser:option("--profiler", nil, "perf record -g -o build/perf.data")
  parser:option("--rounds"):convert(count)
  parser:option("--seconds"):convert(count)
  local options = parser:parse()
  if options.publish and #options.patterns == 0 then options.patterns = page.patterns() end
  options.rounds = options.rounds or ((options.quick or options.profile) and 1 or 3)
  options.seconds = options.seconds or (options.profile and 10 or 1)
  return options
end

local function all_cases()
  local cases = {}
  for _, file in ipairs(files.list "scripts/benchmarks/groups") do
    local group = require("benchmarks.groups." .. file:gsub("%.lua$", ""))
    table.move(group, 1, #group, #cases + 1, cases)
  end
  return cases
end

local function choose(cases, options)
  local chosen, passed_over = {}, options.unpublished and page.rows() or {}
  for _, case in ipairs(cases) do
    local wanted = #options.patterns == 0 and not case.on_request
    for _, pattern in ipairs(options.patterns) do
      wanted = wanted or case.name:find(pattern) ~= nil
    end
    if wanted and not passed_over[case.name] then chosen[#chosen + 1] = case end
  end
  return chosen
end

local function median(samples, key)
  local values = {}
  for i, sample in ipairs(samples) do
    values[i] = sample[key]
  end
  table.sort(values)
  return values[1] and (values[(#values + 1) // 2] + values[#values // 2 + 1]) / 2
end

local function profile(case, server, options)
  local command = ("exec %s -p %s"):format(options.profiler, table.concat(server:family(), ","))
  local profiler <close> = process.spawn(process.LOAD_CORE, { "sh", "-c", command })
  process.sleep(0.5)
  if profiler:has_ended() then profiler:fail "could not start the profiler" end
  local sample = case.measure.sample(server, options.seconds)
  profiler:stop "sigint"
  io.stderr:write(profiler.output)
  return sample
end

local function close_all(servers)
  for _, server in ipairs(servers) do
    local _ <close> = server
  end
end

---Returns the medians of each contender. The order turns round each time, so that drift in the
---machine's speed favours none.
local function run_case(case, options)
  local count = options.profile and 1 or #case.contenders
  local servers <close> = setmetatable({}, { __close = close_all })
  local samples, results = {}, {}
  for i = 1, count do
    servers[i], samples[i] = case.contenders[i].start(), {}
    case.measure.warm_up(servers[i])
  end
  for round = 1, case.measure.once and 1 or options.rounds do
    for turn = 1, count do
      local i = round % 2 == 1 and turn or count + 1 - turn
      samples[i][round] = options.profile and profile(case, servers[i], options)
        or case.measure.sample(servers[i], options.seconds)
    end
  end
  for i = 1, count do
    results[i] = { name = case.contenders[i].name }
    for key in pairs(samples[i][1]) do
      results[i][key] = median(samples[i], key)
    end
  end
  return results
end

local options = parse_options()
local every_case = all_cases()
local cases = choose(every_case, options)
if #cases == 0 then
  io.stderr:write "bench: no case matches; see --list\n"
  os.exit(1)
end
if options.list then
  for _, case in ipairs(cases) do
    print(("%-26s %s"):format(case.name, case.title))
  end
  return
end
if process.SERVER_CORE == process.LOAD_CORE then
  io.stderr:write "bench: with one core, the server and the load must share it\n"
end

local function run_and_report(case)
  local rows = report.rows(case, run_case(case, options))
  io.stdout:write(report.body(rows)):flush()
  if options.publish then page.publish(every_case, { [case.name] = rows }) end
end

local FOOTING = [[

Times are the server's CPU for a request unless a case says otherwise, the median of %d round(s)
of %d s. Memory is growth of the resident set. The ratio is the peer's cost over Tidewheel's; pairs
are Tidewheel / peer. The run took %.0f s.]]

local all_ran, began = true, uv.hrtime()
io.write(report.heading())
for _, case in ipairs(cases) do
  local ok, problem = pcall(run_and_report, case)
  if not ok then
    io.write(report.body { { Case = case.title, Tidewheel = "**failed**" } })
    io.stderr:write(case.name, ": ", tostring(problem), "\n")
    all_ran = false
    if tostring(problem):find "interrupted!" then break end
  end
end
print(FOOTING:format(options.rounds, options.seconds, (uv.hrtime() - began) / 1e9))
os.exit(all_ran)
