local lfs = require "lfs"
local support = require "spec.support.news"

local function dated(name, day)
  return support.message(name, ">From x\n", ("Date: %d Jan 2001 00:00 GMT\n"):format(day))
end

local function subjects(site)
  return (
    support.pages(site.store, "header", "list", 1, 9999, "Subject"):gsub("%d+ (.-)\r\n", "%1 ")
  )
end

describe("a Maildir", function()
  it("is numbered by date, from new and cur only", function()
    local site <close> = support.site {
      ["box/cur/1:2,RS"] = dated("c", 9),
      ["box/new/2"] = dated("a", 1),
      ["box/new/3:2,"] = support.message(
        "b",
        nil,
        "Date: ?\nReceived: by x; 5 Jan 2001 00:00 GMT\n"
      ),
      ["box/cur/1900000000.undated"] = support.message "d",
      ["box/tmp/4"] = dated("unfinished", 1),
      ["box/cur/.hidden"] = dated("hidden", 1),
      ["box/dovecot-uidlist"] = "3 V1",
    }
    assert.same({}, (select(2, site:import { "box/" })))
    assert.equal("a b c d ", subjects(site))
    assert.equal(dated("a", 1), site:texts()[1])
  end)

  it("reports the files that it leaves out", function()
    local site <close> = support.site {
      ["box/cur/1:2,ST"] = dated("trashed", 1),
      ["box/cur/2:2,S:x"] = dated("colons", 1),
      ["box/cur/3:1,S"] = dated("version", 1),
    }
    lfs.link("nowhere", site.folder.path .. "/box/cur/4", true)
    local totals, reports = site:import { "box" }
    table.sort(reports)
    assert.same({
      "box/cur/1:2,ST: it is marked as trashed",
      "box/cur/2:2,S:x: its name is not a Maildir message's",
      "box/cur/3:1,S: its name is not a Maildir message's",
      "box/cur/4: it has gone",
    }, reports)
    assert.same({ added = 0, present = 0, skipped = 4, failed = 0 }, totals)
  end)
end)

describe("a folder", function()
  it("gives its messages and mboxes by date, then by number", function()
    local site <close> = support.site {
      ["spool/10"] = dated("d", 5),
      ["spool/9"] = dated("c", 5),
      ["spool/z.txt"] = support.mbox { dated("a", 1), dated("b", 2) },
      ["spool/README"] = "Old mail.\n",
    }
    assert.same({
      "spool/README, message 1 at byte 0: it does not start with a mail header",
    }, (select(2, site:import { "spool" })))
    assert.equal("a b c d ", subjects(site))
  end)

  it("gives those of its subfolders and Maildirs too, each once", function()
    local site <close> = support.site {
      ["all/2001/01/1"] = dated("b", 2),
      ["all/new/1"] = dated("d", 4),
      ["all/box/cur/1:2,S"] = dated("a", 1),
      ["all/box/tmp/2"] = dated("unfinished", 1),
      ["all/box/.Trash/cur/3"] = dated("hidden", 1),
      ["all/box/old/cur/4"] = dated("c", 3),
    }
    lfs.link("..", site.folder.path .. "/all/2001/up", true)
    assert.same({ added = 4, present = 0, skipped = 0, failed = 0 }, (site:import { "all" }))
    assert.equal("a b c d ", subjects(site))
  end)

  it("names a file that is compressed twice", function()
    local site <close> = support.site { ["in/a"] = dated("a", 1) }
    local script = "gzip <a | gzip >b.gz; gzip <a | xz >c.xz"
    require("spec.support.process").output { "sh", "-c", script, cwd = site.folder.path .. "/in" }
    local totals, reports = site:import { "in" }
    assert.same({ 1, 2 }, { totals.added, totals.failed })
    assert.matches("^in/b.gz: it is gzipped twice", reports[1])
    assert.matches("^in/c.xz: it is compressed twice, by gzip and then xz", reports[2])
  end)

  it("may hold the store, which is never read as mail", function()
    local site <close> = support.site { ["1.eml"] = dated("a", 1) }
    assert.same({ added = 1, present = 0, skipped = 0, failed = 0 }, (site:import { "." }))
    assert.matches("it is the store itself", select(2, site:import { "news.db" })[1])
  end)

  it("may hold more files than are sorted in one page", function()
    local contents, expected = {}, {}
    for number = 1, 1100 do
      contents["spool/" .. number], expected[number] = support.message(number), number .. " "
    end
    local site <close> = support.site(contents)
    site:import { "spool" }
    assert.equal(table.concat(expected), subjects(site))
  end)
end)
