local bytes = require "spec.support.bytes"
local contract = require "spec.news.store_contract"
local disk = require "tidewheel.core.disk"
local files = require "spec.support.files"
local lfs = require "lfs"
local news = require "tidewheel.news"
local process = require "spec.support.process"
local schema = require "tidewheel.news.sql.sqlite_schema"
local sqlite = require "tidewheel.core.sqlite"
local support = require "spec.support.news"
local wait = require "spec.support.wait"

local article, id, message = support.article, support.id, support.message
local BODY = ("A line of text.\n"):rep(300)

-- Posts FIRST to LAST, and prints each one that the store has acknowledged.
local POSTER = [[
local store = assert(require("tidewheel.news").open(arg[1]))
for name = tonumber(arg[2]), tonumber(arg[3]) do
  local article = require("tidewheel.news.mail.article").parse(
    ("Message-ID: <%d@example.org>\n\n"):format(name) .. ("A line of text.\n"):rep(300))
  local places, _, code = store:add(article, { "list" })
  io.write(name, " ", places and places[1].number or code, "\n"):flush()
end
]]

local function start_poster(site, first, last)
  return process.start {
    process.TIDEWHEEL,
    "run",
    site.folder.path .. "/post.lua",
    site.path,
    first,
    last,
  }
end

local function sql(path, statement)
  local db <close> = sqlite.open(path, true)
  return db:row(statement)
end

local function large_mbox(count)
  local messages = {}
  for number = 1, count do
    messages[number] = message("m" .. number, BODY)
  end
  return support.mbox(messages), messages
end

