local files = require "spec.support.files"
local news = require "tidewheel.news"
local postgres = require "spec.support.postgres"
local process = require "spec.support.process"
local schema = require "tidewheel.news.sql.schema"
local sqlite = require "tidewheel.core.sqlite"
local support = require "spec.support.news"
local tw = require "tidewheel"

local FIXTURES = "spec/news/format1/"

local function run(...) return process.output { process.TIDEWHEEL, "news", ... } end

local function unpack_fixture(name) return process.output { "gzip", "-dc", FIXTURES .. name } end

local function contents(store, group)
  local all = { support.pages(store, "overview", group, 1, 6), store:threads(group, 99, 99) }
  for number = 1, 6 do
    all[#all + 1] = { store:article(group, number, "article") }
  end
  return all
end

---The upgraded store must be what this release makes of the same mail.
local function check_upgrade(name)
  local fresh <close> = support.site()
  run("import", fresh.path, "tides", "conf/demo/tides.mbox")
  run("import", fresh.path, "faults", FIXTURES .. "faults.mbox")
  run("import", fresh.path, "again", FIXTURES .. "faults.mbox")
  run("remove", fresh.path, "<spam>")

  local store <close> = assert(news.open(name, { server_name = "news.example.org" }))
  assert(store:finish_upgrade())
  assert.matches("is sound: 14 articles in 3 groups", run("verify", name))
  assert.same(contents(fresh.store, "faults"), contents(store, "faults"))
  assert.same(contents(fresh.store, "again"), contents(store, "again"))
  assert.equal(fresh.store:overview("tides", 1, 6), (store:overview("tides", 1, 6)))
  assert.same({ 1, 3 }, store:thread("faults", 1, 1, 9, 1))
  assert.same({ 5, 6 }, store:thread("again", 5, 1, 9, 1))
  assert.same(store:find "<noat@tidewheel.invalid>", store:find "<noat>")
  assert.equal(5, store:find("<noat>")[1].number)
  assert.equal(3, store:feed("peer").sent)
  assert.matches("Subject: A post\n.*\n\nPosted.\n$", store:text("tides", 7))
  assert.not_matches("hush", run("export", name, "faults") .. run("export", name, "tides"))

  local again = run("import", name, "faults", FIXTURES .. "faults.mbox")
  assert.matches("0 added, 7 already there, 1 skipped", again)
  assert.matches("\n-low\r\n+high\r\n.\n", store:text("again", 7), 1, true)
  assert.equal(run("export", fresh.path, "faults"), run("export", name, "faults"))
  run("create", name, "dropped")
  assert.equal(7, store:add(support.article "new", { "dropped" })[1].number)
end

---Before any row is rewritten, the store must read and take mail as it will afterwards.
local function check_meanwhile(name)
  local store <close> = assert(news.open(name))
  local function heads()
    local all = {}
    for _, group in ipairs { "tides", "faults", "again" } do
      for number = 1, 7 do
        local large = store:spool(group, number)
        all[#all + 1] = select(2, store:article(group, number, "head"))
        all[#all + 1] = select(2, store:article(group, number, "article"))
        all[#all + 1] = store:text(group, number)
        all[#all + 1] = large and large.head
      end
      for _, field in ipairs { "Bcc", "Delivered-To", "Approved", "X-Original-Date" } do
        all[#all + 1] = store:header(group, 1, 7, field)
      end
    end
    return table.concat(all)
  end
  local before = heads()
  assert.matches("Neap tides", before)
  assert.not_matches("hush", before)
  assert.equal(5, store:find("<noat>")[1].number)
  assert.same({}, store:find "<spam>")
  assert.equal("removed", select(3, store:deliver("Message-ID: <spam>\n\nAgain.\n", "faults")))
  for _, number in ipairs { 1, 5 } do
    assert.equal("duplicate", select(3, store:deliver(store:text("faults", number), "faults")))
  end
  assert.is_true(store:is_upgrading())

  local other <close> = assert(news.open(name))
  assert.equal(0, other:index_more())
  assert.is_false(store:is_upgrading())
  assert.equal(before, heads())
end

local function fail_last_step()
  local step = schema.STEPS[2]
  schema.STEPS[2] = step .. "; NOT SQL"
  return setmetatable({}, { __close = function() schema.STEPS[2] = step end })
end

describe("a store of format 1", function()
  local function in_sqlite()
    local folder = files.folder { ["old.db"] = unpack_fixture "news.db.gz" }
    return folder, folder.path .. "/old.db"
  end

  it("is upgraded whole in SQLite, and its files keep no private field", function()
    local _folder <close>, path = in_sqlite()
    assert.matches("hush", files.read(path))
    local old_reader <close> = sqlite.open(path)
    assert.equal(14, old_reader:row "SELECT count(*) FROM articles")
    check_upgrade(path)
    local on_disk = process.output { "cat", path, path .. "-wal" }
    assert.not_matches("hush", on_disk)
    assert.equal(2, old_reader:row "PRAGMA user_version") -- which stops an old server's writes
  end)

  it("is served in SQLite before its headers are rewritten", function()
    local _folder <close>, path = in_sqlite()
    tw.run(check_meanwhile, path)
    assert.matches("is sound: 14 articles", run("verify", path))
  end)

  it("is served in PostgreSQL before its headers are rewritten", function()
    local cluster <close> = postgres.start()
    cluster:sql(unpack_fixture "postgres.sql.gz")
    tw.run(check_meanwhile, cluster:url())
    assert.matches("is sound: 14 articles", run("verify", cluster:url()))
  end)

  it("has its upgrade finished by a command, and by a restore from it", function()
    local folder <close>, path = in_sqlite()
    assert(news.open(path)):close()
    assert.matches("hush", files.read(path))
    run("restore", folder.path .. "/new.db", "--from", path)
    assert.not_matches("hush", files.read(folder.path .. "/new.db"))
    assert.not_matches("hush", run("export", path, "faults"))
    assert.not_matches("hush", files.read(path))
  end)

  it("is left as it was by an upgrade that fails, by verify, and as a backup", function()
    local folder <close>, path = in_sqlite()
    local before = files.read(path)
    do
      local _broken <close> = fail_last_step()
      assert.is_nil((news.open(path)))
    end
    assert.matches("is sound: 14 articles", run("verify", path))
    assert.matches("restored 14 articles", run("restore", folder.path .. "/new.db", "--from", path))
    assert.is_true(before == files.read(path))
    check_upgrade(folder.path .. "/new.db")
  end)

  it("is upgraded whole in PostgreSQL or not at all, and then refuses old writers", function()
    local cluster <close> = postgres.start()
    local url = cluster:url()
    cluster:sql(unpack_fixture "postgres.sql.gz")
    local heads = "SELECT head FROM tidewheel_news.articles ORDER BY id"
    local before = cluster:sql(heads)
    do
      local _broken <close> = fail_last_step()
      assert.is_nil((news.open(url)))
    end
    assert.equal(before, cluster:sql(heads))
    check_upgrade(url)
    local old_insert = "INSERT INTO tidewheel_news.articles VALUES (99, '', '', '', '', '', '')"
    assert.error_matches(function() cluster:sql(old_insert) end, "line_ends")

    local backup <close> = support.site()
    run("copy", url, backup.path)
    local store <close> = assert(news.open(url))
    assert.equal(8, store:add(support.article "late", { "tides" })[1].number)
    run("remove", url, "tides:1")
    assert.matches("restored 14 articles in 4 groups", run("restore", url, "--from", backup.path))
    assert.equal(9, store:add(support.article "late", { "tides" })[1].number)
    assert.matches("is sound: 15 articles", run("verify", url))
    cluster:sql "DELETE FROM tidewheel_news.articles WHERE id = 2"
    assert.matches("tides counts 7 articles", process.tidewheel({ "news", "verify", url }).stderr)

    cluster:sql "UPDATE tidewheel_news.format SET version = 99"
    assert.equal("version", select(3, store:add(support.article "later", { "tides" })))
  end)
end)
