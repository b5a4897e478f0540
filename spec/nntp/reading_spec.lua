local Nntp = require "tidewheel.nntp"
local it = require("spec.support.loop").wrap(it)
local news = require "spec.support.news"
local support = require "spec.nntp.support"

local id, serve = support.id, support.serve

local function head_of(name, number)
  return "Path: news.example.org!not-for-mail\r\nNewsgroups: demo.two\r\n"
    .. ("Xref: news.example.org demo.two:%d\r\n"):format(number)
    .. ("From: author@example.org\r\nSubject: %s\r\nMessage-ID: %s\r\n"):format(name, id(name))
end

---A client, a healthy one beside it, and the site.
local function serve_watched(t, options)
  local client, site, listener = serve(t, options)
  return client, support.bystander(t, listener), site
end

local function remove(site, name)
  assert(site.store.commit { { kind = "remove", message_id = id(name) } })
end

describe("an NNTP command line", function()
  it("may be in any case, with tabs, spaces and a bare LF", function(t)
    local client = serve(t)
    assert.matches("^201 news.example.org ", client.greeting)
    client:write "\r\n \r\ngRoUp \t demo.two\t\nlist\tactive  demo.one \n"
    assert.equal("211 3 1 3 demo.two", client:read_line())
    assert.matches("^215 ", client:read_line())
    assert.equal("demo.one 0 1 n\r\n", client:read_block())
    client:expect("GROUP DEMO.TWO", "411")
  end)

  it("gets 500 if unknown, and 501 if its arguments are wrong", function(t)
    local client = serve(t)
    client:expect("BOGUS", "500", "DATE\0", "500", "SLAVE", "500", "GROUP demo.two", "211")
    -- stylua: ignore
    for _, line in ipairs {
      "DATE now", "GROUP", "GROUP a b", "MODE", "MODE WRITER", "LIST BOGUS", "LIST ACTIVE a b",
      "LIST ACTIVE [", "LIST HEADERS ALL", "STAT x", "STAT 1-2", "STAT +1", "STAT 0x1", "STAT 1.0",
      "STAT <a", "STAT <a>b>", "STAT 00000000000000001", "OVER 1-2-3", "OVER 1-x", "HDR", "HDR a:",
      "LISTGROUP demo.two x", "XPAT Subject 1-", "AUTHINFO", "AUTHINFO USER", "QUIT now",
      "STAT <" .. ("x"):rep(249) .. ">", "CAPABILITIES 1st", "COMPRESS DE.FLATE",
    } do
      client:expect(line, "501")
    end
    client:expect(
      "STAT 0000000000000001",
      "223 1 ",
      "STAT 9999999999999999",
      "423",
      "STAT 0",
      "423"
    )
  end)

  it("is never acted on in part when too long", function(t)
    local client = serve(t)
    local function padded(size) return "GROUP demo.two" .. (" "):rep(size - 16) end
    client:expect(padded(513), "501", padded(3000), "501", "STAT", "412", padded(512), "211")
  end)

  it("ends the connection if it has no end", function(t)
    local client = serve(t)
    client:write(("x"):rep(8000))
    assert.not_matches("500", client.peer:read_all())
  end)

  it("is answered in order when pipelined, and not after QUIT", function(t)
    local client = serve(t)
    client:write("GROUP demo.two\r\n", ("STAT 1\r\nNEXT\r\n"):rep(1000), "QUIT\r\nDATE\r\n")
    local pair = ("223 1 %s\r\n223 2 %s\r\n"):format(id "a", id "b")
    local answers = "211 3 1 3 demo.two\r\n" .. pair:rep(1000) .. "205 Goodbye\r\n"
    assert.equal(answers, client.peer:read_all())
  end)

  it("is not taken from the body of a browser's request", function(t)
    local client = serve(t, { posting = true })
    client:write "POST / HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\nPOST\r\n"
    assert.matches("^501 [^\n]*\n$", client.peer:read_all())
  end)

  it("must come before the first and the idle deadline", function(t)
    serve(t, { limits = { first_timeout = "20ms" } }):assert_closed()
    local client = serve(t, { limits = { idle_timeout = "300ms" } })
    client:expect("DATE", "111")
    client:assert_closed()
  end)

  it("gets 403 when the store fails, and the next one is served", function(t)
    local store =
      support.altered(support.site(t), { overview = function() error "disk on fire" end })
    local client, healthy = serve_watched(t, { store = store })
    client:expect("GROUP demo.two", "211")
    assert.equal("403 Internal fault", client:ask "OVER 1-")
    healthy:check()
    client:expect("STAT", "223")
    t:expect_log "OVER 1%-: .*disk on fire.*traceback"
  end)

  it("gets nothing of a status line that a store has broken", function(t)
    for _, byte in ipairs { "\r", "\n", "\0" } do
      local function article() return "<a@b>" .. byte .. "240 posted" end
      local client, healthy =
        serve_watched(t, { store = support.altered(support.site(t), { article = article }) })
      client:expect("GROUP demo.two", "211", "STAT 1", "(closed)")
      assert.equal("", client.input)
      healthy:check()
    end
    t:expect_log "a status line holds CR, LF or NUL"
  end)
end)

