local bytes = require "spec.support.bytes"
local date = require "tidewheel.news.mail.date"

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
      ["mardi 2 février 2004"] = "2004-02-02 00:00:00",
      ["mar., 2 f\233vr. 2004 10h30 +0100"] = "2004-02-02 09:30:00",
      ["mar feb  3 04:05:06 CET 2004"] = "2004-02-03 03:05:06",
      ["mar, 2 mar 2004 04:05"] = "2004-03-02 04:05:00",
      ["Mar 2 2004 04:05"] = "2004-03-02 04:05:00",
      ["martes, 7 de diciembre de 2004 4:05 p.m."] = "2004-12-07 16:05:00",
      ["Dienstag, 2. März 2004 04:05 MEZ"] = "2004-03-02 03:05:00",
      ["1er août 2004"] = "2004-08-01 00:00:00",
      ["02.03.2004 04:05"] = "2004-03-02 04:05:00",
      ["2004.03.02"] = "2004-03-02 00:00:00",
      ["mar 13/02/2004 04:05"] = "2004-02-13 04:05:00",
      ["2/13/2004 12:05 AM"] = "2004-02-13 00:05:00",
      ["2004 Feb 3 04:05:06"] = "2004-02-03 04:05:06",
      ["Sat Feb 3 04:05:06 2001 -0500"] = "2001-02-03 09:05:06",
      ["Sat Feb 3 04:05:06 -1100 2001"] = "2001-02-03 15:05:06",
      ["Sat (day 6), 3 Feb 0101 04:05:06 0100"] = "2001-02-03 03:05:06",
      ["3 Jul 2001 04:05:06 MET DST"] = "2001-07-03 02:05:06",
      ["3 Jul 2001 04:05:06 Pacific Daylight Time"] = "2001-07-03 11:05:06",
      ["2001-02-03T04:05:06.1234Z"] = "2001-02-03 04:05:06",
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
      "02/03/2004 04:05", -- February, or March?
      "04-03-02",
      "2 jui 2004",
      "mar 2 lut 2004", -- a Tuesday, in a month whose name is not known
      "2 marraskuuta 2004",
      "2004-02-03 下午 4:05",
      "Mon, 1 Jan 0001 00:00:00 +0000",
      "3 Feb 19100 04:05",
      "Sat, 3 Feb 04:05:06 +0100",
      "3 Feb " .. ("9"):rep(30),
    } do
      assert.is_nil(date.parse(text), text)
    end
  end)

  it("are respelled in their own zone", function()
    assert.equal("Mon, 02 Feb 2004 16:05:00 -0330", date.respell "2 février 2004 4:05 PM -03:30")
    assert.equal("Mon, 02 Feb 2004 00:00:00 -0000", date.respell "2004-02-02")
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
