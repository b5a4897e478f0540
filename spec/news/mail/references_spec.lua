local references = require "tidewheel.news.mail.references"

local function of(fields)
  return references.of("To: Bob <bob7@example.org>\r\n" .. fields .. "\r\n", "<own1@example.org>")
end

describe("a message's ancestors", function()
  it("are the ids in In-Reply-To, whatever words stand around them", function()
    for _, value in ipairs {
      "<m2@example.org> (message from Ann <ann@example.org>)",
      "<m2@example.org> (message from Ann (at home \\)) <ann1@example.org> on Mon, 2 Feb 2004)",
      "<m2@example.org>; from ann@example.org on Mon, Feb 02, 2004 at 10:00:00AM +0100",
      '<m2@example.org> from "Ann <ann1@example.org>" at Feb 2, 2004 10:00:00 am',
      "<m2@example.org> from Ann <ann1@example.org>",
      'Message from Ann <ann1@example.org>\r\n of "Mon, 02 Feb 2004 10:00:00 GMT." <m2@example.org>',
      'Message from ann@example.org (Ann) of "Mon, 02 Feb 2004." <m2@example.org>',
      'Message from "ann@example.org" <ann@example.org> of "2 Feb 2004" <m2@example.org>',
      'Your message of "Mon, 02 Feb 2004 10:00:00 GMT."\r\n <m2@example.org>',
      "<ann1@example.org>'s message of 2 Feb 2004 <m2@example.org>",
      "Ann <ann@example.org> <m2@example.org>",
      "Bob <bob7@example.org> <m2@example.org>",
      ":-( <m2@example.org>",
      "<m2@exam\r\n ple.org>",
      "<<m2@example.org>>",
      "<cut@exa <m2@example.org>, <m2@example.org> <own1@example.org>",
      "<> <null> <no.id> <m2@example.org>",
      "m2@example.org",
    } do
      assert.equal("<m2@example.org>", of("In-Reply-To: " .. value), value)
      assert.equal("<m2@example.org>", of("References: " .. value), value)
    end
  end)

  it("are none if only the author is named", function()
    for _, value in ipairs {
      '"Ann" <ann@example.org> "Re: tides" (Feb  2, 10:00am)',
      "Ann's message of Mon, 2 Feb 2004",
      "ann@example.org",
    } do
      assert.equal("", of("In-Reply-To: " .. value), value)
    end
  end)

  it(
    "come in order, under the ids that an import gives them",
    function()
      assert.equal(
        "<a@b> <noat@tidewheel.invalid> <c@d>",
        of "In-Reply-To: <c@d>\r\nReferences: <a@b>,<noat>"
      )
    end
  )
end)