describe("the SQLite store", function()
  contract(it, assert, function() return support.site(nil, "one", "two") end)

  it("counts the name of whichever server opens it", function()
    local site <close> = support.site { file = message "a" }
    site:import { "file" }
    local store <close> = assert(news.open(site.path, { server_name = "n" }))
    local _, head, body = store:article("list", 1, "article")
    assert.matches("^Path: n!not%-for%-mail\r\n", head)
    assert.equal(("1 %d\r\n"):format(#head + 2 + #body), store:header("list", 1, 1, ":bytes"))
    assert.error_matches(
      function() news.open(site.path, { server_name = "a\r\nb" }) end,
      "not a host"
    )
  end)

  it("stamps arrivals in order when the clock goes back", function()
    local site <close> = support.site(nil, "list")
    local tomorrow = os.time() + 86400
    sql(site.path, "UPDATE counters SET last_arrival = " .. tomorrow)
    site.store:add(article "a", { "list" })
    assert.equal(1, site.store:first_since("list", tomorrow))
  end)

  it("takes a group's name and description up to their limits", function()
    local site <close> = support.site()
    local results = site.store.commit {
      { kind = "create", group = ("n"):rep(256) },
      { kind = "create", group = "wordy", description = ("d"):rep(1025) },
      { kind = "create", group = ("n"):rep(255), description = ("d"):rep(1024) },
    }
    assert.same({ "bad_group", "bad_group" }, { results[1].code, results[2].code, results[3].code })
  end)

  it("gives out no number past NNTP's last", function()
    local site <close> = support.site(nil, "list")
    sql(site.path, "UPDATE groups SET low = 2147483647, high = 2147483646")
    assert.equal(2147483647, site.store:add(article "a", { "list" })[1].number)
    assert.equal("full", select(3, site.store:add(article "b", { "list" })))
    assert.equal("2147483647\r\n", site.store:numbers("list", 1, 1 << 40))
  end)

  it("holds no read open between pages", function()
    local site <close> = support.site { file = large_mbox(1000) }
    site:import { "file" }
    assert.is_number(select(2, site.store:overview("list", 1, 1000)))
    site.store:add(article "a", { "list" })
    assert.equal(0, (sql(site.path, "PRAGMA wal_checkpoint(TRUNCATE)")))
  end)
end)

describe("a store's file", function()
  it("is left alone if it is another program's, or a newer release's", function()
    local site <close> = support.site()
    local other = site.folder.path .. "/other.db"
    sql(other, "CREATE TABLE notes (text)")
    local before = files.read(other)
    assert.matches("other program's", select(2, news.open(other, { create = true })))
    assert.equal(before, files.read(other))

    sql(site.path, "PRAGMA user_version = 99")
    assert.matches("format version 99", select(2, news.open(site.path)))
    assert.equal("version", select(3, site.store:reject(id "a")))
  end)

  it("is for its owner alone, whatever the umask, until it is shared", function()
    local site <close> = support.site()
    local function modes_after(command)
      local script = 'umask 0; %s; "$0" news create new.db "g$$" && stat -c %%a new.db new.db-lock'
      local argv = { "sh", "-c", script:format(command), process.TIDEWHEEL, cwd = site.folder.path }
      return process.output(argv)
    end
    assert.equal("600\n600\n", modes_after ":")
    assert.equal("660\n660\n", modes_after "chmod 660 new.db; rm new.db-lock; umask 077")
    for _, suffix in ipairs { "-wal", "-shm" } do
      assert.equal("rw-------", lfs.attributes(site.path .. suffix, "permissions"))
    end
  end)

  it("takes no post once it has been deleted", function()
    local site <close> = support.site(nil, "list")
    assert(os.remove(site.path))
    assert.matches("No such file", select(2, site.store:add(article "a", { "list" })))
  end)

  it("gets its write-ahead log back if a backup has lost it", function()
    local site <close> = support.site(nil, "list")
    local backup = site.folder.path .. "/backup.db"
    sql(site.path, ("VACUUM INTO '%s'"):format(backup))
    local _ <close> = assert(news.open(backup))
    assert.equal("wal", sql(backup, "PRAGMA journal_mode"))
  end)

  it("is brought up to date by all of the missing steps, or by none", function()
    local site <close> = support.site { file = message "a" }
    site:import { "file" }
    local current = #schema.STEPS
    finally(function()
      schema.STEPS[current + 1], schema.STEPS[current + 2] = nil, nil
    end)
    schema.STEPS[current + 1] = "CREATE TABLE later (x)"
    schema.STEPS[current + 2] = "NOT SQL"
    assert.is_nil((news.open(site.path)))
    assert.equal(current, sql(site.path, "PRAGMA user_version"))

    schema.STEPS[current + 2] = "INSERT INTO later VALUES (7)"
    local store <close> = assert(news.open(site.path))
    assert.equal(7, sql(site.path, "SELECT x FROM later"))
    assert.equal(1, store:group("list").count)
  end)

  it("refuses a post in bounded time while locked, by any name, and still serves", function()
    local site <close> = support.site(nil, "list")
    lfs.link(site.path, site.folder.path .. "/link.db", true)
    local store <close> =
      assert(news.open(site.folder.path .. "/link.db", { lock_timeout = "20ms" }))
    do
      local _lock <close> = assert(disk.lock(site.path .. "-lock", 0))
      assert.equal("busy", select(3, store:add(article "a", { "list" })))
    end
    do
      local outsider <close> = sqlite.open(site.path)
      outsider:script "BEGIN EXCLUSIVE"
      assert.equal("busy", select(3, store:add(article "a", { "list" })))
      assert.equal(0, store:group("list").count)
    end
    assert.equal(1, store:add(article "a", { "list" })[1].number)
  end)

  it("refuses a post when read-only, and still serves", function()
    local site <close> = support.site(nil, "list")
    site.store:add(article "a", { "list" })
    site.store:close()
    -- Permissions would not stop root. A write version that SQLite does not know stops anyone.
    local content = files.read(site.path)
    files.write(site.path, content:sub(1, 18) .. "\3" .. content:sub(20))
    local store <close> = assert(news.open(site.path))
    assert.is_true(store.is_read_only)
    assert.is_false(site.store.is_read_only)
    assert.equal("read_only", select(3, store:add(article "b", { "list" })))
    assert.equal(id "a" .. "\r\n", store:ids("list", 1, 9))
  end)

  it("acknowledges only what fits when it cannot grow", function()
    local site <close> = support.site({ ["post.lua"] = POSTER }, "list")
    local limited = 'ulimit -f 400; exec "$@"'
    local output = process.output {
      cwd = site.folder.path,
      "bash",
      "-c",
      limited,
      "limited",
      process.TIDEWHEEL,
      "run",
      "post.lua",
      "news.db",
      1,
      40,
    }
    local _, acknowledged = output:gsub(" %d+\n", "")
    assert.matches("^1 1\n.*\n40 io\n$", output)
    assert.equal(acknowledged, site.store:group("list").count)
    assert.equal("ok", sql(site.path, "PRAGMA integrity_check"))
  end)
end)

describe("processes that share a store", function()
  it("store each id once, under numbers that are unique and rising", function()
    local site <close> = support.site({ ["post.lua"] = POSTER }, "list")
    local posters, names = {}, {}
    for index = 1, 3 do
      posters[index] = start_poster(site, 1, 60)
    end
    for _, poster in ipairs(posters) do
      assert.equal(0, poster:wait())
      local last = 0
      for name, result in poster:stdout():gmatch "(%d+) (%w+)" do
        if result ~= "duplicate" then
          assert.is_true(tonumber(result) > last and not names[tonumber(result)])
          last, names[tonumber(result)] = tonumber(result), id(name)
        end
      end
    end
    assert.equal(60, #names)
    assert.equal(table.concat(names, "\r\n") .. "\r\n", site.store:ids("list", 1, 999))
  end)

  it("lose no acknowledged post to kill -9, and keep no part of another", function()
    local site <close> = support.site({ ["post.lua"] = POSTER }, "list")
    site.store:close()
    local random, acknowledged = bytes.random(17), {}
    for round = 1, 12 do
      local poster <close> = start_poster(site, round * 100000, round * 100000 + 99999)
      local length = random(1, 200)
      wait.till("some posts", function() return #poster:stdout() >= length end)
      poster:signal "KILL"
      poster:wait()
      for name, number in poster:stdout():gmatch "(%d+) (%d+)\n" do
        assert.is_nil(acknowledged[tonumber(number)])
        acknowledged[tonumber(number)] = id(name)
      end
    end

    local store <close> = assert(news.open(site.path))
    for number, message_id in pairs(acknowledged) do
      assert.equal(message_id, (store:article("list", number, "stat")))
    end
    for number = 1, store:group("list").high do
      assert.equal(BODY:gsub("\n", "\r\n"), select(3, store:article("list", number, "body")))
    end
    assert.equal("ok", sql(site.path, "PRAGMA integrity_check"))
  end)

  it("see an import as it goes, post meanwhile, and can kill it and run it again", function()
    local file, messages = large_mbox(3000)
    local site <close> = support.site({ file = file }, "list", "talk")
    -- This end keeps the pipe open, so the import is still under way when it is killed.
    local pipe = site.folder.path .. "/pipe"
    process.output { "mkfifo", pipe }
    local import <close> =
      process.start { process.TIDEWHEEL, "news", "import", site.path, "list", pipe }
    local feed <close> = assert(io.open(pipe, "wb"))
    assert(feed:write(file:sub(1, #file * 2 // 3)):flush())
    assert.truthy(site.store:add(article "post", { "talk" }))
    wait.till("the first batch", function() return site.store:group("list").count > 0 end)
    import:signal "KILL"
    import:wait()

    local before = site.store:group("list").count
    assert.same(
      { added = 3000 - before, present = before, skipped = 0, failed = 0 },
      (site:import { "file" })
    )
    bytes.assert_equal(table.concat(messages), table.concat(site:texts()))
    assert.equal("ok", sql(site.path, "PRAGMA integrity_check"))
  end)
end)
