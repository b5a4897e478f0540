local files = require "spec.support.files"
local process = require "spec.support.process"
local support = require "spec.support.news"

local message = support.message

describe("tidewheel news", function()
  it("imports from standard input, and exports", function()
    local site <close> = support.site({}, "list")
    local result = site:run { "import", "list", "-", stdin = message("a", "From here.\n") }
    local summary = "list: 1 added, 0 already there, 0 skipped, 0 failed\n"
    assert.same({ status = 0, stdout = summary, stderr = "" }, result)
    local exported = site:run({ "export", "list" }).stdout:match "^From [^\n]*\n(.*)"
    assert.equal(message("a", ">From here.\n\n"), exported)
  end)

  it("fails if a message could not be taken, and prints its name as text", function()
    local site <close> = support.site { ["in/bad\27[2J"] = "Prose.\n", ["in/good"] = message "a" }
    local result = site:run { "import", "list", "in" }
    assert.equal(1, result.status)
    assert.matches("in/bad\\x1B[2J, message 1 at byte 0: it does not start", result.stderr, 1, true)
    assert.matches("1 added.*1 failed", result.stdout)
  end)

  it("says where in a long file a bad message starts", function()
    local before = support.mbox { message("a", ("A line.\n"):rep(30000)) }
    local site <close> = support.site { file = before .. support.mbox { message("b", "\0\n") } }
    local result = site:run { "import", "list", "file" }
    assert.matches(("file, message 2 at byte %d: it holds a NUL"):format(#before), result.stderr)
  end)

  it("names the folder that a new store lacks", function()
    local result = process.tidewheel { "news", "create", "no-such-folder/news.db", "list" }
    assert.matches("there is no folder no-such-folder/\n", result.stderr, 1, true)
  end)

  it("shows that a misspelt group is new, and drops it when told twice", function()
    local messages = {}
    for i = 1, 501 do
      messages[i] = message("m" .. i)
    end
    local site <close> = support.site({ file = support.mbox(messages) }, "list")
    assert.matches(
      "^lsit %(a new group%): 501 added",
      site:run({ "import", "lsit", "file" }).stdout
    )
    assert.matches("lsit is not empty: %-%-force", site:run({ "drop", "lsit" }).stderr)
    assert.equal(501, site.store:group("lsit").count)
    assert.equal(0, site:run({ "drop", "lsit", "--force" }).status)
    assert.matches("there is no group lsit", site:run({ "drop", "lsit" }).stderr)
    assert.is_nil(site.store:find "<m501@example.org>")
    assert.matches("^list: 501 added", site:run({ "import", "list", "file" }).stdout)
    assert.equal("copied 501 articles in 1 groups\n", site:run({ "copy", "copy.db" }).stdout)
  end)

  it("shows progress on a terminal", function()
    local site <close> = support.site { file = message "a" }
    local shown = process.output {
      cwd = site.folder.path,
      env = { TIDEWHEEL = process.TIDEWHEEL },
      "script",
      "-qec",
      '"$TIDEWHEEL" news import news.db list file >summary',
      "typescript",
    }
    assert.matches("^\r\27%[Klist: 1 added.*\r\27%[K$", shown)
  end)

  it("asks a mail server to try again if the store is at fault", function()
    local folder <close> = files.folder { ["news.db"] = ("Not a database.\n"):rep(99) }
    local result = process.tidewheel { "news", "import", "news.db", "list", "-", cwd = folder.path }
    assert.equal(75, result.status)
    assert.matches("cannot open the store news.db: file is not a database", result.stderr)
  end)

  it("makes no store after a slip of the hand", function()
    local folder <close> = files.folder()
    for cause, words in pairs {
      ["missing: no such file"] = { "import", "news.db", "list", "missing" },
      ["not a group name"] = { "import", "news.db", "my list", "-" },
      ["one line of UTF%-8"] = { "create", "news.db", "list", "two\nlines" },
      ["there is no such file"] = { "groups", "news.db" },
    } do
      local result = process.tidewheel { cwd = folder.path, "news", table.unpack(words) }
      assert.equal(1, result.status)
      assert.matches(cause, result.stderr)
    end
    assert.same({}, files.list(folder.path))
  end)

  it("makes no group or store for a delivery, but does for a piped archive", function()
    local site <close> = support.site({ file = message "a" }, "list")
    local function import(text, ...)
      return process.tidewheel { cwd = site.folder.path, stdin = text, "news", "import", ... }
    end
    for _, words in ipairs {
      { "news.db", "lsit", "-" },
      { "nwes.db", "list", "-", "--format", "message" },
      { "news.db", "lsit", "file", "--format", "message" },
    } do
      local result = import(support.mbox { message "a" }, table.unpack(words))
      assert.equal(75, result.status)
      assert.matches("a single message makes none", result.stderr)
    end
    assert.is_nil(site.store:group "lsit")
    assert.is_nil(io.open(site.folder.path .. "/nwes.db"))
    local archive = support.mbox { message("a", ("x"):rep(5 << 20) .. "\n"), message "b" }
    assert.matches("^list: 2 added", import(archive, "other.db", "list", "-").stdout)
  end)

  it("removes a range, and nothing if one is malformed", function()
    local messages = { message "a", message "b", message "c", message "d" }
    local site <close> = support.site { file = support.mbox(messages) }
    site:import { "file" }
    for _, range in ipairs { "list:3-2", "list:2-", "list:-2" } do
      assert.matches(
        range .. " is not a range",
        site:run({ "remove", "list:1", range }).stderr,
        1,
        true
      )
    end
    assert.equal(0, site:run({ "remove", "list:2-3" }).status)
    assert.same({ message "a", message "d" }, site:texts())
    assert.matches("there is no article list:2%-3", site:run({ "remove", "list:2-3" }).stderr)
    assert.equal(0, site:run({ "remove", "list:2-9999999999" }).status)
    assert.same({ message "a" }, site:texts())
  end)

  it("creates, describes and lists groups", function()
    local site <close> = support.site()
    assert.equal(0, site:run({ "create", "local.talk", "Café talk" }).status)
    site:run { "import", "list", "-", "--create", stdin = message "a" }
    site:run { "describe", "local.talk", "--posting", "moderated" }
    site:run { "describe", "list", "It's a list" }
    assert.equal(
      "GROUP         COUNT      LOW     HIGH  POSTING    DESCRIPTION\n"
        .. "list              1        1        1  open       It's a list\n"
        .. "local.talk        0        1        0  moderated  Café talk\n",
      site:run({ "groups" }).stdout
    )
    assert.matches("list exists", site:run({ "create", "list" }).stderr)
    assert.matches("there is no group x", site:run({ "describe", "x", "y" }).stderr)
    assert.matches("there is no group x", site:run({ "export", "x" }).stderr)
  end)

  it("removes articles by id or number, and their text leaves the file", function()
    local messages = { message("a", "Unwanted.\n"), message "b", message "c", message "d" }
    local site <close> = support.site { file = support.mbox(messages) }
    site:import { "file" }
    local result = site:run { "remove", "<a@example.org>", "list:9", "b@example.org", "list:3" }
    assert.same({ 1, "tidewheel: there is no article list:9\n" }, { result.status, result.stderr })
    assert.same({ message "d" }, site:texts())
    site.store:close()
    assert.is_nil(files.read(site.path):find "Unwanted")
  end)
end)