describe("an NNTP session", function()
  it("has capabilities, help, a date and a reader mode", function(t)
    local client = serve(t)
    assert.matches("^VERSION 2\r\n", client:block("CAPABILITIES anything", "101"))
    local offered = client:capabilities()
    assert(offered.READER and offered["OVER MSGID"] and offered.HDR and offered.NEWNEWS)
    assert(offered["LIST ACTIVE ACTIVE.TIMES COUNTS HEADERS NEWSGROUPS OVERVIEW.FMT"])
    assert.is_nil(offered.POST or offered.IHAVE or offered.STARTTLS or offered.AUTHINFO)
    assert.matches("\r\nGROUP group\r\n", client:block("HELP", "100"))
    local before, date = os.date "!111 %Y%m%d%H%M%S", client:ask "DATE"
    assert(before <= date and date <= os.date "!111 %Y%m%d%H%M%S", date)
    client:expect("GROUP demo.two", "211", "MODE READER", "201", "STAT", "223 1")
    client:expect("POST", "440", "IHAVE <x@y>", "502", "AUTHINFO USER x", "502", "STARTTLS", "580")
  end)
end)

describe("choosing an article", function()
  it("needs a group, except by message-id", function(t)
    local client = serve(t)
    for line in
      ("ARTICLE,HEAD 1,BODY,STAT 1,NEXT,LAST,OVER,XOVER 1-,HDR To,LISTGROUP"):gmatch "[^,]+"
    do
      client:expect(line, "412")
    end
    client:expect("STAT " .. id "b", "223 0 " .. id "b", "STAT <no@such>", "430", "STAT", "412")
  end)

  it("changes nothing when it fails, or goes by id", function(t)
    local client, healthy = serve_watched(t)
    client:expect(
      "GROUP demo.two",
      "211 3 1 3 demo.two",
      "STAT 2",
      "223 2 ",
      "GROUP no.such",
      "411"
    )
    client:expect("STAT 9", "423", "STAT " .. id "c", "223 0 ", "LISTGROUP no.such", "411")
    client:block("OVER 3", "224")
    client:block("HDR Subject 1", "225")
    client:expect("STAT", "223 2 " .. id "b")
    healthy:check()
  end)

  it("finds none in an empty group", function(t)
    local client, healthy = serve_watched(t)
    client:expect("GROUP demo.two", "211", "GROUP demo.one", "211 0 1 0 demo.one")
    client:expect("OVER", "420", "XOVER", "420", "OVER 1-5", "423", "HDR To 1-5", "423")
    client:expect("NEXT", "420", "LAST", "420", "ARTICLE", "420")
    assert.equal("", client:block("XOVER 1-5", "224"))
    assert.equal("", client:block("XHDR Subject 1-5", "221"))
    assert.equal("", client:block("LISTGROUP", "211 0 1 0 demo.one"))
    healthy:check()
  end)

  it("skips removed articles", function(t)
    local client, site = serve(t)
    client:expect("GROUP demo.two", "211", "LAST", "422", "STAT 2", "223")
    remove(site, "b")
    client:expect(
      "STAT",
      "420",
      "OVER",
      "420",
      "STAT " .. id "b",
      "430",
      "NEXT",
      "223 3 " .. id "c"
    )
    client:expect("NEXT", "421", "LAST", "223 1 " .. id "a", "GROUP demo.two", "211 2 1 3")
  end)

  it("starts at the first with LISTGROUP, whatever the range", function(t)
    local client = serve(t)
    local ranges =
      { ["2-"] = "2 3 ", ["-2"] = "1 2 ", ["-"] = "1 2 3 ", ["3"] = "3 ", ["3-2"] = "" }
    for range, numbers in pairs(ranges) do
      local listed = client:block("LISTGROUP demo.two " .. range, "211 3 1 3 demo.two")
      assert.equal(numbers, (listed:gsub("\r\n", " ")))
      client:expect("NEXT", "223 2 ")
    end
  end)
end)

