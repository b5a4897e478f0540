local bytes = require "spec.support.bytes"
local dot = require "tidewheel.core.dot"
local export = require "tidewheel.news.export"
local support = require "spec.support.news"

local id, mbox, message = support.id, support.mbox, support.message

local function imported(text)
  local site <close> = support.site { file = text }
  site:import { "file" }
  return site:texts()[1], site.store:header("list", 1, 1, "References")
end

local function assert_true_size(store, group)
  local _, head, body = store:article(group, 1, "article")
  local size = #dot.unstuff(head .. "\r\n" .. body)
  assert.equal(("1 %d\r\n"):format(size), store:header(group, 1, 1, ":bytes"))
end

describe("importing", function()
  it("generates Path, Newsgroups and Xref in place of a message's own", function()
    local site <close> =
      support.site { file = message("a", nil, "Newsgroups: x\nPATH: y\nXref: z\n") }
    site:import { "file" }
    assert.equal(
      "Path: news.example.org!not-for-mail\r\nNewsgroups: list\r\nXref: news.example.org list:1\r\n"
        .. "From: author@example.org\r\nSubject: a\r\nMessage-ID: <a@example.org>\r\n",
      (select(2, site.store:article("list", 1, "head")))
    )
    assert_true_size(site.store, "list")
    assert.equal("Newsgroups: x\nPATH: y\nXref: z\n" .. message "a", site:texts()[1])
  end)

  it("drops the fields that describe a mailbox's copy", function()
    local extra = "Status: RO\nX-Status: A\nLines: 1\nBytes: 2\nContent-Length: 3\n"
    assert.equal(message "a", (imported(message("a", nil, extra))))
  end)

  it("threads by In-Reply-To too, without repeats or the message's own id", function()
    local extra = "References: <1@x> <2@\n x>,<a@example.org>\nIn-Reply-To: <1@x> (so) <3@x>\n"
    assert.equal("1 <1@x> <2@x> <3@x>\r\n", select(2, imported(message("a", nil, extra))))
  end)

  it("leaves one Message-ID, on one line", function()
    for fields, expected in pairs {
      ["message-id: <a@b>\n"] = "message-id: <a@b>\n",
      ["Message-ID:\n <a@b>\n"] = "Message-ID: <a@b>\n",
      ["Message-ID: a@b\n"] = "Message-ID: <a@b>\nX-Alt-Message-ID: a@b\n",
      ["Message-ID: <a@b> (added)\n"] = "Message-ID: <a@b>\nX-Alt-Message-ID: <a@b> (added)\n",
      ["Message-ID: <a@b>\nMessage-ID: <c@d>\n"] = "Message-ID: <a@b>\nX-Alt-Message-ID: <c@d>\n",
    } do
      assert.equal("Subject: x\n" .. expected .. "\n", (imported("Subject: x\n" .. fields)))
    end
  end)

  it("adds nothing the second time, even without usable ids or with other line ends", function()
    local file =
      mbox { message "a", "Subject: x\n\n1\n", "Subject: x\n\n2\n", "Message-ID: <>\n\n" }
    local site <close> = support.site { lf = file, crlf = file:gsub("\n", "\r\n") }
    assert.same(
      { added = 4, present = 8, skipped = 0, failed = 0 },
      (site:import { "lf", "lf", "crlf" })
    )
  end)

  it("fails if its group is dropped meanwhile, so that a delivery is tried again", function()
    local site <close> = support.site { file = mbox { message("a", ("x"):rep(999)), message "b" } }
    local function drop() assert(site.store.commit { { kind = "drop", group = "list" } }) end
    local options, paths = { max_size = 500, on_skip = drop }, { site.folder.path .. "/file" }
    local totals, _, code = require "tidewheel.news.import"(site.store, "list", paths, options)
    assert.same({ nil, "no_group" }, { totals, code })
  end)

  it("crossposts a message that went to two lists", function()
    local site <close> = support.site { one = message "a", two = message("a", nil, "Status: R\n") }
    site:import({ "one" }, nil, "one")
    site:import({ "two" }, nil, "two")
    for _, group in ipairs { "one", "two" } do
      assert.equal("1 one,two\r\n", site.store:header(group, 1, 1, "Newsgroups"))
      assert.matches("\tXref: news.example.org one:1 two:1\r\n$", site.store:overview(group, 1, 1))
      assert_true_size(site.store, group)
    end
  end)

  it("never shows one list's fields in another that got the same message", function()
    for _, field in ipairs { "List-Id: <board.example.org>\n", "Newsgroups: board\n" } do
      local site <close> = support.site { one = message("a", nil, field), two = message "a" }
      site:import({ "one" }, nil, "private")
      site:import({ "two" }, nil, "public")
      assert.same({ message "a" }, site:texts "public")
      assert.not_matches("private", (select(2, site.store:article("public", 1, "head"))))
      assert.matches(field, site:texts("private")[1], 1, true)
      assert.equal(2, site:import({ "one", "two" }, nil, "public").present)
    end
  end)

  it("never shows one list's text in another that only quoted its id", function()
    local site <close> = support.site { one = message("a", "Secret.\n"), two = message "a" }
    site:import({ "one" }, nil, "private")
    site:import({ "two" }, nil, "public")
    assert.same({ message "a" }, site:texts "public")
    assert.equal(2, #site.store:find(id "a"))
    site:run { "remove", id "a" }
    assert.same({ {}, {} }, { site:texts "public", site:texts "private" })
  end)

  it("does not bring back a removed article, but overrules a peer's rejection", function()
    local site <close> = support.site { a = message "a", b = message "b" }
    site:import { "a" }
    site.store.commit {
      { kind = "remove", message_id = id "a" },
      { kind = "reject", message_id = id "b" },
    }
    assert.same({ "a: <a@example.org> was removed" }, (select(2, site:import { "a", "b" })))
    assert.same({ message "b" }, site:texts())
  end)
end)

describe("exporting", function()
  it("writes mboxrd that imports to the same articles", function()
    local random, contents = bytes.random(13), {}
    local pieces =
      { "\n", "\n", "\r\n", "\r", "From ", ">", ".", "x", "\xE9", support.SEPARATOR, "Date: 1\n" }
    for number = 1, 300 do
      local body = (".")
        :rep(random(0, 12))
        :gsub(".", function() return pieces[random(1, #pieces)] end)
      contents["in/" .. number] = number % 9 == 0 and ("Subject: %d\n\n"):format(number) .. body
        or message(number, body, number % 2 == 0 and "Path: x\n" or "")
    end
    local source <close> = support.site(contents)
    local copy <close> = support.site()
    source:import { "in" }
    local out <close> = assert(io.open(copy.folder.path .. "/out", "wb"))
    assert.is_true(export(source.store, "list", out))
    assert.same({ added = 300, present = 0, skipped = 0, failed = 0 }, (copy:import { "out" }))
    for number = 1, 300 do
      assert.same(
        { source.store:article("list", number, "article") },
        { copy.store:article("list", number, "article") }
      )
    end
  end)

  it("fails when the output cannot be written", function()
    local site <close> = support.site { a = message "a" }
    site:import { "a" }
    local full <close> = assert(io.open("/dev/full", "wb"))
    assert.matches("No space left", select(2, export(site.store, "list", full)))
  end)
end)
