--- What every writable store promises. `open()` gives a closable { store } whose server is
--- news.example.org, with the empty groups "one" and "two".
local Article = require "tidewheel.news.mail.article"
local dot = require "tidewheel.core.dot"
local screen = require "tidewheel.news.screen"
local support = require "spec.support.news"
local tw = require "tidewheel"

local article, id, pages = support.article, support.id, support.pages
local HUGE = 9999999999999999

return function(it, assert, open)
  local function remove(store, name)
    return assert(store.commit { { kind = "remove", message_id = id(name) } })[1]
  end

  local function marks(store, name)
    local group = store:group(name)
    return { group.count, group.low, group.high }
  end

  local function with_store(name, check)
    it(name, function()
      local site <close> = open()
      check(site.store)
    end)
  end

  with_store("has nothing in a new group, or in one that does not exist", function(store)
    assert.same({ 0, 1, 0 }, marks(store, "one"))
    assert.is_nil(store:group "ONE")
    assert.is_nil(store:find(id "a"))
    for _, group in ipairs { "one", "none" } do
      assert.is_nil((store:article(group, 1, "article")))
      assert.is_nil((store:adjacent(group, 0, 1)))
      assert.is_nil(store:first_since(group, 0))
      assert.same({ "" }, { store:overview(group, 1, HUGE) })
    end
  end)

  with_store("gives many articles' fields, and the way to newer threads", function(store)
    local numbers = {}
    for n = 1, 10 do
      numbers[n] = assert(store:add(article(n), { "one" }))[1].number
    end
    remove(store, 2)
    local fields = store:fields("one", numbers)
    assert.is_nil(fields[2])
    assert.equal("10\tauthor@example.org\t\t" .. id(10) .. "\t", fields[10])
    assert.same({ 4, 10 }, { store:newer("one", 1, 3), store:newer("one", 9, 3) })
    assert.is_nil(store:newer("one", 11, 3))
  end)

  with_store("puts a large article in a file, as `text` gives it", function(store)
    assert(store:add(article("large", (".é\xFF line\n"):rep(100000)), { "one" }))
    assert.is_nil(store:text("one", 1, 1000))
    local function spool() return store:spool("one", 1) end
    local file = (tw.current() and spool() or tw.run(spool)).file
    assert(file:seek "set")
    assert.is_true(store:text("one", 1) == file:read "a")
    assert.is_nil(store:spool("one", 2))
  end)

  with_store("drops a group, but not its crossposts, and never reuses its numbers", function(store)
    local function change(kind, group, force)
      return assert(store.commit { { kind = kind, group = group, force = force } })[1]
    end
    assert(store:add(article "a", { "one" }))
    assert(store:add(article("b", nil, "Newsgroups: one,\n two\n"), { "one", "two" }))
    assert.equal("not_empty", change("drop", "one").code)
    assert.is_not_nil((store:article("one", 1, "stat")))
    assert.same({ left = 0 }, change("drop", "one", true))

    assert.same({ "two", 1 }, { store:groups("")[1].name, #store:groups "" })
    assert.is_nil(store:group "one" or store:find(id "a") or store:article("one", 2, "stat"))
    assert.equal("no_group", change("describe", "one").code)
    assert.equal("no_group", select(3, store:add(article "a", { "one" })))
    assert.same({ { group = "two", number = 1 } }, store:find(id "b"))
    local _, head, body = store:article("two", 1, "article")
    assert.matches("Xref: news.example.org two:1\r\nNewsgroups: two\r\n", head, 1, true)
    assert.is_nil((head:find "one"))
    assert.equal(("1 %d\r\n"):format(#head + 2 + #body), (store:header("two", 1, 1, ":bytes")))
    assert.same({ { first = 1, last = 1, size = 1 } }, store:threads("two", 9, 9))

    assert.same({}, change("create", "one"))
    assert.same({ 0, 3, 2 }, marks(store, "one"))
    assert(store:add(article "a", { "one" }))
    assert.equal(id "a", (store:article("one", 3, "stat")))
    assert.same({ { first = 3, last = 3, size = 1 } }, store:threads("one", 9, 9))
  end)

  with_store("names no hidden group in a crosspost that is removed as it is read", function(store)
    assert(store:add(article("a", nil, "Newsgroups: one,two\n"), { "one", "two" }))
    local racing = { header = function(_, ...) return store:header(...) end }
    function racing.text(_, ...)
      local text = store:text(...)
      remove(store, "a")
      return text
    end
    local screened = screen(racing, function(group) return group == "one" end)
    assert.matches("^Newsgroups: one\n", (screened:text("one", 1)))
    assert.is_nil(screened:text("one", 1))
  end)

  with_store("lists its groups in pages, by name", function(store)
    local batch = {}
    for index = 1, 600 do
      batch[index] = { kind = "create", group = ("many.%03d"):format(601 - index) }
    end
    assert(store.commit(batch))
    local names, groups = {}, store:groups ""
    assert.is_true(#groups < 600)
    while groups[1] do
      for _, group in ipairs(groups) do
        names[#names + 1] = group.name
      end
      groups = store:groups(names[#names])
    end
    assert.same(
      { 602, "many.001", "many.600", "two" },
      { #names, names[1], names[600], names[602] }
    )
  end)

  with_store("serves an article ready for the wire, under its own Xref", function(store)
    local text = "Path: a!b\nXref: old x:9\n.Dot: 1\nMessage-ID: <a@b>\n\n.\n..\n\xE9\r\nlast"
    assert.same({ { group = "one", number = 1 } }, store:add(Article.parse(text), { "one" }))
    local head = "Xref: news.example.org one:1\r\nPath: a!b\r\n..Dot: 1\r\nMessage-ID: <a@b>\r\n"
    local body = "..\r\n...\r\n\xE9\r\nlast\r\n"
    assert.same({ "<a@b>", head, body }, { store:article("one", 1, "article") })
    assert.equal(head, (select(2, store:article("one", 1, "head"))))
    assert.equal(body, (select(3, store:article("one", 1, "body"))))
    assert.equal("<a@b>", (store:article("one", 1, "stat")))
  end)

  with_store("gives one overview line, with the size that is really sent", function(store)
    local extra = "Date: someday\nReferences: <1@x>\n <2@x>\n\t<3@x>\nLines: 99\nBytes: 1\n"
    local folded = article("a", ".\nb\n", extra)
    folded.head = folded.head:gsub("Subject: a", "Subject: a\tb\r\n c")
    store:add(folded, { "one", "two" })
    local _, head, body = store:article("two", 1, "article")
    local size = #dot.unstuff(head .. "\r\n" .. body)
    local line =
      "1\ta b c\tauthor@example.org\tsomeday\t<a@example.org>\t<1@x> <2@x> <3@x>\t%d\t2\t"
    assert.equal(
      line:format(size) .. "Xref: news.example.org one:1 two:1\r\n",
      store:overview("two", 1, 1)
    )
    assert.matches("Subject: a\tb\r\n c\r\n", head, 1, true)
    assert.equal(("1 %d\r\n"):format(size), store:header("two", 1, 1, ":BYTES"))
  end)

  with_store("lists any field, also for articles that lack it", function(store)
    store:add(article("a", nil, "X-Mood: very\n calm\n"), { "one" })
    store:add(article("b", ""), { "one" })
    for field, expected in pairs {
      SUBJECT = "1 a\r\n2 b\r\n",
      references = "1 \r\n2 \r\n",
      ["x-mood"] = "1 very calm\r\n2 \r\n",
      Path = "1 \r\n2 \r\n",
      [":lines"] = "1 1\r\n2 0\r\n",
      Xref = "1 news.example.org one:1\r\n2 news.example.org one:2\r\n",
    } do
      assert.same({ expected }, { store:header("one", 1, 2, field) })
    end
  end)

  with_store("keeps each range within its group", function(store)
    store:add(article "a", { "one" })
    store:add(article "b", { "two" })
    assert.equal(id "a" .. "\r\n", store:ids("one", 0, HUGE))
    assert.equal(id "b" .. "\r\n", store:ids("two", -HUGE, 1))
    assert.equal("", store:numbers("one", 2, 1))
    assert.is_nil((store:article("one", (1 << 32) + 1, "stat")))
    assert.is_nil((store:adjacent("one", 1, 1)))
    assert.is_nil((store:adjacent("two", 1, -1)))
  end)

  with_store("gives long listings in pages that miss nothing", function(store)
    local record, batch, expected = require "tidewheel.news.mail.record", {}, {}
    for number = 1, 300 do
      local long = record.new(article(number .. ("x"):rep(200), nil, "X-Tag: t\n"), false)
      batch[number], expected[number] = { kind = "add", record = long, groups = { "one" } }, number
    end
    assert(store.commit(batch))
    for _, field in ipairs { "Subject", "X-Tag", false } do
      local text, count = pages(store, field and "header" or "overview", "one", 1, HUGE, field)
      assert.equal(table.concat(expected, ",") .. ",", (text:gsub("[ \t][^\n]*\n", ",")))
      assert.is_true(count > 1)
    end
  end)

  with_store("numbers a crosspost once in each group that exists", function(store)
    store:add(article "a", { "two" })
    local places = { { group = "one", number = 1 }, { group = "two", number = 2 } }
    assert.same(places, store:add(article "b", { "one", "none", "two", "one" }))
    assert.same(places, store:find(id "b"))
  end)

  with_store("refuses what it cannot file, and uses up no number", function(store)
    store:add(article "a", { "one" })
    assert.equal("duplicate", select(3, store:add(article "a", { "two" })))
    assert.equal("no_group", select(3, store:add(article "b", { "none" })))
    assert.equal("bad_article", select(3, store:add(article("b", "\0"), { "one" })))
    assert.equal("bad_article", select(3, store:add(Article.parse "Subject: x\n", { "one" })))
    assert.same({ { group = "one", number = 2 } }, store:add(article "b", { "one" }))
  end)

  with_store("steps over removed articles, and never reuses their numbers", function(store)
    for _, name in ipairs { "a", "b", "c" } do
      store:add(article(name), { "one", "two" })
    end
    assert.equal("one:2 two:2", remove(store, "b").xref)
    assert.same({ 3, id "c" }, { store:adjacent("one", 1, 1) })
    assert.same({ 1, id "a" }, { store:adjacent("two", 3, -1) })
    assert.equal("1\r\n3\r\n", store:numbers("one", 1, 3))
    remove(store, "a")
    assert.same({ 1, 3, 3 }, marks(store, "two"))
    remove(store, "c")
    assert.same({ 0, 4, 3 }, marks(store, "two"))
    assert.equal("not_found", remove(store, "c").code)
    store:add(article "d", { "two" })
    assert.same({ 1, 4, 4 }, marks(store, "two"))
  end)

  with_store("remembers the ids of removed and rejected articles", function(store)
    store:add(article "a", { "one" })
    store:add(article "kept", { "one" })
    remove(store, "a")
    assert.is_true(store:reject(id "b"))
    assert.is_true(store:reject(id "kept"))
    for _, name in ipairs { "a", "b" } do
      assert.same({}, store:find(id(name)))
      assert.equal("duplicate", select(3, store:add(article(name), { "one" })))
    end
    assert.equal(1, #store:find(id "kept"))
  end)

  with_store("takes deliveries, and remembers what it has from a public-inbox", function(store)
    local record = require("tidewheel.news.mail.message").receive(support.message "a")
    assert(store.commit {
      {
        kind = "import",
        group = "one",
        record = record,
        blob = { source = "s", hash = "aa", number = 5 },
      },
      { kind = "mark", group = "one", positions = { s = "here" }, high = 7 },
    })
    assert.same({ 1, 5, 7 }, marks(store, "one"))
    assert.equal("here", store:position("one", "s"))
    assert.same({ { hash = "aa" } }, store:blobs("one", "s", ""))
    assert.equal(8, store:deliver(support.message "b", "one"))
    assert.equal(
      "one:5",
      store.commit({ { kind = "withdraw", group = "one", hash = "aa" } })[1].xref
    )
    assert.same({ 1, 8, 8 }, marks(store, "one"))
  end)

  with_store("finds articles by arrival, not by their Date", function(store)
    local before = os.time()
    store:add(article("a", nil, "Date: 1 Jan 1990 00:00 GMT\n"), { "one" })
    assert.equal(1, store:first_since("one", before))
    assert.is_nil(store:first_since("one", os.time() + 1))
  end)
end
