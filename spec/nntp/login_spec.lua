local Article = require "tidewheel.news.mail.article"
local Nntp = require "tidewheel.nntp"
local certs = require "spec.support.certs"
local crypto = require "tidewheel.crypto"
local files = require "spec.support.files"
local loop = require "spec.support.loop"
local news = require "spec.support.news"
local screen = require "tidewheel.news.screen"
local support = require "spec.nntp.support"

local it, id, serve, with_logins = loop.wrap(it), support.id, support.serve, support.with_logins
certs.server()

local HASH = require("spec.support.process").output { "openssl", "passwd", "-6", "two  words " }

local function plain(message) return "AUTHINFO SASL PLAIN " .. crypto.base64(message) end

describe("an NNTP login", function()
  it("needs TLS, and is checked against the file", function(t)
    local path = t:file("editor:" .. HASH)
    local client, _, listener = serve(t, { users = path, starttls = certs.server() })
    assert.is_true(client:capabilities().AUTHINFO)
    client:expect("AUTHINFO USER editor", "483", "AUTHINFO PASS x", "483", plain "\0a\0b", "483")
    client:start_tls()
    assert.is_true(client:capabilities()["AUTHINFO USER SASL"])
    assert.equal("481", client:log_in("stranger", "two  words "))
    assert.equal("481", client:log_in("editor", "two words"))
    client:expect("AUTHINFO PASS two  words ", "482")
    assert.equal("281", client:log_in("editor", "two  words "))
    client:expect("AUTHINFO USER other", "502", plain "\0a\0b", "502")
    local offered = client:capabilities()
    assert.is_true(offered["SASL PLAIN"] and not offered["AUTHINFO USER SASL"])

    files.write(path, "newcomer:" .. HASH)
    client = support.connect(t, listener)
    client:start_tls()
    assert.equal("481", client:log_in("editor", "two  words "))
    assert.equal("281", client:log_in("newcomer", "two  words "))
  end)

  it("may fail three times", function(t)
    local client = serve(t, with_logins {})
    assert.equal("481", client:log_in("editor", "one"))
    client:expect(plain "\0editor\0two", "481")
    client:expect("AUTHINFO USER editor", "381", "AUTHINFO PASS three\r\nDATE", "481")
    client:assert_closed()
  end)

  it("works by SASL PLAIN, at once or when asked", function(t)
    local client, _, listener = serve(t, with_logins { limits = { max_login_failures = false } })
    client:expect("AUTHINFO SASL CRAM-MD5", "503", "AUTHINFO SASL PLAIN =", "481")
    client:expect("AUTHINFO SASL PLAIN =AAA", "504", "AUTHINFO SASL PLAIN AAA", "504")
    client:expect(plain "chief\0editor\0secret", "481", plain "\0a\r\nb\0secret", "481")
    client:expect(
      "AUTHINFO SASL PLAIN",
      "383 =",
      "*",
      "481",
      "AUTHINFO SASL PLAIN",
      "383",
      "!",
      "504"
    )
    client:expect("authinfo sasl plain", "383 =", crypto.base64 "\0editor\0secret", "281")
    local long = ("n"):rep(255)
    support.connect(t, listener):expect("AUTHINFO SASL PLAIN", "383", ("A"):rep(1024), "481")
    support.connect(t, listener):expect("AUTHINFO SASL PLAIN", "383", ("A"):rep(1025), "482")
    support.connect(t, listener):expect(plain(long .. "\0" .. long .. "\0secret"), "281")
  end)

  it("keeps the password out of the log when the check raises", function(t)
    local client = serve(t, { cleartext_login = true, users = function() error "no directory" end })
    assert.equal("403", client:log_in("editor", "hunter2"))
    assert.not_matches("hunter2", t:expect_log "AUTHINFO PASS .*no directory")
  end)
end)

