local Article = require "tidewheel.news.mail.article"
local bytes = require "spec.support.bytes"
local mail = require "tidewheel.core.mail"
local mend = require "tidewheel.news.mail.mend"

local function mended(fields) return mend.mail("Subject: s\r\n" .. fields .. "\r\n"):sub(13, -3) end

describe("mending a header", function()
  it("changes only what it must", function()
    for before, after in pairs {
      ["X-Mailer:Foo"] = "X-Mailer: Foo",
      ["To :\r\n\ta@b,\r\n c@d"] = "To: a@b,\r\n c@d",
      ["Cc:\r\nA: b\rc"] = "A: b c",
      ["A: b\r\nno field"] = "A: b\r\nX-Stray-Line: no field",
      ["BCC: a@b,\r\nc@d,\r\ne@f\r\nA: b"] = "A: b",
      ["Bcc:\r\nc@d\r\nA: b"] = "A: b",
      ["Subject: again"] = "X-Original-Subject: again",
      ["Control: cancel <a@b>"] = "X-Original-Control: cancel <a@b>",
      ["Date: 2004-02-03 4:05 PM EST"] = "Date: Tue, 03 Feb 2004 16:05:00 -0500\r\n"
        .. "X-Original-Date: 2004-02-03 4:05 PM EST",
      ["Received: (envelope-from <l-b=c@d>); 3 Feb"] = "Received: (withheld); 3 Feb",
      ["Received: by a\r\n\tfor b@c"] = "Received: by a\r\n\t(withheld)",
      ["A: b\r\nList-Unsubscribe: <mailto:l-leave@b>, <https://b/u/token>"] = "A: b",
      ["A: b\r\nList-Unsubscribe: <mailto:l-leave@b?subject=token>"] = "A: b",
    } do
      assert.equal(after, mended(before))
    end
    for _, fields in ipairs {
      "Date: Tue, 3 Feb 04 4:05 EST (winter)",
      "Date: soon",
      "List-Unsubscribe: <https://b/mailman/options/l>,\r\n <mailto:l-request@b?subject=unsubscribe>",
    } do
      assert.equal(fields, mended(fields))
    end
  end)

  it("leaves any header tidy, and as it is the next time", function()
    -- stylua: ignore
    local PARTS = {
      "\r\n", "\r\n", "\r\n", "\r\n ", "\r", ":", ": ", " ", "\t", "x", "<a>", "é", " for a@b", ";",
      "\r\nSubject", "\r\nDate:", "\r\nBcc:", "\r\nReceived:", "\r\nMessage-ID: ", "2004-02-03",
      "\r\nApproved: ", "\r\nControl:", "(envelope-from a@b)", "\r\nInjection-Date:",
    }
    local random = bytes.random(5)
    for _ = 1, 5000 do
      local parts = { "A" }
      for index = 2, random(2, 14) do
        parts[index] = PARTS[random(1, #PARTS)]
      end
      local head = mail.split(table.concat(parts))
      local once, shown = mend.mail(head), ("%q"):format(head)
      assert.is_nil(mail.find(once, 0, { bcc = true, approved = true, control = true }), shown)
      assert.equal(1, select(2, mail.get(once, "Subject")), shown)
      assert.equal(once, mend.mail(once), shown)
    end
  end)

  it("tells a stored post from a peer's article", function()
    local fields = "Subject: s\r\nApproved: m@example.org\r\nSupersedes: <a@b>\r\n"
    local fed, posted = "Path: us!them!.POSTED!x\r\n" .. fields, "Path: us!.POSTED!x\r\n" .. fields
    assert.equal(fed, mend.news(fed .. "Bcc: a@b\r\n"))
    assert.matches("Subject: s\r\nX%-Original%-Supersedes", mend.news(posted))
    assert.matches("m@example.org\r\nX%-Original%-Supersedes", mend.news(posted, true))
  end)
end)

describe("a message-id that news does not allow", function()
  it("is given one of its own that it does", function()
    local seen = {}
    for _, id in ipairs {
      "<a>",
      "<a@>",
      "<a@b@c>",
      "<a..b@c>",
      "<a@b.>",
      "<" .. ("%"):rep(248) .. ">",
    } do
      local fit = Article.fit_id(id)
      assert.is_true(fit ~= id and Article.is_message_id(fit) and not seen[fit], id)
      assert.equal(fit, Article.fit_id(fit))
      seen[fit] = true
    end
    assert.equal("<a.b$c@[10.0.0.1]>", Article.fit_id "<a.b$c@[10.0.0.1]>")
  end)
end)
