local certs = require "spec.support.certs"
local it = require("spec.support.loop").wrap(it)
local lmtp = require "tidewheel.lmtp"
local peer = require "spec.support.peer"
local support = require "spec.support.news"
local tw = require "tidewheel"

local RECIPIENTS = {
  ["One@example.org"] = "one",
  two = "two",
  typo = "owt",
  ["@lists.example.org"] = { ["<Two.example.org>"] = "two" },
  any = { ["two.example.org"] = "two", ["*"] = "one" },
}

local function greet(client)
  local lines = { client:ask "LHLO mx.example.org" }
  while lines[#lines]:find "^250%-" do
    lines[#lines + 1] = client:read_line()
  end
  return table.concat(lines, "\n")
end

local function connect(t, options)
  local site = t:own(support.site({}, "one", "two"))
  options = options or {}
  options.store, options.recipients = options.store or site.store, RECIPIENTS
  local client = t:own(assert(peer.connect(t:listen(lmtp, options).address)))
  return client, site, client:read_line()
end

---Pipelines a message. Returns the codes that answer its end.
local function send(client, text, ...)
  greet(client)
  client:write("MAIL FROM:<> BODY=8BITMIME\r\nRCPT TO:<", table.concat({ ... }, ">\r\nRCPT TO:<"))
  client:write ">\r\nDATA\r\n"
  for _ = 0, select("#", ...) do
    assert.matches("^250 ", client:read_line())
  end
  assert.matches("^354 ", client:read_line())
  client:write(text:gsub("\n%.", "\n.."):gsub("\n", "\r\n") .. ".\r\n")
  local codes = {}
  for index = 1, select("#", ...) do
    codes[index] = client:read_line():sub(1, 3)
  end
  return table.concat(codes, " ")
end

describe("an LMTP server", function()
  it("stores a message as an import would, once, and answers each recipient", function(t)
    local client, site = connect(t)
    local text = support.message("a", ".\nA CR of its own\r\n")
    local to = { "one+x@EXAMPLE.org", "two@anywhere", "one@example.org" }
    assert.equal("250 250 250", send(client, "Bcc: me@example.org\n" .. text, table.unpack(to)))
    assert.same({ { text }, { text } }, { site:texts "one", site:texts "two" })
  end)

  it("ends a message only at a dot between two CRLFs", function(t)
    local client = connect(t)
    greet(client)
    client:write "MAIL FROM:<>\r\nRCPT TO:<two>\r\nDATA\r\n"
    client:write(support.message "a", ".\nVRFY\n.\r\nVRFY\r\n.\nVRFY\r\n.\r\nQUIT\r\n")
    assert.matches("\r\n354 [^\n]*\n250 [^\n]*\n221 [^\n]*\n$", client:read_all())
  end)

  it("asks the store once for a group, whatever it answers", function(t)
    local client, site = connect(t)
    local deliver = spy.on(site.store, "deliver")
    assert.equal("554 554", send(client, "not mail\n", "one@example.org", "one+x@example.org"))
    assert.spy(deliver).was.called(1)
  end)

  it("files by List-Id", function(t)
    local client, site = connect(t)
    local listed = support.message("a", nil, 'List-ID: "A <b>"\n <TWO.example.org>\n')
    local other = support.message("b", nil, "List-Id: <other.example.org>\n")
    assert.equal("250 250", send(client, listed, '"a> b"@lists.example.org', "any"))
    assert.equal("550 250", send(client, other, "x@lists.example.org", "any"))
    assert.same({ 1, 1 }, { #site:texts "one", #site:texts "two" })
    assert.equal("two", site.store:find(support.id "a")[1].group)
  end)

  it("defers mail for a group that does not exist, and makes none", function(t)
    local client, site = connect(t)
    assert.equal("451 250", send(client, support.message "a", "typo", "two"))
    assert.is_nil(site.store:group "owt")
  end)

  it("refuses what is too large, not mail or removed, and goes on", function(t)
    local client, site = connect(t, { limits = { max_message = 200 } })
    assert.equal("552 552", send(client, support.message("a", ("x\n"):rep(99)), "two", "any"))
    assert.equal("554", send(client, "Prose.\n", "two"))
    assert.equal("554", send(client, support.message("a", "\0\n"), "two"))
    assert.equal("250", send(client, support.message "a", "two"))
    site:run { "remove", "two:1" }
    assert.equal("550", send(client, support.message "a", "two"))
  end)

  it("lets the filter change or refuse each copy, and defers if it fails", function(t)
    local function filter(article, _, envelope)
      if envelope.recipient == "any" then error "a slip" end
      article:add("X-Group", envelope.group)
      return envelope.group == "two"
    end
    local client, site = connect(t, { filter = filter })
    assert.equal("550 451 250", send(client, support.message "a", "one@example.org", "any", "two"))
    t:expect_log "a slip"
    assert.same({ support.message("a", nil, "X-Group: two\n") }, site:texts "two")
    assert.same({}, site:texts "one")
  end)

  it("answers only when the store has", function(t)
    local asked, result = tw.future(), tw.future()
    local store = { overview = error }
    function store.deliver()
      asked:resolve(true)
      return nil, result:await(), "full"
    end
    local client = connect(t, { store = store })
    local sender = tw.fiber(send, client, support.message "a", "two")
    asked:await()
    assert.is_false(sender:is_done())
    result:resolve "the disk is full"
    assert.equal("451", sender:await())
  end)

  it("keeps commands in their order and form", function(t)
    local client = connect(t, { limits = { max_recipients = 1 } })
    assert.matches("^503", client:ask "MAIL FROM:<>")
    assert.matches("PIPELINING\n250%-ENHANCEDSTATUSCODES\n.*250 SIZE 33554432$", greet(client))
    for code, line in
      ([[
      500 EHLO mx|501 LHLO|503 RCPT TO:<two>|503 DATA|501 MAIL FROM:a@b|501 MAIL TO:<a@b>|
      555 MAIL FROM:<> RET=FULL|552 MAIL FROM:<> SIZE=99999999999999999999|
      250 mail from: <a@b> size=9 SMTPUTF8|503 MAIL FROM:<>|550 RCPT TO:<one@elsewhere>|503 DATA|
      501 RCPT TO:<>|555 RCPT TO:<two> X|250 RCPT TO:<@relay:two@b>|452 RCPT TO:<two>|501 DATA x|
      250 RSET|503 DATA|250 NOOP|252 VRFY two|502 STARTTLS|500 WHAT|
    ]]):gmatch "(%d+) ([^|]*)|"
    do
      assert.matches("^" .. code .. " %d%.%d%.%d ", client:ask(line))
    end
    assert.matches("^500", client:ask(("x"):rep(3000)))
    assert.matches("^221", client:ask "QUIT")
    assert.is_nil(client:read_line())
  end)

  it("stores nothing of a message that stops midway", function(t)
    local client, site = connect(t, { limits = { message_timeout = "20ms" } })
    client:write("LHLO mx\r\nMAIL FROM:<>\r\nRCPT TO:<two>\r\nDATA\r\n", support.message "a")
    assert.matches("\n354 [^\n]*\n$", client:read_all())
    assert.same({}, site:texts "two")
  end)

  it("hangs up on a browser, and on an address that is not allowed", function(t)
    local client = connect(t)
    client:write "POST / HTTP/1.1\r\n\r\nLHLO page\r\n"
    assert.equal("221 2.0.0 Bye\r\n", client:read_all())
    local refused, _, greeting = connect(t, { allow = { "192.0.2.0/24" } })
    assert.matches("^421 ", greeting)
    assert.is_nil(refused:ask "LHLO mx")
  end)

  it("starts afresh after STARTTLS", function(t)
    local client = connect(t, { starttls = certs.server() })
    assert.matches("STARTTLS", greet(client))
    assert.matches("^501", client:ask "STARTTLS now")
    assert.matches("^220", client:ask "STARTTLS")
    assert(client:start_tls())
    assert.matches("^503", client:ask "MAIL FROM:<>")
    assert.not_matches("STARTTLS", greet(client))
    assert.equal("250", send(client, support.message "a", "two"))
  end)

  it("does not start with a mistaken store or recipient", function(t)
    local site = t:own(support.site())
    for cause, options in pairs {
      ["no such file"] = { store = site.path .. "x", recipients = RECIPIENTS },
      ["a group's name"] = { store = site.path, recipients = { a = "my list" } },
      ["has a twice"] = { store = site.path, recipients = { a = "one", A = "two" } },
      ["is empty"] = { store = site.path, recipients = { a = {} } },
    } do
      assert.error_matches(function() t:listen(lmtp, options) end, cause)
    end
  end)
end)