describe("rights by group", function()
  local RIGHTS = {
    { groups = "demo.*", post = "users" },
    { groups = "demo.two,secret.*", read = { "editor" } },
  }

  it("hide a group and its articles from every command", function(t)
    local client = serve(t, with_logins { rights = RIGHTS })
    for _, refusal in ipairs { "480", "411" } do
      client:expect(
        "GROUP demo.two",
        refusal,
        "LISTGROUP demo.two",
        refusal,
        "GROUP secret.no",
        refusal
      )
      for command in ("ARTICLE,HEAD,BODY,STAT,OVER,HDR To,XHDR To"):gmatch "[^,]+" do
        client:expect(command .. " " .. id "a", "430")
      end
      client:expect("XPAT Subject " .. id "a" .. " *", "430", "GROUP demo.one", "211")
      for command in ("LIST,LIST COUNTS demo.two,XGTITLE,NEWGROUPS 990101 000000"):gmatch "[^,]+" do
        assert.not_matches("two", client:block(command, "2"))
      end
      assert.equal("", client:block("NEWNEWS * 990101 000000", "230"))
      if refusal == "480" then assert.equal("281", client:log_in "member") end
    end
  end)

  it("keep a hidden group's name out of a crosspost, and count what is sent", function(t)
    local client, site = serve(t, with_logins { rights = RIGHTS })
    support.import(site, "demo.one", { news.message "a", news.message "alone" })
    for i = 1, 150 do
      local subject = i == 1 and "Xref: a b" or nil
      local fields = { Newsgroups = "demo.two,\r\n demo.one,far.away", Subject = subject }
      local post = Article.parse(support.article("post" .. i, fields))
      assert(site.store:add(post, { "demo.two", "demo.one" }))
    end
    client:expect("GROUP demo.one", "211 152")
    for command in ("OVER,XOVER,HDR Xref,XHDR NEWSGROUPS,HDR :bytes"):gmatch "[^,]+" do
      local lines = client:block(command .. " 1-", "22")
      assert.not_matches("two", lines)
      assert.equal(152, select(2, lines:gsub("\r\n", "")))
    end
    assert.equal("", client:block("XPAT Xref 1- *two*", "221"))
    for number, groups in ipairs { "demo.one", "demo.one", "demo.one,far.away" } do
      local text = client:block("ARTICLE " .. number, "220")
      assert.not_matches("two", text)
      assert.equal(groups, (Article.parse(text):get "Newsgroups"))
      local ending = ("\t%d\t%%d+\tXref: %%S+ demo.one:%d\r\n$"):format(#text, number)
      assert.matches(ending, client:block("OVER " .. number, "224"))
      assert.equal(
        ("%d %d\r\n"):format(number, #text),
        client:block("HDR :bytes " .. number, "225")
      )
    end
    local screened = screen(site.store, function(g) return g ~= "demo.two" end)
    assert.equal(
      "demo.one,far.away",
      (Article.parse(screened:text("demo.one", 3)):get "Newsgroups")
    )
    client:log_in "editor"
    assert.equal("1 news.example.org demo.two:1 demo.one:1\r\n", client:block("HDR Xref 1", "225"))
  end)

  it("open it to those named", function(t)
    local client = serve(t, with_logins { rights = RIGHTS })
    client:log_in "editor"
    client:expect("STAT " .. id "a", "223", "GROUP demo.two", "211")
  end)

  it(
    "take false for nobody",
    function(t)
      serve(t, { rights = { { groups = "*", read = false } } }):expect("GROUP demo.two", "411")
    end
  )

  it("drop the selected group if a login takes it away", function(t)
    local rights = { { groups = "*", read = function(user) return user ~= "banned" end } }
    local client = serve(t, with_logins { rights = rights })
    client:expect("GROUP demo.two", "211")
    client:log_in "banned"
    client:expect("STAT 1", "412")
  end)

  it("decide where a post may go", function(t)
    local client = serve(t, with_logins { rights = RIGHTS, posting = true })
    client:log_in "member"
    assert.matches("^441", client:post(support.article("p", { Newsgroups = "demo.two" })))
    assert.matches("^240", client:post(support.article("p", { Newsgroups = "demo.two,demo.one" })))
    assert.matches("Xref: news.example.org demo.one:1\r\n", client:block("HEAD " .. id "p", "221"))
  end)

  it("ask for a login where there are users, even on loopback", function(t)
    local client = serve(t, with_logins { posting = true })
    assert.matches("^200 ", client.greeting)
    assert.is_nil(client:capabilities().POST)
    client:expect("POST", "480")
    client:log_in "member"
    assert.matches("^240", client:post(support.article "p"))

    local rights = { { groups = "demo.two", post = "local" } }
    client = serve(t, with_logins { posting = true, rights = rights })
    assert.equal("441 You may not post articles in demo.one", client:post(support.article "p"))
    assert.matches("^240", client:post(support.article("p", { Newsgroups = "demo.two" })))
  end)

  it("let anonymous clients post only through a listener on loopback", function(t)
    local listener = t:listen(Nntp, { posting = true, store = support.site(t).store })
    assert.is_true(support.connect(t, listener):capabilities().POST)
    listener.class.listen_address = "[::]:119"
    local client = support.connect(t, listener)
    assert.matches("^201 ", client.greeting)
    client:expect("POST", "440")
  end)
end)

describe("a mistake in a news server's options", function()
  it("is named before it listens", function(t)
    local store = support.site(t).store
    for message, options in pairs {
      ["no such file"] = { store = t:folder().path .. "/none.db" },
      ["news.store"] = { store = {} },
      ["tls or starttls"] = { users = function() end },
      ["must be a list"] = { rights = { groups = "*", read = "users" } },
      ["rights[1].groups is missing"] = { rights = { { read = "users" } } },
      ["without spaces"] = { rights = { { groups = "a.*, b.*", read = "users" } } },
      ["rights[1].raed"] = { rights = { { groups = "*", raed = "users" } } },
      ["rights[1].read must be"] = { rights = { { groups = "*", read = "editor" } } },
      ["address, user or both"] = { peers = { upstream = {} } },
      ["not an IP address"] = { peers = { upstream = { address = "news.example.org" } } },
      ["`add` method"] = {
        posting = true,
        store = support.altered({ store = store }, { add = false }),
      },
    } do
      options.store = options.store or store
      assert.matches(message, loop.raised(t.listen, t, Nntp, options), 1, true)
    end
  end)
end)
