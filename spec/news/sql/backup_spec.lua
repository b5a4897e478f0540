local files = require "spec.support.files"
local news = require "tidewheel.news"
local process = require "spec.support.process"
local sqlite = require "tidewheel.core.sqlite"
local support = require "spec.support.news"
local wait = require "spec.support.wait"

local article, id = support.article, support.id
local BODY = ("A line of text.\n"):rep(200)

local function post(store, first, last)
  for name = first, last do
    assert(store:add(article(name, BODY), { "list" }))
  end
end

local function shell(site, script)
  return process.output { "sh", "-ec", script, process.TIDEWHEEL, cwd = site.folder.path }
end

local function assert_holds(site, count, high)
  assert.matches(("is sound: %d articles"):format(count), site:run({ "verify" }).stdout)
  local store <close> = assert(news.open(site.path))
  assert.equal(high or count, store:group("list").high)
end

local BACKUPS = {
  ["news copy"] = function(site) shell(site, '"$0" news copy news.db backup.db') end,
  ["VACUUM INTO"] = function(site)
    local db <close> = sqlite.open(site.path)
    db:row("VACUUM INTO ?1", site.folder.path .. "/backup.db")
  end,
  ["cp, some checkpoints ago"] = function(site)
    local db <close> = sqlite.open(site.path)
    db:row "PRAGMA wal_checkpoint(TRUNCATE)"
    shell(site, "cp news.db backup.db")
    post(site.store, 100, 101)
    db:row "PRAGMA wal_checkpoint(TRUNCATE)"
  end,
}

---A store with 5 articles in its backup, and more in its log.
local function site_with(back_up)
  local site = support.site(nil, "list")
  post(site.store, 1, 5)
  back_up(site)
  post(site.store, 6, 20)
  return site
end

---Leaves the store's files as a process that is killed does.
local function kill(site)
  shell(site, "mkdir killed; cp news.db* killed")
  site.store:close()
  shell(site, "mv killed/* .")
end

describe("a backup that is put over a store", function()
  for name, back_up in pairs(BACKUPS) do
    it("is read without the log of a killed server: " .. name, function()
      local site <close> = site_with(back_up)
      kill(site)
      shell(site, "cp -p backup.db news.db")
      assert.matches("log of the earlier file is set aside", site:run({ "groups" }).stderr)
      assert_holds(site, 5)
    end)

    for _, command in ipairs { "cp -p", "mv" } do
      it(("stops a running server, which leaves it alone: %s, %s"):format(name, command), function()
        local site <close> = site_with(back_up)
        local backup = files.read(site.folder.path .. "/backup.db")
        shell(site, command .. " backup.db news.db")
        assert.equal("replaced", select(3, site.store:add(article "late", { "list" })))
        local ok, failure = pcall(site.store.group, site.store, "list")
        assert.same({ false, "replaced" }, { ok, failure.code })
        site.store:close()
        assert.is_true(backup == files.read(site.path))
        assert_holds(site, 5)
      end)
    end
  end

  it("is whole for a new process while the old one runs, and after that has ended", function()
    local site <close> = site_with(BACKUPS["news copy"])
    shell(site, "cp backup.db news.db")
    local new <close> = assert(news.open(site.path))
    post(new, 6, 7)
    site.store:close()
    assert_holds(site, 7)
  end)

  it("is noticed by a server that has written nothing", function()
    local site <close> = site_with(BACKUPS["news copy"])
    site.store:close()
    local reader <close> = assert(news.open(site.path))
    assert.equal(20, reader:group("list").count)
    shell(site, "cp -p backup.db news.db")
    assert.equal("replaced", select(2, pcall(reader.group, reader, "list")).code)
  end)

  it("is refused while only part of it is there", function()
    local site <close> = site_with(BACKUPS["news copy"])
    shell(site, "head -c 40960 backup.db >news.db")
    assert.matches("replaced by a file that cannot be copied", site:run({ "groups" }).stderr)
    shell(site, "tail -c +40961 backup.db >>news.db")
    assert_holds(site, 5)
  end)
end)

