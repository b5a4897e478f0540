local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"
local sqlite = require "tidewheel.core.sqlite"
local support = require "spec.nntp.support"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local article, id = support.article, support.id

local function start(t, site, env)
  local config = [[return { control = "control", servers = { {
    listen = "127.0.0.1:0", protocol = "nntp", store = %q, posting = true,
    peers = { upstream = { address = "127.0.0.1" } } } } }]]
  return t:server({ ["config.lua"] = config:format(site.path) }, { env = env })
end

local function body_of(name) return (name .. "\r\n"):rep(500) end

---The master first, so that it replaces no worker.
local function kill_all(server)
  local pid = server.process.pid
  local children = files.read(("/proc/%d/task/%d/children"):format(pid, pid))
  assert(os.execute(("kill -9 %d %s"):format(pid, children)))
  assert.equal(128 + 9, server.process:wait())
end

local function post(client, name)
  if client:write "POST\r\n" and client:read_line() then
    client:write(article(name, nil, body_of(name)), ".\r\n")
  end
  return client:read_line()
end

local function stream(client, name)
  client:write("TAKETHIS ", id(name), "\r\n", article(name, nil, body_of(name)), ".\r\n")
  return client:read_line()
end

describe("a news server's store", function()
  it("has every acknowledged article, whole, after kill -9", function(t)
    local site, acknowledged = support.site(t), {}
    local survivor = start(t, site)
    local healthy = support.bystander(t, survivor[1])
    t:baseline(survivor)
    for round = 1, 6 do
      local server, senders = start(t, site), {}
      for index, send in ipairs { post, post, stream, stream } do
        local client = support.connect(t, server[1])
        senders[index] = tw.fiber(function()
          for n = 1, math.maxinteger do
            local name = ("%d.%d.%d"):format(round, index, n)
            local status = send(client, name)
            if not status then return end
            acknowledged[#acknowledged + 1] = assert(status:find "^2[34][09] ", status) and name
          end
        end)
      end
      local enough = #acknowledged + 8
      wait.till("some articles", function() return #acknowledged >= enough end)
      tw.await_sleep(round * 1.3)
      kill_all(server)
      healthy:check()
      for _, sender in ipairs(senders) do
        sender:await()
      end
    end

    local client = support.connect(t, start(t, site)[1])
    for _, name in ipairs(acknowledged) do
      client:expect("STAT " .. id(name), "223")
    end
    client:expect("GROUP demo.one", "211")
    for number, name in client:block("HDR Subject 1-", "225"):gmatch "(%d+) (%S+)" do
      assert.equal(body_of(name), client:block("BODY " .. number, "222"))
    end
    local db <close> = sqlite.open(site.path)
    assert.equal("ok", db:row "PRAGMA integrity_check")
  end)

  it("gives each id one number when processes post at once", function(t)
    local site, taken, senders = support.site(t), {}, {}
    local servers = { start(t, site), start(t, site), start(t, site) }
    local healthy = support.bystander(t, servers[1][1])
    for _, server in ipairs(servers) do
      t:baseline(server)
    end
    for _, server in ipairs(servers) do
      local client = support.connect(t, server[1])
      senders[#senders + 1] = tw.fiber(function()
        for n = 1, 15 do
          local status = post(client, "same." .. n)
          taken[n] = (taken[n] or 0)
            + (status:find "^240" and 1 or assert(status:find "^441.*known") * 0)
          assert.matches("^240", post(client, ("own.%d.%d"):format(server[1].port, n)))
        end
      end)
    end
    healthy:check()
    for _, sender in ipairs(senders) do
      sender:await()
    end
    for _, server in ipairs(servers) do
      local last = 0
      for n = 1, 15 do
        local number = site.store:find(id(("own.%d.%d"):format(server[1].port, n)))[1].number
        assert.is_true(number > last)
        last = number
      end
    end
    assert.equal(("1"):rep(15), table.concat(taken))
    local group = site.store:group "demo.one"
    assert.same({ 60, 1, 60 }, { group.count, group.low, group.high })
  end)

  it("never stamps an arrival before the last, when the clock jumps a day", function(t)
    local offset = t:file "+0"
    local server = start(t, support.site(t), {
      LD_PRELOAD = process.output({ "faketime", "now", "printenv", "LD_PRELOAD" }):match "[^\n]+",
      ASAN_OPTIONS = (os.getenv "ASAN_OPTIONS" or "") .. ":verify_asan_link_order=0",
      FAKETIME_TIMESTAMP_FILE = offset,
      FAKETIME_NO_CACHE = 1,
      FAKETIME_DONT_FAKE_MONOTONIC = 1,
    })
    local healthy = support.bystander(t, server[1])
    t:baseline(server)
    local client, dates = support.connect(t, server[1]), {}
    for _, jump in ipairs { "+0", "+1d", "-1d" } do
      assert(os.rename(files.write(offset .. ".new", jump), offset))
      dates[jump] = client:ask("DATE"):gsub("^111 (%d%d%d%d%d%d%d%d)", "%1 ")
      assert.matches("^240", post(client, jump))
      healthy:check()
    end
    assert.is_true(dates["-1d"] < dates["+0"])
    assert.equal(
      id "+1d" .. "\r\n" .. id "-1d" .. "\r\n",
      client:block("NEWNEWS demo.one " .. dates["+1d"] .. " GMT", "230")
    )
  end)
end)

describe("a news server that is stopped", function()
  it("says 400 to idle clients, and finishes a post that has begun", function(t)
    local server = start(t, support.site(t))
    local idle, poster = support.connect(t, server[1]), support.connect(t, server[1])
    idle:expect("GROUP demo.two", "211")
    poster:expect("POST", "340")
    server.process:signal "TERM"
    assert.equal("400 Shutting down", idle:read_line())
    idle:assert_closed()
    poster:expect(article "p" .. ".", "240")
    assert.equal("400 Shutting down", poster:read_line())
    idle.peer:close()
    poster.peer:close()
    assert.equal(0, server.process:wait())
  end)
end)