describe("an article's text", function()
  it("comes whole or in parts, in CRLF lines", function(t)
    local client, healthy = serve_watched(t)
    client:expect("GROUP demo.two", "211")
    assert.equal(head_of("a", 1) .. "\r\nText.\r\n", client:block("ARTICLE", "220 1 " .. id "a"))
    assert.equal(head_of("b", 2), client:block("HEAD 2", "221 2 " .. id "b"))
    assert.equal("Text.\r\n", client:block("BODY " .. id "c", "222 0 " .. id "c"))
    healthy:check()
  end)

  it("is dot-stuffed, and gains no blank line", function(t)
    local client, healthy, site = serve_watched(t)
    site:write("1", news.message("dots", ".\n..\r\n.profile\nlast"))
    site:write("2", news.message("empty", ""))
    site:import({ "1", "2" }, { format = "message" }, "demo.one")
    assert.equal("..\r\n...\r\n..profile\r\nlast\r\n", client:block("BODY " .. id "dots", "222"))
    assert.equal("", client:block("BODY " .. id "empty", "222"))
    healthy:check()
  end)
end)

describe("the overview", function()
  it("has a line for each article, with the size that ARTICLE sends", function(t)
    local client, healthy = serve_watched(t)
    local function line(shown, name, number)
      local format =
        "%d\t%s\tauthor@example.org\t\t%s\t\t%d\t1\tXref: news.example.org demo.two:%d\r\n"
      return format:format(shown, name, id(name), #head_of(name, number) + #"\r\nText.\r\n", number)
    end
    assert.equal(line(0, "c", 3), client:block("OVER " .. id "c", "224"))
    client:expect("GROUP demo.two", "211", "OVER 3-2", "423", "OVER <no@such>", "430")
    assert.equal(line(1, "a", 1), client:block("OVER", "224"))
    assert.equal(line(2, "b", 2) .. line(3, "c", 3), client:block("XOVER 2-", "224"))
    assert.equal(
      "Subject:\r\nFrom:\r\nDate:\r\nMessage-ID:\r\nReferences:\r\n:bytes\r\n:lines\r\nXref:full\r\n",
      client:block("LIST OVERVIEW.FMT", "215")
    )
    healthy:check()
  end)

  it("unfolds fields, which HEAD does not", function(t)
    local client, healthy, site = serve_watched(t)
    local folded = "References: <1@x>\n <2@x>\n\t<3@x>\nX-Note: one\ttwo\n three\n"
    local odd = "Date: the 32nd\rof \xE9\n"
    local text = news.message("f", "\xFF\n.\n", odd .. folded):gsub("Subject: f", "%0\tg\n h")
    support.import(site, "demo.one", { text })
    client:expect("GROUP demo.one", "211")
    local line = client:block("OVER", "224")
    assert.matches("^[^\r\n]*\t<1@x> <2@x> <3@x>\t[^\r\n]*\r\n$", line)
    assert.equal(8, select(2, line:gsub("\t", "")))
    assert.matches("^1\tf g h\t[^\t]*\tthe 32nd of \xE9\t", line)
    assert.equal("1 f g h\r\n", client:block("HDR Subject", "225"))
    assert.equal("\xFF\r\n..\r\n", client:block("BODY", "222"))
    assert.equal("1 one two three\r\n", client:block("HDR x-note", "225"))
    assert.equal("1 <1@x> <2@x> <3@x>\r\n", client:block("XROVER 1-", "224"))
    assert.matches(folded:gsub("\n", "\r\n"), client:block("HEAD", "221"), 1, true)
    healthy:check()
  end)

  it("gives any one field", function(t)
    local client = serve(t)
    assert.equal("0 b\r\n", client:block("HDR subject " .. id "b", "225"))
    assert.equal(id "b" .. " b\r\n", client:block("XHDR subject " .. id "b", "221"))
    client:expect("GROUP demo.two", "211", "HDR :weight 1-", "503")
    assert.equal("2 \r\n3 \r\n", client:block("HDR Keywords 2-", "225"))
    assert.equal("1 1\r\n", client:block("HDR :LINES", "225"))
    assert.equal("1 1\r\n", client:block("XHDR Lines", "221"))
    assert.equal("3 news.example.org demo.two:3\r\n", client:block("XHDR Xref 3", "221"))
    assert.equal(":\r\n:bytes\r\n:lines\r\n", client:block("LIST HEADERS msgid", "215"))
  end)

  it("names the server as its options do", function(t)
    local client = serve(t, { server_name = "other.example.org" })
    assert.matches("\tXref: other.example.org ", client:block("OVER " .. id "a", "224"))
  end)

  it("is searched by XPAT", function(t)
    local client = serve(t)
    client:expect("GROUP demo.two", "211", "XPAT Subject <no@such> *", "430")
    assert.equal("1 a\r\n3 c\r\n", client:block("XPAT Subject 1- [^b]", "221"))
    assert.equal("", client:block("XPAT Keywords 1- *", "221"))
    assert.equal("", client:block("XPAT Subject " .. id "a" .. " b", "221"))
    assert.equal(
      "2 news.example.org demo.two:2\r\n",
      client:block("XPAT Xref 1- *org \t *:2", "221")
    )
  end)
end)

describe("lists of groups", function()
  it("are chosen by wildmat", function(t)
    local client, site = serve(t, { posting = true })
    assert(site.store.commit { { kind = "describe", group = "demo.two", description = "Två" } })
    assert.equal("demo.one 0 1 y\r\ndemo.two 3 1 y\r\n", client:block("LIST", "215"))
    assert.equal("demo.two 3 1 y\r\n", client:block("LIST ACTIVE demo.*,!*.o?e", "215"))
    assert.equal("", client:block("LIST ACTIVE no.such", "215"))
    assert.equal("demo.two 3 1 3 y\r\n", client:block("LIST COUNTS demo.two", "215"))
    assert.equal("demo.two\tTvå\r\n", client:block("LIST NEWSGROUPS *two", "215"))
    assert.equal("demo.one\t\r\ndemo.two\tTvå\r\n", client:block("XGTITLE", "282"))
    assert.matches("^demo.one %d+ tidewheel\r\n$", client:block("LIST ACTIVE.TIMES *e", "215"))
    client:expect("LIST MOTD", "503", "LIST SUBSCRIPTIONS", "503", "LIST DISTRIB.PATS", "503")
  end)

  it("go on over many pages", function(t)
    local client, site = serve(t)
    local changes, lines = {}, {}
    for n = 1, 700 do
      changes[n] = { kind = "create", group = ("many.%03d"):format(n) }
      lines[n] = changes[n].group .. " 0 1 n\r\n"
    end
    assert(site.store.commit(changes))
    support.import(site, "zebra", { news.message "z" })
    assert.equal(table.concat(lines), client:block("LIST ACTIVE many.*", "215"))
    assert.equal(4, select(2, client:block("NEWNEWS * 19990101 000000", "230"):gsub("\n", "")))
  end)

  it("and of articles are chosen by arrival", function(t)
    local client = serve(t)
    local function at(offset, format) return os.date(format, os.time() + offset) end
    local ids = ("%s\r\n%s\r\n%s\r\n"):format(id "a", id "b", id "c")
    for _, format in ipairs { "!%Y%m%d %H%M%S GMT", "!%y%m%d %H%M%S utc <x>", "%Y%m%d %H%M%S <x>" } do
      assert.equal(ids, client:block("NEWNEWS demo.* " .. at(-60, format), "230"))
      assert.equal("", client:block("NEWNEWS *,!*.two " .. at(-60, format), "230"))
      assert.equal("", client:block("NEWNEWS * " .. at(60, format), "230"))
      assert.matches(
        "^demo.one 0 1 n\r\ndemo",
        client:block("NEWGROUPS " .. at(-60, format), "231")
      )
      assert.equal("", client:block("NEWGROUPS " .. at(60, format), "231"))
    end
    assert.equal(ids, client:block("NEWNEWS * 991231 235959", "230"))
    assert.equal(ids, client:block("NEWNEWS * 19691231 235959", "230"))
    for when in ("20230229 000000,20240101 240000,2024011 000000,240101 000000 EST"):gmatch "[^,]+" do
      client:expect("NEWGROUPS " .. when, "501", "NEWNEWS * " .. when, "501")
    end
  end)
end)

describe("a store of one's own", function()
  it("is served from four methods that wait", function(t)
    local site, methods = support.site(t), {}
    for _, name in ipairs { "group", "groups", "find", "text" } do
      methods[name] = function(_, ...)
        require("tidewheel").await_sleep(1)
        return site.store[name](site.store, ...)
      end
    end
    local options =
      { store = require("tidewheel.news").store(methods), server_name = "own.example.org" }
    local client = support.connect(t, t:listen(Nntp, options))
    client:expect("GROUP demo.two", "211 3 1 3", "NEXT", "223 2 ", "STAT " .. id "c", "223 0 ")
    assert.matches("^Path: own.example.org!", client:block("ARTICLE", "220 2 "))
    assert.equal("2 b\r\n3 c\r\n", client:block("HDR Subject 2-", "225"))
    assert.equal("demo.two 3 1 n\r\n", client:block("LIST ACTIVE *o", "215"))
  end)
end)
