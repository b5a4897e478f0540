local bytes = require "spec.support.bytes"
local date = require "tidewheel.news.date"

describe("dates", function()
  it("are read as archives spell them", function()
    for text, expected in pairs {
      ["Sat, 3 Feb 2001 04:05:06 +0000"] = "2001-02-03 04:05:06",
      ["3 FEB 2001 04:05 -0130"] = "2001-02-03 05:35:00",
      ["Saturday, 03-Feb-01 4:05:06 PST"] = "2001-02-03 12:05:06",
      ["Sat, 3 Feb 101 04.05.06 +0100 (CET)"] = "2001-02-03 03:05:06",
      ["Wed,, 3, February, 99 04:05:06 GMT+2"] = "1999-02-03 02:05:06",
      ["Sat Feb  3 04:05:06 2001"] = "2001-02-03 04:05:06",
      ["Sat Feb  3 04:05:06 EST 2001"] = "2001-02-03 09:05:06",
      ["Sat, 3 Feb 2001 04:05:06 +9999"] = "2001-02-03 04:05:06",
      ["Sat, 3 Feb 2001 04:05:06 (-0500)"] = "2001-02-03 04:05:06",
      ["2001-02-03T04:05:06+01:00"] = "2001-02-03 03:05:06",
      ["February 3, 2001 4:05 PM"] = "2001-02-03 16:05:00",
      ["29 Feb 2000"] = "2000-02-29 00:00:00",
    } do
      assert.equal(expected, os.date("!%F %T", assert(date.parse(text), text)), text)
    end
  end)

  it("are nil when there is no such moment", function()
    for _, text in ipairs {
      "",
      "yesterday",
      "Feb",
      "29 Feb 1900 00:00",
      "0 Feb 2001",
      "3 Feb 2001 24:00",
      "2001-13-01",
      "3 Feb " .. ("9"):rep(30),
    } do
      assert.is_nil(date.parse(text), text)
    end
  end)

  it("read back as they are written", function()
    assert.equal("Thu, 01 Jan 1970 00:00:00 +0000", date.format(0))
    local random = bytes.random(11)
    for _ = 1, 2000 do
      local time = random(0, 1 << 30) * 4 + random(0, 3)
      assert.equal(time, date.parse(date.format(time)))
    end
  end)
end)
