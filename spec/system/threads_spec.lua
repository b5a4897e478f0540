--- Every kind of thread at work at once. scripts/check-threads runs this under ThreadSanitizer.
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local news = require "spec.support.news"
local process = require "spec.support.process"
local tw = require "tidewheel"

local it = loop.wrap(it)

local PROGRAM = os.getenv "THREADED_TIDEWHEEL" or process.TIDEWHEEL

local JOBS = [[
local json, tw = require "tidewheel.json", require "tidewheel"
local here = debug.getinfo(1, "S").source:match "^@(.*/)"
local jobs = {}

function jobs.files(n)
  local path = here .. "file" .. n % 3
  assert(tw.write_file(path, "content", { sync = n % 8 == 0 }))
  assert(select(3, tw.read_file(here .. "absent")) == "not_found")
  return tw.read_file(path) == "content"
end

function jobs.lookup() return tw.resolve("127.0.0.1")[1] == "127.0.0.1" end

---What the loop's thread calls as well, and so must not share with it.
function jobs.library(n)
  if n % 4 == 0 then require("tidewheel.log").warn("job %d", n) end
  return json.decode(json.encode { n / 4, os.date "!%Y" })[1] == n / 4
end

function jobs.failure() error "failed on purpose" end

function jobs.endless()
  for n = 0, math.maxinteger do jobs.files(n) end
end

local KINDS = { "files", "lookup", "library" }

---Each job, from here and from a pool thread; then again, cancelled after more and more turns.
function jobs.mix(n)
  for _, kind in ipairs(KINDS) do
    assert(jobs[kind](n) and tw.offload("jobs", kind, n), kind)
    local doomed = { tw.fiber(jobs[kind], n), tw.fiber(tw.offload, "jobs", kind, n) }
    for _ = 0, n % 7 do tw.yield() end
    for _, fiber in ipairs(doomed) do fiber:cancel() end
  end
  local _, err = pcall(tw.offload, "jobs", "failure")
  if not tostring(err):find "on purpose" then error(err, 0) end -- a client that leaves cancels it
end

return jobs
]]

local SCRIPT = [[
package.path = arg[0]:gsub("main", "?") .. ";" .. package.path
local jobs, tw = require "jobs", require "tidewheel"
tw.run(function()
  local endless = { tw.fiber(jobs.endless), tw.fiber(tw.offload, "jobs", "endless") }
  tw.nursery(function(nursery)
    for n = 1, 100 do nursery:spawn(jobs.mix, n) end
  end)
  print "done"
  %s
end)
]]

local CONFIG = [[
return {
  access_log = "access.log",
  control = "control",
  servers = {
    { listen = "127.0.0.1:0", protocol = "http", app = "app.lua" },
    { listen = "127.0.0.1:0", protocol = "nntp", store = %q, posting = true },
  },
}
]]

local APP = [[
local app, jobs, tw = require("tidewheel.http").router(), require "jobs", require "tidewheel"
app:get("/:n", function(req)
  jobs.mix(math.tointeger(req.params.n))
  local busy_until = os.clock() + 0.01 -- for the watchdog's timer to strike in a fiber
  repeat until os.clock() > busy_until
  tw.fiber(tw.offload, "jobs", "files", 8)
  return 200, {}, "done"
end)
return app
]]

local function assert_no_race(stderr) assert(not stderr:find "ThreadSanitizer", stderr) end

local function post(client, name)
  assert.matches("^340", client:ask "POST")
  client:write((news.message(name, nil, "Newsgroups: list\n"):gsub("\n", "\r\n")), ".\r\n")
end

describe("the threads", function()
  for how, ending in pairs {
    returns = "for _, fiber in ipairs(endless) do fiber:cancel() end",
    exits = "os.exit(0)",
  } do
    it("serve and drop jobs of every kind, until a script " .. how .. " in mid-job", function(t)
      local folder = t:folder { ["jobs.lua"] = JOBS, ["main.lua"] = SCRIPT:format(ending) }
      local result = process.run { PROGRAM, "run", folder.path .. "/main.lua" }
      assert_no_race(result.stderr)
      assert.same({ 0, "done\n" }, { result.status, result.stdout }, result.stderr)
    end)
  end

  it("commit, log and offload in a server, whose clients leave in mid-job", function(t)
    local site = t:own(news.site({}, "list"))
    local contents =
      { ["config.lua"] = CONFIG:format(site.path), ["app.lua"] = APP, ["jobs.lua"] = JOBS }
    local server = t:server(contents, { program = PROGRAM })
    local function visit(id)
      local web, poster = t:connect(server[1]), t:connect(server[2])
      poster:read_line()
      for n = id * 10, id * 10 + 7 do
        assert.equal("done", http.get(web, "/" .. n).body)
        post(poster, "article" .. n)
        assert.matches("^240", poster:read_line())
      end
      web:write(http.head "GET /1")
      post(poster, "abandoned" .. id)
      web:reset()
      poster:reset()
    end
    tw.nursery(function(nursery)
      for id = 1, 4 do
        nursery:spawn(visit, id)
      end
    end)
    server:stop()
    assert_no_race(server:log())
    assert.is_true(#site:texts() >= 32)
  end)
end)
