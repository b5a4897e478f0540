local daemon = require "spec.support.daemon"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local support = require "spec.repl.support"

local it = loop.wrap(it)

local function reload(server, name, text, choices)
  if text then server:write(name, text) end
  return support.value(server, ":reload " .. name .. (choices or ""))
end

local function counter(word, more)
  return ([[
local Counter = require("tidewheel").protocol "counter"
local WORD, count, seen, totals = %q, 0, {}, { lines = 0 }
local commands = {}
function commands.word() return WORD end
%s
function Counter:event_step()
  local line = self:read_line()
  if not line then return self:close() end
  count, totals.lines, seen[#seen + 1] = count + 1, totals.lines + 1, line
  self.own = (self.own or 0) + 1
  local said = commands[line] and commands[line]() or "?"
  self:write(table.concat({ said, count, #seen, self.own, totals.lines }, " "), "\r\n")
end
return Counter
]]):format(word, more or "")
end

describe(":reload of offloaded code", function()
  it("reaches every thread, and the modules there that use it", function(t)
    local server = daemon.start(t, nil, {
      ["word.lua"] = "return { get = function() return 'old' end }",
      ["job.lua"] = "local get = require('word').get return { run = function() return get() end }",
    })
    local jobs = "local f = {} for i = 1, 8 do f[i] = tw.fiber(tw.offload, 'job', 'run') end"
      .. " for i = 1, 8 do f[i] = f[i]:await() end return table.concat(f)"
    assert.equal(("old"):rep(8), support.value(server, jobs))
    server:write("word.lua", "return +")
    assert.matches("word.lua:1:", support.eval(server, ":reload word").stderr)
    server:write("word.lua", "return { get = function() return 'new' end }")
    assert.matches("offloaded calls use it", support.eval(server, ":reload word").stdout)
    assert.equal(("new"):rep(8), support.value(server, jobs))
  end)
end)

describe("reloading a file", function()
  it("gives open connections the new code and constants, and keeps the state", function(t)
    local server = daemon.start(
      t,
      nil,
      { ["echo.lua"] = counter("old", "function commands.gone() return 1 end") }
    )
    local client = t:connect(server[2])
    assert.equal("old 1 1 1 1", client:ask "word")
    local report =
      reload(server, "echo.lua", counter("new", "function commands.added() return 2 end"))
    assert.same({ { "count", "seen" }, { "WORD", "totals" } }, { report.kept, report.reset })
    assert.equal("new 2 2 2 1", client:ask "word")
    assert.equal("2 3 3 3 2", client:ask "added")
    assert.equal("? 4 4 4 3", client:ask "gone")

    reload(server, "echo.lua", counter "third", " +totals -seen")
    assert.equal("third 5 1 5 4", client:ask "word")
    assert.equal("third 6 2 1 5", t:connect(server[2]):ask "word")
  end)

  it("shares the state with a step that began in the old code", function(t)
    local server = daemon.start(t, nil, { ["echo.lua"] = counter "old" })
    local client = t:connect(server[2])
    client:write "word\nwo"
    client:read_line()
    reload(server, "echo.lua", counter "new")
    assert.matches(" 2 2 2 ", client:ask "rd")
    assert.matches("^new 3 3 3 ", client:ask "word")
  end)

  it("changes nothing if the file fails to load", function(t)
    local server = daemon.start(t, nil, { ["echo.lua"] = counter "old" })
    local client = t:connect(server[2])
    for problem, text in pairs {
      ["echo.lua:1:"] = "return return",
      ["half way"] = counter("new", "leaked, tostring = 1, nil error 'half way'"),
      ["now returns a function"] = "return function() end",
    } do
      server:write("echo.lua", text)
      local result = support.eval(server, ":reload echo.lua")
      assert.equal(1, result.status)
      assert.matches(problem, result.stderr)
      assert.matches("^old ", client:ask "word")
    end
    assert.is_true(support.value(server, "leaked == nil and tostring ~= nil"))
    assert.matches("is not a module", support.eval(server, ":reload absent").stderr)
    assert.matches("part of Tidewheel", support.eval(server, ":reload tidewheel.http").stderr)
  end)

  it("changes, adds and removes routes on a connection that stays open", function(t)
    local old = daemon.app("one", 'app:get("/old/:id", function() return 200 end)')
    local server = daemon.start(t, nil, { ["app.lua"] = old })
    local client = t:connect(server[1])
    assert.equal(200, http.get(client, "/old/1").status)
    for _, version in ipairs { "two", "three" } do
      reload(
        server,
        "app.lua",
        daemon.app(
          version,
          [[
        app:get("/new/:id", function(req) return 200, {}, req.params.id end)
        app:use(function(inner)
          return function(req) local status, _, body = inner(req) return status, {}, body .. "!" end
        end)]]
        )
      )
      assert.equal(version .. "!", http.get(client, "/").body)
      assert.equal("7!", http.get(client, "/new/7").body)
      assert.equal(404, http.get(client, "/old/1").status)
    end
    reload(server, "app.lua", daemon.app "four")
    assert.same({ "four", 404 }, { http.get(client, "/").body, http.get(client, "/new/7").status })
  end)

  it("reaches a function anywhere in a large table", function(t)
    local server = daemon.start(t, nil, { ["word.lua"] = "return function() return 'old' end" })
    support.value(server, "_G.many = {} for i = 1, 3000 do many[i] = require 'word' end")
    reload(server, "word.lua", "return function() return 'new' end")
    local count = "n = 0 for _, f in ipairs(many) do n = n + (f() == 'new' and 1 or 0) end return n"
    assert.equal(3000, support.value(server, count))
  end)

  it("reaches an app and a handler that are plain functions", function(t)
    local app, handler =
      "return function() return 200, {}, %q end", "return function(c) c:write %q end"
    local server =
      daemon.start(t, nil, { ["app.lua"] = app:format "old", ["echo.lua"] = handler:format "old" })
    for _, word in ipairs { "new", "newer" } do
      reload(server, "app.lua", app:format(word))
      reload(server, "echo.lua", handler:format(word))
      assert.same({ word, word }, { server:fetch(), t:connect(server[2]):read_all() })
    end
  end)

  it("reaches a module's functions wherever they were put, and its instances", function(t)
    local module = [[
      local pages, Page = { cache = {}, encode = string.%s }, {}
      Page.__index = Page
      function Page:text() return %q end
      function pages.new() return setmetatable({}, Page) end
      function pages.home() pages.cache[#pages.cache + 1] = 1 return 200, {}, %q .. #pages.cache end
      return pages]]
    local app = daemon.app(
      "one",
      [[
      local pages = require "site.pages"
      local home, page = pages.home, pages.new()
      app:get("/route", pages.home)
      app:get("/local", function() return home() end)
      app:get("/instance", function() return 200, {}, page:text() .. ("Ab"):upper() end)]]
    )
    local files = { ["app.lua"] = app, ["site/pages.lua"] = module:format("upper", "old", "old") }
    local server = daemon.start(t, nil, files)
    assert.equal("old1", server:fetch "/route")
    server:write("site/pages.lua", module:format("lower", "new", "new"))
    assert.same({ "cache" }, reload(server, "site.pages").kept)
    assert.same({ "new2", "new3" }, { server:fetch "/route", server:fetch "/local" })
    assert.equal("newAB", server:fetch "/instance")
  end)
end)
