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

---A real inbox that was given a, spam, b, and then told to forget the spam.
local function make_inbox(site, version)
  local path = site.folder.path .. "/it's an inbox"
  run(
    site,
    { "public-inbox-init", version, "-L", "basic", "list", path, "list.example.org", ADDRESS }
  )
  run(site, { "git", "config", "-f", "config", "publicinboxmda.spamcheck", "none" })
  for _, name in ipairs { "a", "spam", "b" } do
    run(site, { "public-inbox-mda", "--no-precheck", stdin = message(name) })
  end
  run(site, { "public-inbox-learn", "rm", stdin = message "spam" })
  return "it's an inbox"
end

local function subjects(site, name) return (site.store:header(name or "list", 1, 9, "Subject")) end

describe("a public-inbox", function()
  it("in version 1 gives its messages in order, less the deleted ones", function()
    local site <close> = support.site()
    local totals = site:import { make_inbox(site, "-V1") }
    assert.same({ added = 2, present = 0, skipped = 0, failed = 0 }, totals)
    assert.equal("1 a\r\n2 b\r\n", subjects(site))
    assert.equal("From here.\r\n..\r\n", select(3, site.store:article("list", 2, "body")))
  end)

  it("in version 2 does so across epochs, and from a clone of one", function()
    local site <close> = support.site()
    local inbox = make_inbox(site, "-V2")
    run(site, { "git", "clone", "-q", inbox .. "/git/0.git", "clone" })
    site:import({ "clone" }, nil, "cloned")
    assert.equal("1 a\r\n2 b\r\n", subjects(site, "cloned"))

    run(site, { "git", "init", "-q", "--bare", "-b", "master", inbox .. "/git/1.git" })
    run(site, { "public-inbox-mda", "--no-precheck", stdin = message "c" })
    run(site, { "public-inbox-learn", "rm", stdin = message "a" })
    assert.equal(
      "2\n",
      run(site, { "git", "-C", inbox .. "/git/1.git", "rev-list", "--count", "master" })
    )
    site:import { inbox }
    assert.equal("1 b\r\n2 c\r\n", subjects(site))
  end)

  it("that git cannot read is reported", function()
    local site <close> = support.site { ["inbox/HEAD"] = "broken", ["inbox/objects/x"] = "" }
    local result = site:run { "import", "list", "inbox" }
    assert.equal(1, result.status)
    assert.matches("inbox: git failed", result.stderr)
  end)
end)
