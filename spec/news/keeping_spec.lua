local bytes = require "spec.support.bytes"
local files = require "spec.support.files"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local support = require "spec.support.news"
local web = require "spec.support.http"

local id, mbox, message = support.id, support.mbox, support.message

local function as_crlf(text) return (text:gsub("\n", "\r\n")) end

describe("a body", function()
  it("comes back byte for byte, whether its file has LF or CRLF lines", function()
    local random, contents, texts = bytes.random(29), {}, {}
    local pieces = { "\n", "\n", "\r\n", "\r\n", "\r", ".", "x", "\xE9" }
    for number = 1, 300 do
      local body = (".")
        :rep(random(0, 10))
        :gsub(".", function() return pieces[random(1, #pieces)] end)
      texts[number] = message(number, body)
      contents["lf/" .. number], contents["crlf/" .. number] = texts[number], as_crlf(texts[number])
    end
    local site <close> = support.site(contents)
    for _, group in ipairs { "lf", "crlf" } do
      assert.equal(300, site:import({ group }, nil, group).added)
      for number, text in ipairs(texts) do
        assert.equal(text, site.store:text(group, site.store:find(id(number))[1].number))
      end
    end
    assert.equal(0, site:run({ "verify" }).status)
  end)

  it("that patches a file of CRLF lines applies after export", function()
    local site <close> = support.site { ["repo/table.txt"] = "low\r\nslack\r\n" }
    local script = [[
      export HOME=$PWD GIT_CONFIG_NOSYSTEM=1
      git config --global user.name Ann; git config --global user.email ann@example.org
      cd repo; git init -q; git add .; git commit -qm First
      printf 'high\r\nslack\r\n' >table.txt; git commit -qam Second
      git format-patch -1 --stdout | "$0" news import ../news.db list - --create
      git reset -q --hard HEAD~
      "$0" news export ../news.db list | git am -q --keep-cr --patch-format=mboxrd]]
    process.output { "sh", "-ec", script, process.TIDEWHEEL, cwd = site.folder.path }
    assert.equal("high\r\nslack\r\n", files.read(site.folder.path .. "/repo/table.txt"))
    assert.matches(
      "\r\n+high\r\n slack\r\n",
      select(3, site.store:article("list", 1, "body")),
      1,
      true
    )
  end)

  loop.wrap(it)("is downloaded as it was written, and so are its parts", function(t)
    local parts, body = { "unix\nlines\n", "dos\r\nlines\r\n", "both\r\nkinds\nno end" }, ""
    for _, part in ipairs(parts) do
      body = body .. "--b\nContent-Disposition: attachment\n\n" .. part .. "\n"
    end
    local text = message("a", body .. "--b--\n", "Content-Type: multipart/mixed; boundary=b\n")
    local site = t:own(support.site { lf = mbox { text }, crlf = as_crlf(mbox { text }) })
    local client = web.serve(t, http.archive(site.store))
    for _, group in ipairs { "lf", "crlf" } do
      site:import({ group }, nil, group)
      assert.equal(text, web.get(client, ("/%s/1/raw"):format(group)).body)
      for index, part in ipairs(parts) do
        assert.equal(part, web.get(client, ("/%s/1/part/%d"):format(group, index)).body)
      end
    end
  end)
end)

describe("a known Message-ID", function()
  local FIRST, SECOND = message("a", "Cover, v1.\n"), message("a", "Cover, v2.\n")

  local function deliver(site, text)
    return site:run { "import", "list", "-", "--format", "message", "--create", stdin = text }
  end

  it("keeps another text under a second id, once, in the same thread", function()
    local site <close> =
      support.site { file = mbox { FIRST, SECOND, message("a", "v3\n"), SECOND } }
    assert.same({ added = 3, present = 1, skipped = 0, failed = 0 }, (site:import { "file" }))
    local second = site.store:article("list", 2, "stat")
    local ids = ("Message-ID: %s\nX-Alt-Message-ID: %s\n\nCover, v2.\n"):format(second, id "a")
    assert.matches(ids, site:texts()[2], 1, true)
    assert.same({ { group = "list", number = 1 } }, site.store:find(id "a"))
    assert.same({ { group = "list", number = 2 } }, site.store:find(second))
    assert.same({ 1, 2, 3 }, site.store:thread("list", 1, 1, 9, 1))

    site:write("export", site:run({ "export", "list" }).stdout)
    assert.equal(7, site:import({ "file", "export" }).present)
    assert.equal(3, site:import({ "export", "file" }, nil, "other").added)
    assert.same(site:texts(), site:texts "other")
    assert.equal(0, site:run({ "verify" }).status)
  end)

  it("adds nothing for what differs only by the way that it came", function()
    local site <close> = support.site()
    deliver(site, message("a", nil, 'To: "Ann" <ann@example.org>, b@example.org\n'))
    local extra = "Received: by b\nList-Id: <l>\nTo: Ann <ann@EXAMPLE.org>,\n\tb@example.org\n"
    assert.matches(
      "0 added, 1 already",
      deliver(site, as_crlf(message("a", "Text.\n\n", extra))).stdout
    )
    local other = deliver(site, message("a", nil, "To: c@example.org\n"))
    assert.equal(0, other.status)
    assert.matches("so it is kept as <%x+%.%x+@tidewheel.invalid>", other.stderr)
  end)

  it("names its other texts when it is removed, and then takes no new one", function()
    local site <close> = support.site { file = mbox { FIRST, SECOND } }
    site:import { "file" }
    local second = site.store:article("list", 2, "stat")
    assert.matches("stays as " .. second, site:run({ "remove", id "a" }).stderr, 1, true)
    assert.same({ added = 0, present = 1, skipped = 1, failed = 0 }, (site:import { "file" }))
    for _, text in ipairs { FIRST, message("a", "v3\n"), "", "\n" } do
      local result = deliver(site, text)
      assert.equal(1, result.status)
      assert.matches("nothing was stored", result.stderr)
    end
    assert.equal(1, site.store:group("list").count)
  end)
end)

describe("a removed article", function()
  it("is in none of the files of a store that is in use", function()
    local random, site <close> = bytes.random(31), support.site(nil, "list", "other")
    local names = {}
    for batch = 1, 10 do
      local messages = {}
      for n = batch * 100, batch * 100 + 59 do
        local mark = ("hush%dhush"):format(n)
        messages[#messages + 1] = ("Subject: %s\nMessage-ID: %s\n\n%s"):format(
          mark,
          id(n),
          (mark .. "\n"):rep(random(1, n % 20 == 0 and 3000 or 60))
        )
        names[#names + 1] = n % 3 > 0 and id(n) or nil
      end
      site:write("file", mbox(messages))
      site:import { "file" }
      if batch % 2 == 0 then site:import({ "file" }, nil, "other") end
    end
    for index = #names, 2, -1 do
      local other = random(1, index)
      names[index], names[other] = names[other], names[index]
    end
    local function marks_on_disk()
      local found = {}
      for n in process.output({ "sh", "-c", 'cat "$0"*', site.path }):gmatch "hush(%d+)hush" do
        found[tonumber(n) % 3 > 0 and "removed" or "kept"] = true
      end
      return found
    end
    assert.same({ removed = true, kept = true }, marks_on_disk())
    assert.equal(0, site:run({ "remove", table.unpack(names) }).status)
    assert.same({ kept = true }, marks_on_disk())
    local db <close> = require("tidewheel.core.sqlite").open(site.path)
    assert.equal(0, db:row "PRAGMA freelist_count") -- since every page has been written anew
    site:run { "drop", "list", "--force" }
    site:run { "drop", "other", "--force" }
    assert.same({}, marks_on_disk())
  end)
end)
