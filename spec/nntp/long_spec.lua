local it = require("spec.support.loop").wrap(it)
local news = require "spec.support.news"
local support = require "spec.nntp.support"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local PAGE = ("1\t" .. ("x"):rep(996) .. "\r\n"):rep(40)

---A server whose overview never ends. Returns a client in the group, and the count of pages made.
local function endless(t, before_page)
  local made = { pages = 0 }
  local store = support.altered(support.site(t), {
    overview = function()
      made.pages = made.pages + 1
      if before_page then before_page(made.pages) end
      return PAGE, 1
    end,
  })
  local client, _, listener = support.serve(t, { store = store })
  client:expect("GROUP demo.two", "211")
  return client, made, listener
end

describe("a long NNTP response", function()
  it("is whole, in order, and ends where the group did when it began", function(t)
    local client, site = support.serve(t)
    local messages, lines, note = {}, {}, ("n"):rep(20000)
    for n = 1, 400 do
      messages[n], lines[n] = news.message(n, nil, "X-Note: " .. note .. "\n"), n .. " " .. note
    end
    support.import(site, "demo.one", messages)
    client:expect("GROUP demo.one", "211", "HDR X-Note 1-\r\nSTAT 400", "225")
    support.import(site, "demo.one", { news.message "late" })
    assert.is_true(table.concat(lines, "\r\n") .. "\r\n" == client:read_block())
    assert.matches("^223 400 ", client:read_line())
    assert.equal("", client:block("XPAT X-Note 1- other", "221"))
    assert.equal(400, select(2, client:block("XPAT X-Note 1- n*", "221"):gsub("\n", "")))
  end)

  it("costs a stalled client one page, no fiber and no disk, and others nothing", function(t)
    local client, made, listener = endless(t)
    local fibers = tw.stats().fibers
    client:write "OVER 1-\r\n"
    wait.steady(function() return made.pages end)
    assert.equal(fibers, tw.stats().fibers)
    assert.equal(0, tw.stats().spool_bytes)
    assert.is_true(tw.stats().buffer_bytes < 3 * #PAGE)
    support.connect(t, listener):expect("DATE", "111")
    client.peer:reset()
  end)

  it("holds no read transaction while the client stalls", function(t)
    local client, site, listener = support.serve(t)
    local healthy, messages = support.bystander(t, listener), {}
    for n = 1, 300 do
      messages[n] =
        news.message(n):gsub("Subject:", "%0" .. (" " .. ("s"):rep(800) .. "\n"):rep(50))
    end
    support.import(site, "demo.one", messages)
    client:expect("GROUP demo.one", "211", "OVER 1-", "224")
    assert.is_true(wait.steady(function() return tw.stats().buffer_bytes end) > 0)
    support.import(site, "demo.two", { news.message "late" })
    healthy:check()
    healthy:stop()
    tw.yield()
    local db <close> = require("tidewheel.core.sqlite").open(site.path)
    assert.same({ 0, 0, 0 }, { db:row "PRAGMA wal_checkpoint(TRUNCATE)" })
  end)

  it("lets others in while it is read at full speed, and stops when the client leaves", function(t)
    local client, made, listener = endless(t)
    client:write "OVER 1-\r\n"
    local reader = tw.fiber(function()
      while client.peer:read_some() do
        tw.yield()
      end
    end)
    wait.till("pages", function() return made.pages > 200 end)
    support.connect(t, listener):expect("DATE", "111")
    reader:cancel()
    client.peer:close()
    wait.steady(function() return made.pages end)
  end)

  it("ends without its dot if the store fails midway", function(t)
    local client, _, listener = endless(t, function(page) assert(page < 3, "disk on fire") end)
    local healthy = support.bystander(t, listener)
    client:expect("OVER 1-\r\nDATE", "224")
    assert.is_true(PAGE:rep(2) == client.input .. client.peer:read_all())
    t:expect_log "disk on fire"
    healthy:check()
  end)
end)