describe("a store's own log", function()
  it("is applied after its folder is copied, or a checkpoint is cut short", function()
    local site <close> = site_with(function() end)
    kill(site)
    local stopped, log = files.read(site.path), files.read(site.path .. "-wal")
    assert_holds(site, 20)
    local finished = files.read(site.path)
    for pages = 0, 3 do
      files.write(site.path, finished:sub(1, pages * 8192) .. stopped:sub(pages * 8192 + 1))
      files.write(site.path .. "-wal", log)
      assert_holds(site, 20)
    end
  end)

  it("stays in use through a change of mode, a checkpoint and a VACUUM", function()
    local site <close> = site_with(function() end)
    local db <close> = sqlite.open(site.path)
    local checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)"
    for index, sql in ipairs { checkpoint, "VACUUM", "PRAGMA wal_checkpoint", "VACUUM", checkpoint } do
      db:script(sql)
      shell(site, "chmod g+r news.db")
      post(site.store, 20 + index, 20 + index)
    end
    assert_holds(site, 25)
  end)
end)

describe("news restore", function()
  it(
    "works under a running server, and keeps numbers, removals and later groups' numbers",
    function()
      local site <close> = site_with(BACKUPS["news copy"])
      site:run { "create", "later" }
      assert(site.store:add(article "x", { "later" }))
      site:run { "remove", id(2), id(7) }
      local result = site:run { "restore", "--from", "backup.db" }
      assert.equal("restored 4 articles in 1 groups\n", result.stdout)
      assert.equal("1\r\n3\r\n4\r\n5\r\n", site.store:numbers("list", 1, 99))
      assert.equal(21, site.store:add(article(6), { "list" })[1].number)
      assert.equal("duplicate", select(3, site.store:add(article(7), { "list" })))
      site:run { "create", "later" }
      assert.equal(2, site.store:add(article "x", { "later" })[1].number)
      assert_holds(site, 6, 21)
    end
  )

  local function damage(path, old, new)
    local content = files.read(path)
    local at = assert(content:find(old, 1, true))
    files.write(path, content:sub(1, at - 1) .. new .. content:sub(at + #new))
  end

  it("refuses a damaged backup, another store's, and the store itself", function()
    local site <close> = site_with(BACKUPS["news copy"])
    shell(site, '"$0" news create other.db unrelated')
    damage(site.folder.path .. "/backup.db", "text.\r\n", "text.  ")
    for backup, reason in pairs {
      ["backup.db"] = "the backup is damaged: list:%d is not of the size",
      ["other.db"] = "a backup of another store",
      ["news.db"] = "the store itself",
      ["none.db"] = "no such file",
    } do
      local result = site:run { "restore", "--from", backup }
      assert.equal(1, result.status)
      assert.matches(reason, result.stderr)
    end
    assert_holds(site, 20)
  end)

  it("replaces a damaged file, with its numbers if they can be read", function()
    local site <close> = site_with(BACKUPS["news copy"])
    site.store:close()
    local content = files.read(site.path)
    files.write(
      site.path,
      content:sub(1, 4 * 8192) .. ("\xFF"):rep(8192) .. content:sub(5 * 8192 + 1)
    )
    assert.equal(1, site:run({ "verify" }).status)
    assert.matches(
      "kept as .*news.db%-damaged\n$",
      site:run({ "restore", "--from", "backup.db" }).stderr
    )
    assert_holds(site, 5, 20)

    damage(site.path, "SQLite", "rotten")
    assert.matches("will be used again", site:run({ "restore", "--from", "backup.db" }).stderr)
    assert_holds(site, 5)
  end)
end)

describe("a store on a full disk", function()
  -- No file can grow, so the results go through a pipe.
  local READER = [[
    local store = assert(require("tidewheel.news").open "news.db")
    io.write(store:group("list").count, " ", select(3, store:reject "<a@b>"), "\n"):flush()
    io.read()
    io.write(store:group("list").count, "\n")]]

  it("is read, with its log, and shows what is written once there is room", function()
    local site <close> = site_with(function() end)
    kill(site)
    site:write("reader.lua", READER)
    shell(site, "rm news.db-shm; mkfifo go")
    local script = [[(ulimit -f 0; exec "$0" run reader.lua 2>&1 <>go) | cat]]
    local reader <close> =
      process.start { "sh", "-c", script, process.TIDEWHEEL, cwd = site.folder.path }
    wait.till("the first read", function() return reader:stdout():find "\n.*\n" end)
    assert.matches("disk seems to be full.*\n20 read_only\n$", reader:stdout())
    local writer <close> = assert(news.open(site.path))
    post(writer, 21, 22)
    shell(site, "echo >go")
    reader:wait()
    assert.matches("\n20 read_only\n22\n$", reader:stdout())
  end)
end)
