-- Limits on what a program asks of Tidewheel, by default, at the stated value and just past it.
local bytes = require "spec.support.bytes"
local client = require "tidewheel.http.client"
local client_of = require "spec.support.http"
local Folder = require "tidewheel.http.apps.folder"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local news = require "spec.support.news"
local nntp = require "spec.nntp.support"
local process = require "spec.support.process"
local shared = require "tidewheel.shared"
local tw = require "tidewheel"
local upstream = require "spec.support.upstream"
local wait = require "spec.support.wait"

local virtually = loop.wrap(it, { virtual = true })
local it, code, KiB, MiB = loop.wrap(it), loop.code, bytes.KiB, bytes.MiB

local function zeros(t, size)
  local path = t:file ""
  process.output { "truncate", "--size", size, path }
  return path
end

describe("the HTTP client", function()
  it("follows 10 redirects", function(t)
    local url = upstream.app(t, function(req)
      local left = tonumber(req.path:sub(2))
      if left == 0 then return 200, {}, "arrived" end
      return http.redirect("/" .. left - 1)
    end)
    assert.equal("arrived", assert(client.get(url .. "/10")).body)
    assert.equal("bad_redirect", code(client.get(url .. "/11")))
  end)

  it("takes a body of 64 MiB", function(t)
    local path = zeros(t, 64 * MiB + 1)
    local url = upstream.app(
      t,
      function(req) return 200, {}, http.file(path, 0, math.tointeger(req.query.size)) end
    )
    assert.equal(64 * MiB, #assert(client.get(url .. "/?size=" .. 64 * MiB)).body)
    assert.equal("too_long", code(client.get(url .. "/?size=" .. 64 * MiB + 1)))
  end)

  it("takes a head of 64 KiB", function(t)
    local function reply(size)
      return upstream.ok("", "X: " .. ("x"):rep(size - #upstream.ok("", "X: ")))
    end
    local url = upstream.scripted(t, { reply(64 * KiB), reply(64 * KiB + 1) })
    assert.equal(200, assert(client.get(url)).status)
    assert.equal("too_long", code(client.get(url)))
  end)

  it("keeps 256 idle connections to one server, and about a thousand in all", function(t)
    require("tidewheel.core.system").raise_descriptor_limit()
    ---Has `count` requests under way at once, and returns how many connections outlast them.
    local function burst(count)
      local arrived, all = 0, tw.future()
      local url = upstream.app(t, function()
        arrived = arrived + 1
        if arrived == count then all:resolve(204) end
        return all:await()
      end)
      tw.nursery(function(nursery)
        for _ = 1, count do
          nursery:spawn(function() assert(client.get(url)) end)
        end
      end)
      return wait.steady(function() return tw.stats().connections end) // 2
    end
    assert.same({ 256, 512, 768 }, { burst(256), burst(257), burst(256) })
    assert.equal(1018, burst(250))
    assert.is_true(burst(10) < 1018)
  end)
end)

describe("the HTTP server", function()
  it("sends 256 KiB of headers", function(t)
    local peer = client_of.serve(t, function(req) return 204, { x = ("x"):rep(req.query.size) } end)
    -- The server's own lines count too.
    local function status(size) return client_of.get(peer, "/?size=" .. size).status end
    assert.same({ 204, 500 }, { status(256 * KiB - 128), status(256 * KiB) })
    t:expect_log "headers are over 256 KiB"
  end)

  it("serves no file past 64 KiB from memory, and keeps 4 MiB of small ones", function(t)
    local contents = { larger = ("x"):rep(64 * KiB + 1) }
    for n = 1, 600 do
      contents[tostring(n)] = ("x"):rep(16 * KiB)
    end
    local folder = Folder.new(t:folder(contents).path, {})
    local larger, _file <close> = folder:find "/larger"
    assert.is_nil(larger.content)
    wait.till("the files to settle", function() return folder:find("/600").settled end)
    local kept, most = setmetatable({}, { __mode = "k" }), 0
    for n = 1, 600 do
      local found = folder:find("/" .. n)
      kept[found] = #found.content
      if n % 20 == 0 then
        collectgarbage()
        local total = 0
        for _, size in pairs(kept) do
          total = total + size
        end
        most = math.max(most, total)
      end
    end
    assert(most > 0 and most <= 4 * MiB, most)
  end)
end)

describe("the proxy", function()
  it("holds a body of 64 KiB until it is whole, and passes a larger one on as it comes", function(t)
    local begun = 0
    local url = upstream.app(t, function(req)
      begun = begun + 1
      return 200, {}, tostring(#req:body())
    end)
    local peer = client_of.serve(t, http.proxy(url))
    local function send_most(size) peer:write(client_of.post("/", ("x"):rep(size)):sub(1, -2)) end
    send_most(64 * KiB)
    assert.same({ true, 0 }, { peer:is_silent(100), begun })
    assert.equal("65536", client_of.exchange(peer, "x").body)
    send_most(64 * KiB + 1)
    wait.till("the upstream", function() return begun == 2 end)
    assert.equal("65537", client_of.exchange(peer, "x").body)
  end)
end)

describe("a news server", function()
  for name, case in pairs {
    ["60 s for the first command"] = { 60 * 1000 },
    ["30 minutes for the next"] = { 30 * 60 * 1000, "DATE", "111" },
    ["10 minutes for an article"] = { 10 * 60 * 1000, "POST", "340" },
  } do
    virtually("waits " .. name, function(t)
      local reader = nntp.serve(t, { posting = true })
      reader:expect(table.unpack(case, 2))
      local began = tw.now()
      reader.peer:read_all()
      assert.near(case[1], tw.now() - began, 1)
    end)
  end
end)

describe("a subscription", function()
  ---What comes first out of one that has left `count` messages of `size` bytes unread.
  local function first_of(count, size)
    local subscription <close> = assert(shared.subscribe "tides")
    local keen <close> = assert(shared.subscribe "tides")
    for _ = 1, count do
      assert(shared.publish("tides", ("x"):rep(size)))
      assert(keen:get())
    end
    local value, _, failure = subscription:get()
    return failure or #value
  end

  it("holds 1,000 messages and 4 MiB, as they are encoded", function(t)
    t:defer(shared.close)
    assert.same({ 1, "lost" }, { first_of(1000, 1), first_of(1001, 1) })
    local size = 512 * KiB
    assert.same({ size - 16, "lost" }, { first_of(8, size - 16), first_of(8, size + 1) })
  end)
end)

describe("a program", function()
  it(
    "may print 64 MiB",
    function()
      assert.equal(64 * MiB, #assert(tw.execute { "head", "-c", 64 * MiB, "/dev/zero" }).stdout)
    end
  )

  it(
    "may read a file of 256 MiB",
    function(t) assert.equal(256 * MiB, #assert(tw.read_file(zeros(t, 256 * MiB)))) end
  )
end)

describe("an import", function()
  it("takes a message of 32 MiB", function(t)
    local function message(name, size)
      local line, room = ("x"):rep(1023) .. "\n", size - #news.message(name, "")
      return news.message(name, line:rep(room // #line) .. line:sub(-(room % #line)))
    end
    local site =
      t:own(news.site { mbox = news.mbox { message("a", 32 * MiB), message("b", 32 * MiB + 1) } })
    local totals, reports = site:import { "mbox" }
    assert.same({ 1, 1 }, { totals.added, totals.failed })
    assert.matches("message 2 at byte %d+: its 33554433 bytes are over the limit", reports[1])
  end)
end)
