local bytes = require "spec.support.bytes"
local process = require "spec.support.process"
local support = require "spec.support.news"

local SEPARATOR, mbox, message = support.SEPARATOR, support.mbox, support.message
local TWO = { message("a", "One.\n\n"), message("b", "Two.\n") }

---The articles that a file gives, the reports, and the totals.
local function read(content, options)
  local site <close> = support.site { file = content }
  local totals, reports = site:import({ "file" }, options)
  return site:texts(), reports, totals
end

local function assert_reads(expected, content, format)
  local texts, reports = read(content, { format = format })
  assert.same({ expected, {} }, { texts, reports })
end

local function counted(name, body, length)
  return SEPARATOR .. message(name, body, ("Content-Length: %s\n"):format(length or #body)) .. "\n"
end

describe("an mbox", function()
  it("comes back from an export, however odd its headers are", function()
    local site <close> = support.site {
      file = mbox { "Status: R\nstray\nSubject: a\n\n", "Subject: b\nPath\t: c\n\n" },
      cut = "Subject: c\r\n\r",
    }
    assert.equal(3, site:import({ "file", "cut" }).added)
    assert.matches("^Subject: c\nMessage%-ID: %S+\n\n$", site:texts()[3])
    assert_reads(site:texts(), site:run({ "export", "list" }).stdout)
  end)

  it("does not publish the message in which a mail program keeps its counters", function()
    local counters =
      "Subject: DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA\nX-IMAP: 1 2\n\nx\n"
    local texts, _, totals = read(mbox { counters, table.unpack(TWO) })
    assert.same({ TWO, 1, 0 }, { texts, totals.skipped, totals.failed })
  end)

  it("is taken from the folder that Apple Mail exports", function()
    local site <close> =
      support.site { ["a.mbox/mbox"] = mbox(TWO), ["a.mbox/table_of_contents"] = "\0\13\186\0" }
    assert.equal(0, site:import({ "a.mbox" }).failed)
    assert.same(TWO, site:texts())
  end)

  it("is refused while it is still in a zip or tar archive", function()
    local tar_head = ("list.mbox" .. ("\0"):rep(248) .. "ustar") .. ("\0"):rep(250)
    for _, start in ipairs { "PK\3\4\20\0", tar_head } do
      local texts, reports = read(start .. mbox(TWO))
      assert.same({}, texts)
      assert.matches("unpack it first", reports[1])
    end
  end)

  for name, content in pairs {
    ["CRLF line ends"] = mbox(TWO):gsub("\n", "\r\n"),
    ["a byte order mark"] = "\xEF\xBB\xBF" .. mbox(TWO),
    ["blank lines in front"] = "\n \r\n" .. mbox(TWO),
    ["no final line end"] = mbox(TWO):sub(1, -3),
    ["blank messages"] = SEPARATOR .. SEPARATOR .. "\n" .. mbox(TWO) .. SEPARATOR,
    ["a leftover separator"] = mbox { TWO[1], ">" .. SEPARATOR .. TWO[2] },
  } do
    it("is read with " .. name, function() assert_reads(TWO, content) end)
  end

  for _, separator in ipairs {
    "From author at example.org  Sat Feb  3 04:05:06 2001",
    "From 1234@xxx Sat Feb 03 04:05:06 +0000 2001",
    "From - Sat Feb  3 04:05 2001 ",
    "From author@example.org Sat, 3 Feb 2001 04:05:06 +0000",
    "From MAILER-DAEMON",
    "From ",
  } do
    it(
      ("is split at %q"):format(separator),
      function() assert_reads(TWO, (mbox(TWO):gsub("From list[^\n]*", separator))) end
    )
  end

  it("is not split at prose", function()
    local prose =
      "\nFrom here we walk.\n\nFrom \nNote: no head\n\nFrom Jan 5 10:00 2001 on\nwe rest.\n"
    assert_reads({ message("a", prose), TWO[2] }, mbox { message("a", prose), TWO[2] })
  end)

  it(
    "is split where the blank line is missing",
    function()
      assert_reads({ message "a", TWO[2] }, SEPARATOR .. message "a" .. SEPARATOR .. TWO[2])
    end
  )

  it("is unquoted as its variant says", function()
    local body = ">From the top\n>>From afar\n> From a quote\n"
    for format, expected in pairs {
      mboxrd = "From the top\n>From afar\n> From a quote\n",
      mboxo = "From the top\n>>From afar\n> From a quote\n",
      mboxcl = "From the top\n>>From afar\n> From a quote\n",
      mboxcl2 = body,
    } do
      assert_reads(
        { message("a", expected), TWO[2] },
        counted("a", body) .. counted("b", "Two.\n"),
        format
      )
    end
  end)

  it("goes by Content-Length alone in the counted variants", function()
    local nested = "\n" .. mbox(TWO)
    assert_reads(
      { message("a", nested), message("b", "") },
      counted("a", nested) .. counted("b", ""),
      "mboxcl2"
    )
  end)

  it("stops at a wrong Content-Length, and keeps only whole messages", function()
    for bad, cause in pairs {
      [SEPARATOR .. message "b"] = "needs one numeric Content%-Length",
      [counted("b", "x\n", "0x2")] = "needs one numeric Content%-Length",
      [counted("b", "x\n", "2\nContent-Length: 2")] = "needs one numeric Content%-Length",
      [counted("b", "x\n", 99)] = "ends before its Content%-Length",
      [counted("b", "x\ny\n", 2) .. counted("c", "")] = "does not reach the next message",
    } do
      local texts, reports = read(counted("a", "Text.\n") .. bad, { format = "mboxcl" })
      assert.same({ message "a" }, texts)
      assert.matches("^file, message 2 at byte %d+: .*" .. cause, reports[1])
    end
  end)

  it("warns of stray text after the last counted message", function()
    local texts, reports = read(counted("a", "Text.\n") .. "stray\n", { format = "mboxcl" })
    assert.same(
      { { message "a" }, { "file, message 1 at byte 0: 6 stray bytes follow it" } },
      { texts, reports }
    )
  end)

  it("is split wherever a separator falls in a chunk", function()
    local site <close> = support.site()
    local expected, paths = {}, {}
    for shift = 1, 12 do
      local name = ("%02d"):format(shift)
      local size = 128 * bytes.KiB - #SEPARATOR - #message(name, "") - 10 + shift
      local pair = { message(name, ("x"):rep(size - 1) .. "\n"), message(name .. "b") }
      site:write(name, mbox(pair))
      paths[shift], expected[2 * shift - 1], expected[2 * shift] = name, pair[1], pair[2]
    end
    site:import(paths)
    bytes.assert_equal(table.concat(expected, "|"), table.concat(site:texts(), "|"))
  end)

  it("reports what cannot be an article, and goes on", function()
    local large, fits =
      message("large", ("x"):rep(200000) .. "\n"), message("a", ("x"):rep(99) .. "\n")
    local over = message("b", ("x"):rep(100) .. "\n")
    local content = "Archive\n\n" .. mbox { large, message("nul", "\0\n"), fits, over }
    local texts, reports, totals = read(content, { max_size = #fits })
    assert.same({ fits }, texts)
    assert.equal(4, totals.failed)
    assert.matches("^file, message 1 at byte 0: it does not start with a mail header", reports[1])
    assert.matches("^file, message 2 at byte %d+: its %d+ bytes are over the limit", reports[2])
    assert.matches("^file, message 3 at byte %d+: it holds a NUL byte", reports[3])
  end)

  it("passes over a message of any size in little memory", function()
    local site <close> = support.site()
    local script = [[(printf '%s' "$1"; yes "$2" | head -c "$3"; printf '\n%s' "$4") |
      "$0" run capped.lua]]
    site:write(
      "capped.lua",
      [[local store, peak = assert(require("tidewheel.news").open "news.db"), 0
      debug.sethook(function() peak = math.max(peak, collectgarbage "count") end, "", 1000)
      local totals = require "tidewheel.news.import"(store, "list", { "-" }, { max_size = 1 << 20 })
      print(totals.added, totals.failed, peak < 16 << 10)]]
    )
    -- stylua: ignore
    local output = process.output {
      "sh", "-c", script, process.TIDEWHEEL, SEPARATOR .. message "large", ("x"):rep(70), 64 << 20,
      mbox(TWO), cwd = site.folder.path,
    }
    assert.equal("2\t1\ttrue\n", output)
  end)

  it("names the cause when its encoding or line ends cannot be read", function()
    assert.matches("UTF%-16", select(2, read("\xFF\xFE" .. mbox(TWO):gsub(".", "%0\0")))[1])
    assert.matches("CR alone", select(2, read((mbox(TWO):gsub("\n", "\r"))))[1])
  end)

  for _, program in ipairs { "gzip", "bzip2", "xz", "zstd" } do
    it(
      "is unpacked from " .. program,
      function() assert_reads(TWO, process.output { program, stdin = mbox(TWO) }) end
    )
  end

  it("is unpacked from several gzip members, up to whatever else follows them", function()
    local text = mbox(TWO)
    local function pack(part) return process.output { "gzip", stdin = part } end
    local members = pack(text:sub(1, 20)) .. pack "" .. pack(text:sub(21))
    for _, rest in ipairs { "", "\31", ("\0"):rep(512) } do
      assert_reads(TWO, members .. rest)
    end
    assert.matches("the gzip data is damaged", select(2, read(members .. "\31\139junk"))[1])
  end)

  it("stores no cut-off message from a cut-off gzip file", function()
    local long = message("b", (bytes.noise(400000):gsub("[\0\r]", "x")))
    local packed = process.output { "gzip", stdin = mbox { TWO[1], long } }
    local texts, reports = read(packed:sub(1, -1000))
    assert.same({ TWO[1] }, texts)
    assert.matches("^file: the gzip data is cut short", reports[1])
  end)

  it("is one message, unchanged, if it starts with a head or is said to be one", function()
    local whole = message("a", ">From x\n\n" .. mbox(TWO))
    assert_reads({ whole }, whole)
    assert_reads({ whole }, SEPARATOR .. whole, "message")
  end)
end)
