local it = require("spec.support.loop").wrap(it)
local support = require "spec.nntp.support"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local article, id = support.article, support.id

local function serve(t, options)
  options = options or {}
  options.peers = options.peers or { upstream = { address = "127.0.0.0/8", groups = "demo.*" } }
  return support.serve(t, options)
end

local function takethis(name, ...)
  return ("TAKETHIS %s\r\n%s."):format(id(name), article(name, ...))
end

describe("IHAVE", function()
  it("changes only Path and Xref", function(t)
    local client = serve(t)
    local offered = client:capabilities()
    assert.is_true(offered.IHAVE and offered.STREAMING and not offered.POST)
    client:expect("IHAVE " .. id "p", "335", article("p", { Xref = "up demo.one:9" }) .. ".", "235")
    assert.equal(
      "Xref: news.example.org demo.one:1\r\n"
        .. "Path: news.example.org!upstream.example.org!not-for-mail\r\n"
        .. article("p", { Path = false }),
      client:block("ARTICLE " .. id "p", "220")
    )
    client:expect("IHAVE " .. id "p", "435", "IHAVE " .. id "a", "435", "IHAVE nonsense", "435")
  end)

  it("still takes from one peer what another was not allowed to feed", function(t)
    local client = serve(
      t,
      support.with_logins {
        peers = {
          backbone = { user = "backbone" },
          leaf = { address = "127.0.0.1", groups = "demo.two" },
        },
      }
    )
    client:expect("IHAVE " .. id "p", "335", article "p" .. ".", "437")
    client:expect(takethis "p", "439")
    client:log_in "backbone"
    client:expect("IHAVE " .. id "p", "335", article "p" .. ".", "235")
  end)

  it("rejects what is unfit, and remembers it", function(t)
    local client, site = serve(t, {
      max_age = "36500d",
      limits = { max_article = 1000 },
      filter = function(offered, _, peer)
        return offered:get "Subject" ~= "spam", "Not from " .. peer
      end,
    })
    assert(site.store.commit { { kind = "create", group = "demo.moderated", status = "m" } })
    for index, case in ipairs {
      { "It has no Path", { Path = false } },
      { "It has no Date", { Date = false } },
      { "It is too old", { Date = "1 Jan 1901 00:00 +0000" } },
      { "It is over 1000 bytes", { To = ("x"):rep(1000) } },
      { "Its Message-ID is not the one offered", { ["Message-ID"] = id "another" } },
      { "None of its groups is wanted", { Newsgroups = "other,demo.none" } },
      { "It is not approved for demo.moderated", { Newsgroups = "demo.moderated" } },
      { "Not from upstream", { Subject = "spam" } },
    } do
      local offer = "IHAVE " .. id(index)
      client:expect(offer, "335", article(index, case[2]) .. ".", "437 " .. case[1], offer, "435")
    end
    client:expect("GROUP demo.one", "211 0 ")
  end)

  it("puts others off while an article is under way", function(t)
    local sender, _, listener = serve(t)
    local other = support.connect(t, listener)
    sender:expect("IHAVE " .. id "p", "335")
    other:expect("IHAVE " .. id "p", "436", "CHECK " .. id "p", "431 " .. id "p")
    sender.peer:reset()
    wait.till("the id", function() return other:ask("CHECK " .. id "p") == "238 " .. id "p" end)
  end)
end)

describe("a peer", function()
  it("is known by its address and its login", function(t)
    local client = serve(
      t,
      support.with_logins {
        peers = {
          far = { address = "192.0.2.1" },
          near = { address = "127.0.0.1", user = "feeder" },
        },
      }
    )
    assert.is_nil(client:capabilities().IHAVE)
    client:expect("IHAVE " .. id "p", "480", "MODE STREAM", "480", "CHECK " .. id "p", "480")
    client:expect(takethis("p", nil, "QUIT\r\n"), "480", "DATE", "111")
    client:log_in "feeder"
    client:expect("MODE STREAM", "203", takethis "p", "239")
    serve(t, { peers = { far = { address = "192.0.2.1" } } }):expect(
      takethis "p",
      "502",
      "DATE",
      "111"
    )
  end)

  it("is told to try later when the store or the filter fails", function(t)
    local store =
      support.altered(support.site(t), { add = function() return nil, "no room", "full" end })
    for _, options in ipairs { { store = store }, { filter = function() error "bad filter" end } } do
      local client = serve(t, options)
      client:expect("IHAVE " .. id "p", "335", article "p" .. ".", "436", "CHECK " .. id "p", "238")
      client:expect(takethis "p" .. "\r\n" .. takethis "q" .. "\r\nDATE", "400")
      client:assert_closed()
    end
    t:expect_log "bad filter"
  end)
end)

describe("streaming", function()
  it("answers in order, and shares commits", function(t)
    local client, site = serve(t)
    local commits, commit = 0, site.store.queue.commit
    function site.store.queue.commit(batch)
      commits = commits + 1
      return commit(batch)
    end
    local requests, answers = {}, {}
    for n = 1, 1500 do
      requests[n] = ("CHECK %s\r\n%s\r\nCHECK %s\r\n"):format(id(n), takethis(n), id "a")
      answers[n] = ("238 %s\r\n239 %s\r\n438 %s\r\n"):format(id(n), id(n), id "a")
    end
    tw.fiber(client.write, client, table.concat(requests), "GROUP demo.one\r\n")
    assert.equal(
      table.concat(answers) .. "211 1500 1 1500 demo.one\r\n",
      client:read_through "one\r\n"
    )
    client:expect("STAT 1500", "223 1500 " .. id(1500))
    assert.is_true(commits < 750, commits)
  end)

  it("always reads the article, whatever is wrong", function(t)
    local client = serve(t)
    local text = "\r\n" .. article("x", nil, "QUIT\r\n") .. "."
    client:expect(takethis "a", "439 " .. id "a", "TAKETHIS nonsense" .. text, "439 nonsense")
    client:expect("TAKETHIS" .. text, "501", "TAKETHIS <a> <b>" .. text, "439")
    assert.matches("^439 <x+$", client:ask("TAKETHIS <" .. ("x"):rep(900) .. ">" .. text))
    client:expect("CHECK nonsense", "438 nonsense", "CHECK", "501", "DATE", "111")
  end)

  it("never takes the article after an overlong line for commands", function(t)
    local text = "\r\n" .. article("x", nil, "GROUP demo.one\r\n") .. "."
    local client = serve(t)
    for _, size in ipairs { 1600, 5000 } do
      assert.matches("^439 <x+$", client:ask("TAKETHIS <" .. ("x"):rep(size) .. ">" .. text))
      client:expect((" "):rep(size) .. "TAKETHIS nonsense" .. text, "439", "STAT", "412")
    end
    client:expect("TAKETHIS <" .. ("x"):rep(6000) .. ">" .. text, "501")
    assert.is_nil(client:read_line())
  end)

  it("stores an id once when it is sent twice", function(t)
    local client = serve(t)
    client:expect(takethis "p" .. "\r\n" .. takethis "p", "239")
    assert.equal("439 " .. id "p", client:read_line())
  end)

  it("answers for whole articles when the input ends inside another", function(t)
    local client = serve(t)
    client:write(takethis "p", "\r\n", takethis "q")
    client.peer:shutdown()
    assert.equal("239 " .. id "p", client:read_line())
    client:assert_closed()
  end)
end)
