local inn = require "spec.support.inn"
local loop = require "spec.support.loop"
local news = require "spec.support.news"
local support = require "spec.nntp.support"
local wait = require "spec.support.wait"

local it, id, article = loop.wrap(it), news.id, support.article
local LOCAL = { near = { address = "127.0.0.1" } }

---A server that feeds everything to an address, and the function that waits until it has.
local function feeding(t, address, options)
  options = options or {}
  options.server_name, options.posting, options.peers = "news.example.org", true, LOCAL
  options.feeds = { far = { address = address, groups = options.fed or "*" } }
  options.fed = nil
  local client, site = support.serve(t, options)
  return client,
    site,
    function()
      wait.till("the feed to catch up", function()
        local state = site.store:feed "far"
        return state and state.sent == site.store:last_id()
      end)
    end
end

local function another_tidewheel(t)
  return select(3, support.serve(t, { server_name = "far.example.org", peers = LOCAL }))
end

local function moderate(site, group)
  assert(site.store.commit { { kind = "describe", group = group, status = "m" } })
end

describe("private fields", function()
  local FIELDS = {
    Bcc = "secret@example.org",
    ["Resent-Bcc"] = "secret@example.org",
    ["Delivered-To"] = "secret@example.org",
    ["X-Original-To"] = "secret@example.org",
    ["Return-Path"] = "<list-bounces+secret=example.org@example.org>",
    Received = "by mx.example.org\r\n\tfor <secret@example.org>; 1 Jan 2024 00:00 +0000",
    ["X-Received"] = "by mx.example.org (for <secret@example.org>); 1 Jan 2024 00:00 +0000",
    ["X-Envelope-Sender"] = "list-bounces+secret=example.org@example.org",
    ["Errors-To"] = "list-bounces+secret=example.org@example.org",
    Sender = "List <list-bounces+secret=example.org@example.org>",
    Approved = "secret",
    ["X-Approve"] = "secret",
    ["List-Unsubscribe"] = "<https://example.org/options/secret>",
    ["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click",
  }

  it("are kept by no way in, and so shown by no way out", function(t)
    local rights = { { groups = "*", approve = "anyone" } }
    local client, site = support.serve(t, { posting = true, peers = LOCAL, rights = rights })
    support.import(site, "demo.one", { (article("mail", FIELDS):gsub("\r", "")) })
    assert.matches("^240", client:post(article("post", FIELDS)))
    client:expect("IHAVE " .. id "fed", "335", article("fed", FIELDS) .. ".", "235")
    for number, name in ipairs { "mail", "post", "fed" } do
      local text = client:block("ARTICLE " .. id(name), "220")
        .. site.store:text("demo.one", number)
      assert.matches("(withheld); 1 Jan", text, 1, true)
      assert.not_matches("secret", text)
    end
  end)
end)

describe("a field whose name begins with a dot", function()
  it("is found by HDR", function(t)
    local client, site = support.serve(t)
    support.import(site, "demo.one", { news.message("m", nil, "..Tag: two\n.Tag: one\n") })
    assert.equal("0 one\r\n", client:block("HDR .Tag " .. id "m", "225"))
    assert.equal("0 two\r\n", client:block("HDR ..Tag " .. id "m", "225"))
  end)
end)

-- Each is a line of an article, and what takes its place.
local UNFIT = {
  { "Subject", "X: y" },
  { "Subject", "Subject: " },
  { "Subject", "Subject:\r\n folded" },
  { "Subject", "Subject: one\r\nSubject: two" },
  { "Subject", "Subject: s\r\nCc:" },
  { "Subject", "Subject: s\r\nX-Mailer:Foo" },
  { "Subject", "Subject: s\r\nX-Mailer : Foo" },
  { "Subject", "Subject: s\r\nno field" },
  { "Subject", "Subject: a\rb" },
  { "Subject", "Subject: s\r\nDistribution: ,x" },
  { "Subject", "Subject: s\r\nInjection-Date: soon" },
  { "Subject", "Subject: s\r\nInjection-Date: 1 Jan 2999 00:00 +0000" },
  { "From", "X: y" },
  { "From", "From: a@example.org\r\nFrom: b@example.org" },
  { "Date", "Date: soon" },
  { "Date", "Date: mardi 2 février 2004" },
  { "Date", "Date: Sat Feb  3 04:05:06 2001" },
  { "Date", "Date: 3 Feb 2001 04:05 +-0500" },
  { "Date", "Date: 1 Jan 1904 00:00 +0000" },
  { "Date", "Date: 1 Jan 2999 00:00 +0000" },
  { "Message%-ID", "Message-ID: <noat>" },
  { "Message%-ID", "Message-ID: <a..b@c@d>" },
}

-- And these are odd, but fit.
local FIT = {
  { "Date", "X: y" },
  { "Date", "Date: Saturday, 3 February 01 4:05 CET (winter)" },
  { "Subject", "Subject:\t\233\r\n \r\n more" },
  { "Newsgroups", "Newsgroups: demo.one ,\r\n\tdemo.none" },
  { "Path", "Path: !!" },
  { "Message%-ID", "Message-ID: <a@[10.0.0.1]>" },
}

local function spoilt(name, case) return (article(name):gsub(case[1] .. ": [^\r]*", case[2], 1)) end

for name, start in pairs { INN = inn.start, ["another Tidewheel"] = another_tidewheel } do
  describe("a feed to " .. name, function()
    it("delivers whatever an import or POST has taken", function(t)
      local peer = start(t)
      local client, site, await_sent = feeding(t, peer.address)
      local messages = { news.message "undated" }
      for index, case in ipairs(UNFIT) do
        assert.matches("^441", client:post(spoilt("post" .. index, case)), case[2])
        messages[#messages + 1] = spoilt("mail" .. index, case):gsub("\r\n", "\n")
      end
      for index, case in ipairs(FIT) do
        assert.matches("^240", client:post(spoilt("fit" .. index, case)), case[2])
      end
      if name ~= "INN" then -- whose size limit is its operator's choice
        local fields = ("X: " .. ("y"):rep(200) .. "\n"):rep(1100)
        messages[#messages + 1] = news.message("large", ("x\n"):rep(700000), fields)
      end
      support.import(site, "demo.one", messages)
      await_sent()
      local reader = support.connect(t, peer)
      for each in news.pages(site.store, "ids", "demo.one", 1, 99):gmatch "%S+" do
        reader:block("HEAD " .. each, "221")
      end
    end)
  end)
end

describe("a feed to INN", function()
  it("lets neither mail nor a post cancel, supersede or approve", function(t)
    local peer = inn.start(t)
    local client, site, await_sent = feeding(t, peer.address)
    assert(site.store.commit { { kind = "create", group = "demo.moderated" } })
    assert.matches("^240", client:post(article "victim"))
    local approved = "moderator@example.org"
    for index, fields in ipairs {
      { Control = "cancel " .. id "victim" },
      { Supersedes = id "victim" },
      { Approved = approved, Newsgroups = "demo.moderated" },
    } do
      assert.matches("^240", client:post(article("post" .. index, fields)))
      support.import(site, fields.Newsgroups or "demo.one", { article("mail" .. index, fields) })
    end
    await_sent()
    local reader = support.connect(t, peer)
    for _, name in ipairs { "victim", "post1", "mail1", "post2", "mail2" } do
      assert.not_matches("\nControl", reader:block("HEAD " .. id(name), "221"))
    end
    reader:expect("HEAD " .. id "post3", "430", "HEAD " .. id "mail3", "430")
  end)

  it("carries the approval of a moderator, and of an import", function(t)
    local peer = inn.start(t)
    local rights = { { groups = "demo.moderated", approve = "anyone" } }
    local client, site, await_sent = feeding(t, peer.address, { rights = rights })
    assert(site.store.commit { { kind = "create", group = "demo.moderated" } })
    moderate(site, "demo.moderated")
    local fields = { Approved = "moderator@example.org", Newsgroups = "demo.moderated,demo.none" }
    assert.matches("^240", client:post(article("post", fields)))
    support.import(site, "demo.moderated", { news.message "mail" })
    await_sent()
    local reader = support.connect(t, peer)
    assert.matches("Newsgroups: demo.moderated\r\n", reader:block("HEAD " .. id "post", "221"))
    assert.matches("Approved: news@news.example.org", reader:block("HEAD " .. id "mail", "221"))
  end)
end)

describe("a crosspost to a private group", function()
  it("reaches it through no peer, and does not name it to one", function(t)
    local peer = another_tidewheel(t)
    local rights = { { groups = "demo.two", read = "users" }, { groups = "*", post = "anyone" } }
    local options = support.with_logins { rights = rights }
    local client, _, await_sent = feeding(t, peer.address, options)
    local fields = { Newsgroups = "demo.one,demo.two" }
    assert.matches("^240", client:post(article("outsider", fields)))
    client:log_in "member"
    assert.matches("^240", client:post(article("member", fields)))
    await_sent()
    local reader = support.connect(t, peer)
    for _, name in ipairs { "outsider", "member" } do
      assert.not_matches("demo.two", reader:block("HEAD " .. id(name), "221"))
    end
  end)

  it("is fed there by a feed that asks for that group", function(t)
    local peer = another_tidewheel(t)
    local rights = { { groups = "demo.t*", read = "local" } }
    local client, _, await_sent = feeding(t, peer.address, { rights = rights, fed = "*,demo.tw*" })
    assert.matches("^240", client:post(article("p", { Newsgroups = "demo.one,demo.two" })))
    await_sent()
    assert.matches("demo.two:4", support.connect(t, peer):block("HEAD " .. id "p", "221"))
  end)
end)
