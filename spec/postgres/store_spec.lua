local assert = require "luassert"
local contract = require "spec.news.store_contract"
local loop = require "spec.support.loop"
local news = require "tidewheel.news"
local nntp = require "spec.nntp.support"
local postgres = require "spec.support.postgres"
local process = require "spec.support.process"
local schema = require "tidewheel.news.sql.schema"
local support = require "spec.support.news"
local tw = require "tidewheel"
local wait = require "spec.support.wait"
local web = require "spec.support.http"

local article, id, message = support.article, support.id, support.message

describe("the PostgreSQL store", function()
  local cluster
  setup(function() cluster = postgres.start() end)
  teardown(function() cluster:close() end)

  local function open(options)
    cluster:sql "DROP SCHEMA IF EXISTS tidewheel_news CASCADE"
    options = options or {}
    options.create, options.server_name = true, "news.example.org"
    local store = assert(news.open(cluster:url(), options))
    assert(store.commit { { kind = "create", group = "one" }, { kind = "create", group = "two" } })
    return setmetatable({ store = store }, { __close = function() store:close() end })
  end

  local function run(...) return process.output { process.TIDEWHEEL, "news", ... } end

  contract(it, assert, open)

  it("keeps bytes of any encoding, and references of any length", function()
    local site <close> = open()
    local huge = {}
    for i = 1, 2000 do
      huge[i] = ("%x"):format(i * 2654435761 % 1000003)
    end
    local odd = article("a", nil, ("References: <%s@x>\n"):format(table.concat(huge)))
    odd:set("Subject", "caf\xE9 \\351 100%s")
    assert(site.store:add(odd, { "one" }))
    assert.equal("1 caf\xE9 \\351 100%s\r\n", site.store:header("one", 1, 1, "Subject"))
  end)

  loop.wrap(it)("makes 4 connections, unless it is given another number", function()
    for count, options in pairs { [4] = {}, [6] = { connections = 6 } } do
      local site <close> = open(options)
      tw.nursery(function(nursery)
        for _ = 1, 20 do
          nursery:spawn(site.store.find, site.store, id "a")
        end
      end)
      local others = [[SELECT count(*) FROM pg_stat_activity
        WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()]]
      wait.till(
        count .. " connections",
        function() return tonumber(cluster:sql(others)) == count end
      )
    end
  end)

  it("says why it cannot be opened, without the password", function()
    local url = cluster:database()
    assert.equal("not_found", loop.code(news.open(url)))
    assert(news.open(url, { create = true })):close()
    cluster:sql("UPDATE tidewheel_news.format SET version = 99", url)
    assert.equal("version", loop.code(news.open(url)))
    local keywords = "host=127.0.0.1 password=" .. postgres.PASSWORD
    for _, wrong in ipairs { url, url .. "x", "x" .. url, " " .. url, keywords } do
      local result = process.tidewheel { "news", "groups", wrong }
      assert.matches("cannot open the store", result.stderr)
      assert.not_matches(postgres.PASSWORD, result.stderr, 1, true)
    end
  end)

  it("fails a post in time while another writer holds the lock, and still reads", function()
    local site <close> = open { lock_timeout = "50ms" }
    local other <close> = assert(news.open(cluster:url()))
    other.writing(function(db)
      db:row "SELECT 1"
      assert.equal("busy", loop.code(site.store:add(article "a", { "one" })))
      assert.equal(0, site.store:group("one").count)
    end)
    assert.same({ { group = "one", number = 1 } }, site.store:add(article "a", { "one" }))
  end)

  local function everything(store)
    local all = { store:groups "", store:find(id "m2"), store:find(id "spam"), store:feed "peer" }
    for _, group in ipairs { "list", "other" } do
      local threads = store:threads(group, 1 << 30, 100)
      table.insert(all, {
        support.pages(store, "overview", group, 1, 1 << 30),
        threads,
        store:thread(group, threads[1].last, 1, 100, 1),
        store:thread(group, threads[1].last, 1 << 30, 3, -1),
        { store:article(group, 1, "article") },
        store:first_since(group, 0),
        store:heads_after(57, 4),
      })
    end
    return all
  end

  local function mailbox()
    local messages = {}
    for n = 1, 60 do
      local parent = ("References: %s\n"):format(id("m" .. n * 7 % 71))
      messages[n] = message("m" .. n, ".\xFF\n>From here\n", n % 5 > 0 and parent or nil)
    end
    return { all = support.mbox(messages), few = support.mbox { messages[1], messages[9] } }
  end

  local function fill(name, folder)
    run("import", name, "list", folder .. "/all")
    run("import", name, "other", folder .. "/few")
    run("remove", name, "list:2", id "m60")
    run("describe", name, "list", "Café", "--posting", "closed")
  end

  it("gives the commands the same results as SQLite does", function()
    local site <close>, url = support.site(mailbox()), cluster:database()
    fill(site.path, site.folder.path)
    fill(url, site.folder.path)
    assert.equal(run("groups", site.path), run("groups", url))
    assert.equal(run("export", site.path, "list"), run("export", url, "list"))
    local store <close> = assert(news.open(url, { server_name = "news.example.org" }))
    assert.same({ table.unpack(everything(site.store), 5) }, { table.unpack(everything(store), 5) })
  end)

  loop.wrap(it)("is read over NNTP and the web just as SQLite is", function(t)
    local site, url = t:own(support.site(mailbox())), cluster:database()
    fill(site.path, site.folder.path)
    run("copy", site.path, url)
    local function transcript(name)
      local store = t:own(news.open(name))
      local reader = nntp.connect(t, t:listen(require "tidewheel.nntp", { store = store }))
      -- stylua: ignore
      local commands = {
        "LIST", "LIST NEWSGROUPS", "LISTGROUP list", "NEXT", "LAST", "ARTICLE", "STAT 2",
        "HEAD " .. id "m9", "BODY <\xFF@x>", "OVER 1-", "OVER " .. id "m1", "HDR From 3-9",
        "HDR Path 1-", "XPAT Subject 1- *5*", "NEWNEWS * 19990101 000000", "GROUP \xFF", "QUIT",
      }
      reader:write(table.concat(commands, "\r\n"), "\r\n")
      local all = { assert(reader:read_through "\r\n205") }
      local browser = web.serve(t, require("tidewheel.http").archive(store))
      local targets, seen = { "/", "/list/" }, {}
      for index, target in ipairs(targets) do
        local reply = web.get(browser, target)
        assert.is_true(reply.status < 400, target)
        all[index + 1] = reply.body:gsub("127%.0%.0%.1:%d+", "")
        for href in reply.body:gmatch 'href="([^"#:]+)["#]' do
          local link = require("socket.url").absolute(target, (href:gsub("&amp;", "&")))
          if not seen[link] and #targets < 40 then targets[#targets + 1] = link end
          seen[link] = true
        end
      end
      assert.equal(40, #targets)
      return all
    end
    assert.same(transcript(site.path), transcript(url))
  end)

  it("does not quote a URL whose scheme is mistyped", function()
    for _, start in ipairs { "postgres:/", "postgresql//", "postgres:", "" } do
      local _, problem = news.open(start .. "tester:hush@127.0.0.1/news")
      assert.matches("the URL is not of the form", problem)
      assert.not_matches("hush", problem)
    end
  end)

  it("is copied from and to SQLite with its numbers", function()
    local site <close>, url = support.site(mailbox()), cluster:database()
    fill(site.path, site.folder.path)
    assert(site.store:reject(id "spam"))
    assert(site.store:save_feed { name = "peer", sent = 7, holder = "", beat = 1 })
    local back = site.folder.path .. "/back.db"
    assert.equal("copied 58 articles in 2 groups\n", run("copy", site.path, url))
    run("copy", url, back)
    for _, name in ipairs { url, back } do
      local store <close> = assert(news.open(name, { server_name = "news.example.org" }))
      assert.same(everything(site.store), everything(store))
      assert.same({ { group = "list", number = 61 } }, store:add(article "new", { "list" }))
      assert.matches("not empty", process.tidewheel({ "news", "copy", site.path, name }).stderr)
    end

    local tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'tidewheel_news'"
    local made_anew = { format = true, counters = true, documents = true, words = true }
    for name in cluster:sql(tables, url):gmatch "%S+" do
      assert(schema.KEYS[name] or made_anew[name], name .. " is not copied")
    end
  end)
end)
