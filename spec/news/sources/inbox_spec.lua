local process = require "spec.support.process"
local support = require "spec.support.news"

local ADDRESS = "list@example.org"

local function message(name)
  local extra = "To: " .. ADDRESS .. "\nDate: Mon, 1 Jan 2001 00:00:00 +0000\n"
  return support.message(name, "From here.\n.\n", extra)
end

local function run(site, argv)
  argv.cwd = site.folder.path
  argv.env = { HOME = argv.cwd, PI_CONFIG = argv.cwd .. "/config", ORIGINAL_RECIPIENT = ADDRESS }
  return process.output(argv)
end

local INBOX, originals = "it's an inbox", {}

---A real inbox that was given a, spam, b, and then told to forget the spam.
local function make_original(version)
  local site = support.site()
  local path = site.folder.path .. "/" .. INBOX
  run(
    site,
    { "public-inbox-init", version, "-L", "basic", "list", path, "list.example.org", ADDRESS }
  )
  run(site, { "git", "config", "-f", "config", "publicinboxmda.spamcheck", "none" })
  for _, name in ipairs { "a", "spam", "b" } do
    run(site, { "public-inbox-mda", "--no-precheck", stdin = message(name) })
  end
  run(site, { "public-inbox-learn", "rm", stdin = message "spam" })
  return site
end

---A copy of that, since public-inbox's commands are slow to start.
local function make_inbox(site, version)
  originals[version] = originals[version] or make_original(version)
  local from, path = originals[version].folder.path .. "/", site.folder.path .. "/" .. INBOX
  run(site, { "cp", "-a", from .. INBOX, from .. "config", "." })
  run(site, { "git", "config", "-f", "config", "publicinbox.list.inboxdir", path })
  return INBOX
end

local function subjects(site, name) return (site.store:header(name or "list", 1, 9, "Subject")) end

describe("a public-inbox", function()
  teardown(function()
    for _, site in pairs(originals) do
      site:close()
    end
  end)

  it("in version 1 gives its messages in order, less the deleted ones", function()
    local site <close> = support.site()
    local totals = site:import { make_inbox(site, "-V1") }
    assert.same({ added = 2, present = 0, skipped = 0, failed = 0 }, totals)
    assert.equal("1 a\r\n3 b\r\n", subjects(site))
    assert.equal("From here.\r\n..\r\n", select(3, site.store:article("list", 3, "body")))
  end)

  it("in version 2 does so across epochs, and from a clone of one", function()
    local site <close> = support.site()
    local inbox = make_inbox(site, "-V2")
    run(site, { "git", "clone", "-q", inbox .. "/git/0.git", "clone" })
    site:import({ "clone" }, nil, "cloned")
    assert.equal("1 a\r\n3 b\r\n", subjects(site, "cloned"))

    run(site, { "git", "init", "-q", "--bare", "-b", "master", inbox .. "/git/1.git" })
    run(site, { "public-inbox-mda", "--no-precheck", stdin = message "c" })
    run(site, { "public-inbox-learn", "rm", stdin = message "a" })
    assert.equal(
      "2\n",
      run(site, { "git", "-C", inbox .. "/git/1.git", "rev-list", "--count", "master" })
    )
    site:import { inbox }
    assert.equal("3 b\r\n4 c\r\n", subjects(site))
  end)

  for _, version in ipairs { "-V1", "-V2" } do
    it(version .. " is followed: its numbers, additions and deletions", function()
      local site <close> = support.site()
      local inbox = make_inbox(site, version)
      site:import { inbox }
      site:import({ inbox }, nil, "other")
      assert.same({ added = 0, present = 0, skipped = 0, failed = 0 }, (site:import { inbox }))

      local numbers = inbox .. (version == "-V1" and "/public-inbox" or "") .. "/msgmap.sqlite3"
      local db <close> = require("tidewheel.core.sqlite").open(site.folder.path .. "/" .. numbers)
      db:script "UPDATE sqlite_sequence SET seq = 6" -- as only the index can tell
      run(site, { "public-inbox-mda", "--no-precheck", stdin = message "c" })
      run(site, { "public-inbox-mda", "--no-precheck", stdin = message "d" })
      run(site, { "public-inbox-learn", "rm", stdin = message "d" })
      run(site, { "public-inbox-learn", "rm", stdin = message "a" })
      local summary = "list: 1 added, 0 already there, 0 skipped, 0 failed, 1 removed\n"
      assert.same(
        { status = 0, stdout = summary, stderr = "" },
        site:run { "import", "list", inbox }
      )
      assert.equal("3 b\r\n7 c\r\n", subjects(site))
      assert.same({ 3, 8 }, { site.store:group("list").low, site.store:group("list").high })
      assert.equal("1 a\r\n3 b\r\n", subjects(site, "other"))
      assert.equal(0, site:run({ "verify" }).status)

      site:run { "drop", "list", "--force" }
      local again = site:run { "import", "list", inbox }
      assert.matches("2 added", again.stdout)
      assert.matches("it is number 3 in the inbox but 9 here", again.stderr)
    end)
  end

  it("loses what is purged, but not what a shorter history lacks", function()
    local site <close> = support.site()
    local inbox = make_inbox(site, "-V2")
    assert.equal(2, site:import({ inbox }, { max_size = 9 }).failed)
    assert.equal(2, site:import({ inbox }, nil, "other").added)
    assert.equal(2, site:import({ inbox }).added)
    run(site, { "public-inbox-purge", "--all", stdin = message "b" })
    assert.equal(1, site:import({ inbox }).removed)
    assert.same({ { group = "other", number = 3 } }, site.store:find(support.id "b"))

    run(site, { "git", "-C", inbox .. "/git/0.git", "update-ref", "refs/heads/master", "master~3" })
    assert.matches("another history", site:run({ "import", "other", inbox }).stderr)
    assert.equal("1 a\r\n3 b\r\n", subjects(site, "other"))
  end)

  it("that git cannot read is reported", function()
    local site <close> = support.site { ["inbox/HEAD"] = "broken", ["inbox/objects/x"] = "" }
    local result = site:run { "import", "list", "inbox" }
    assert.equal(1, result.status)
    assert.matches("inbox: git failed", result.stderr)
  end)
end)
