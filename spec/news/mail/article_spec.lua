local Article = require "tidewheel.news.mail.article"
local bytes = require "spec.support.bytes"
local mail = require "tidewheel.core.mail"

describe("an article", function()
  it("splits at the first blank line, and gives the head CRLF line ends", function()
    for text, parts in pairs {
      ["A: 1\nB: 2\r\n\nx\n\ny"] = { "A: 1\r\nB: 2\r\n", "x\n\ny" },
      ["A: 1\r\n\r\n"] = { "A: 1\r\n", "" },
      ["A: 1"] = { "A: 1\r\n", "" },
      ["\nA: 1\n"] = { "", "A: 1\n" },
    } do
      local article = Article.parse(text)
      assert.same(parts, { article.head, article.body })
    end
  end)

  it("finds fields in any letter case, as one line, and counts them", function()
    local article = Article.parse "Subjects: no\nSUBJECT :  a\tb\n\tc\rd \nsubject: 2\nEmpty:\n"
    assert.same({ "a b c d", 2 }, { article:get "Subject" })
    assert.same({ "", 1 }, { article:get "empty" })
    assert.same({ nil, 0 }, { article:get "Sub" })
  end)

  it("lists its fields, and shows lines that are none", function()
    local seen = {}
    for name, value in Article.parse("A: 1\n 2\nno colon\n: x\nB:3\n"):fields() do
      seen[#seen + 1] = { name, value }
    end
    local expected =
      { { "A", "1 2" }, { false, "no colon\r\n" }, { false, ": x\r\n" }, { "B", "3" } }
    assert.same(expected, seen)
  end)

  it("changes fields and leaves the others as they were", function()
    local article = Article.parse "A: 1\n 2\nB:  x\n\ty\na: 3\nC: 4\n"
    assert.equal("A: 1\r\n 2\r\na: 3\r\n", article:remove "A")
    article:set("c", "5")
    assert.equal("B:  x\r\n\ty\r\nc: 5\r\n", article.head)
  end)

  it("refuses a field that would become two", function()
    local article = Article.parse ""
    assert.error_matches(function() article:add("A", "1\r\nApproved: yes") end, "CR, LF or NUL")
    assert.error_matches(function() article:add("A: 1", "2") end, "not a field name")
  end)

  it("knows message-ids and group names", function()
    assert.is_true(
      Article.is_message_id "<a>" and Article.is_message_id("<" .. ("a"):rep(248) .. ">")
    )
    for _, id in ipairs { "<>", "a", "<a b>", "<a>b>", "<é>", "<" .. ("a"):rep(249) .. ">" } do
      assert.is_false(Article.is_message_id(id), id)
    end
    assert.is_true(Article.is_group_name "comp.lang.c++_x-1")
    for _, name in ipairs { "", ".a", "a.", "a..b", "a b", "a,b", "a:1", "a*", ("a"):rep(256) } do
      assert.is_false(Article.is_group_name(name), name)
    end
  end)

  it("loses no byte of any head", function()
    local random, pieces = bytes.random(5), { "a", "A", ":", " ", "\t", "\r", "\n", "\0", "\xFF" }
    for _ = 1, 3000 do
      local head = ("."):rep(random(0, 16)):gsub(".", function() return pieces[random(1, 9)] end)
      local others, named = mail.remove(head, "a")
      assert.equal(#head, #others + #named)
      assert.is_nil((mail.get(head, "a") or ""):find "[\0\t\r\n]")
    end
  end)
end)
