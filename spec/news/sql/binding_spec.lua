local lfs = require "lfs"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local sqlite = require "tidewheel.core.sqlite"

describe("the SQLite binding", function()
  local db
  before_each(function() db = sqlite.open("", true) end)
  after_each(function() db:close() end)

  it("carries integers, nil and any bytes both ways", function()
    local values = { math.mininteger, "\0\xFF'", "" }
    assert.same(values, { db:row("SELECT ?1, ?2, ?3, ?4", values[1], values[2], values[3], nil) })
    assert.same({ { a = 1 }, { a = 2 } }, db:rows "SELECT 1 AS a UNION SELECT 2")
  end)

  it("fills a page to its size and says where the next starts", function()
    local rows = "VALUES (0, 'a'), (-5, NULL), (30, 'c')"
    assert.same({ "0=a$;-5=$;", 30 }, { db:page("$1=$2$9$;", 6, rows) })
    assert.same({ "ac" }, { db:page("$2", 99, rows) })
  end)

  it("raises a failure that comes after the first row, and stays usable", function()
    local overflow = "SELECT abs(column1) FROM (VALUES (1), (?1))"
    local ok, failure = pcall(db.rows, db, overflow, math.mininteger)
    assert.same({ false, "sql", "integer overflow" }, { ok, failure.code, tostring(failure) })
    assert.equal(2, #db:rows(overflow, 2))
  end)

  it("keeps a connection on a shelf, but not in a transaction or past the shelf's end", function()
    local shelf <close>, number = sqlite.shelf()
    db:script "CREATE TABLE kept (x); INSERT INTO kept VALUES (7)"
    db:row "SELECT x FROM kept"
    db:shelve(number)
    assert.error_matches(function() db:row "SELECT 1" end, "is closed")
    db = sqlite.take(number)
    assert.is_nil((sqlite.take(number)))
    assert.equal(7, db:row "SELECT x FROM kept")
    db:row "BEGIN"
    db:shelve(number)
    assert.is_nil((sqlite.take(number)))
    shelf:close()
    sqlite.open("", true):shelve(number)
    assert.is_nil((sqlite.take(number)))
  end)

  it("raises on misuse", function()
    assert.error_matches(function() db:row "SELECT ?1" end, "takes 1 values, not 0")
    assert.error_matches(function() db:row("SELECT ?1", {}) end, "integer, string or nil")
    assert.error_matches(function() db:row "" end, "no statement")
    assert.error_matches(function() db:row "SELECT 1; SELECT 2" end, "text follows")
    db:close()
    assert.error_matches(function() db:row "SELECT 1" end, "is closed")
  end)
end)

describe("connections to one file", function()
  local it = loop.wrap(it)

  local function descriptors_of(path)
    local count = 0
    for name in lfs.dir "/proc/self/fd" do
      if lfs.symlinkattributes("/proc/self/fd/" .. name, "target") == path then
        count = count + 1
      end
    end
    return count
  end

  it("keep their locks when another closes, and leave no descriptor", function(t)
    local path = t:folder().path .. "/locked.db"
    local intruder = t:file [[
      local db = require("tidewheel.core.sqlite").open(arg[1])
      local ok, failure = pcall(db.script, db, "BEGIN IMMEDIATE")
      io.write(ok and "free" or failure.code)
    ]]
    local first, second = sqlite.open(path, true), sqlite.open(path)
    second:script "CREATE TABLE t (x); BEGIN IMMEDIATE"
    first:close()
    assert.equal("busy", process.output { process.TIDEWHEEL, "run", intruder, path })
    assert.is_true(descriptors_of(path) > 0)
    second:close()
    assert.equal("free", process.output { process.TIDEWHEEL, "run", intruder, path })
    assert.equal(0, descriptors_of(path))
  end)
end)
