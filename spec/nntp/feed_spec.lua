local Nntp = require "tidewheel.nntp"
local certs = require "spec.support.certs"
local inn = require "spec.support.inn"
local log = require "tidewheel.log"
local loop = require "spec.support.loop"
local news = require "spec.support.news"
local support = require "spec.nntp.support"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, id = loop.wrap(it), news.id
local LOCAL = { near = { address = "127.0.0.1" } }

---A server that takes posts and feeds; `peer` is the options of its feed to far.example.org.
local function serve(t, site, peer, name)
  if peer then
    peer.groups, peer.retry = peer.groups or "demo.*", peer.retry or "50ms"
  end
  return t:listen(Nntp, {
    store = site.store,
    server_name = "news.example.org",
    posting = true,
    peers = LOCAL,
    feeds = peer and { [name or "far.example.org"] = peer },
  })
end

local function add(site, name, fields, body)
  local article = require("tidewheel.news.mail.article").parse(support.article(name, fields, body))
  assert(site.store:add(article, { fields and fields.Newsgroups or "demo.one" }))
end

local function await_sent(site, name)
  wait.till("the feed to catch up", function()
    local state = site.store:feed(name or "far.example.org")
    return state and state.sent == site.store:last_id()
  end)
end

---Collects the log's warnings, until the spec ends.
local function warnings(t)
  local lines, sink = {}, log.sink
  function log.sink(level, message) lines[#lines + 1] = level == "warn" and message or nil end
  t:defer(function() log.sink = sink end)
  return lines
end

---A peer that notes what it is offered and given. `answer(verb, name)` may replace its code.
local function scripted(t, answer)
  local peer = { offered = {}, taken = {} }
  local USUAL = { MODE = 203, CHECK = 238, TAKETHIS = 239, IHAVE = 335 }
  peer.address = t:listen(function(conn)
    conn:write "200 Ready\r\n"
    for line in function() return conn:read_line() end do
      local verb, rest = line:match "^(%S+) (.*)"
      local name = rest:match "^<(.*)@"
      local code = answer and answer(verb, name) or USUAL[verb]
      if verb == "CHECK" or verb == "IHAVE" then table.insert(peer.offered, name) end
      if code == 335 then
        conn:write "335 Go on\r\n"
        code = 235
      end
      if verb == "TAKETHIS" or code == 235 then peer.text = conn:read_block(1 << 20) end
      if code == 239 or code == 235 then table.insert(peer.taken, name) end
      conn:write(code, " ", rest, "\r\n")
      if code == 400 then return end
    end
  end).address
  return peer
end

describe("an outgoing feed", function()
  it("sends new articles of its groups, and none that the peer has had", function(t)
    local site, peer = support.site(t), scripted(t)
    serve(t, site, { address = peer.address, groups = "demo.one", aliases = { "alias.test" } })
    add(site, "other", { Newsgroups = "demo.two" })
    add(site, "seen", { Path = "a.test!FAR.example.org!not-for-mail" })
    add(site, "aliased", { Path = "a.test!\r\n alias.test!b" })
    add(site, "ours", { Distribution = "local" })
    add(site, "tail", { Path = "a.test!far.example.org" })
    add(site, "poster", { Path = "a.test!.POSTED!far.example.org!b" })
    add(site, "dots", nil, ".\r\n..\r\n")
    await_sent(site)
    assert.same({ "tail", "poster", "dots" }, peer.offered)
    assert.equal(support.article("dots", nil, ".\r\n..\r\n"), peer.text)
  end)

  it("is not held up by a Path whose last entry is very long", function(t)
    local site, peer, before = support.site(t), scripted(t), os.clock()
    serve(t, site, { address = peer.address })
    add(site, "long", { Path = "a.test!" .. ("x"):rep(64000) })
    await_sent(site)
    assert.same({ "long" }, peer.offered)
    assert.is_true(os.clock() - before < 4) -- a search from each of its bytes takes far longer
  end)

  it("sends the archive too when asked, by IHAVE if the peer cannot stream", function(t)
    local site = support.site(t)
    local peer = scripted(
      t,
      function(verb, name) return verb == "MODE" and 500 or name == "b" and 435 end
    )
    serve(t, site, { address = peer.address, backfill = true })
    await_sent(site)
    assert.same({ "a", "c" }, peer.taken)
    assert.matches("^Path: news.example.org!not%-for%-mail\r\nNewsgroups: demo.two\r\n", peer.text)
  end)

  it("sends mail that comes to one of its groups after it came to another", function(t)
    local site, peer = support.site(t), scripted(t)
    serve(t, site, { address = peer.address, groups = "demo.one" })
    support.import(site, "demo.one", { news.message "b" })
    await_sent(site)
    assert.same({ "b" }, peer.taken)
    assert.matches("Newsgroups: demo.one\r\n", peer.text, 1, true)
    assert.not_matches("demo.two", peer.text, 1, true)
  end)

  it("sends what waits by the groups that it still has, once one is dropped", function(t)
    local site, is_busy = support.site(t), true
    local peer = scripted(t, function(verb) return verb == "CHECK" and is_busy and 431 end)
    assert(site.store.commit { { kind = "create", group = "private" } })
    serve(t, site, { address = peer.address })
    support.import(site, "private", { news.message "withdrawn" })
    support.import(site, "demo.one", { news.message "withdrawn", news.message "kept" })
    support.import(site, "demo.two", { news.message "kept" })
    wait.till("an offer", function() return table.concat(peer.offered):find "kept" end)
    assert(site.store.commit { { kind = "drop", group = "demo.one", force = true } })
    is_busy = false
    await_sent(site)
    assert.same({ "kept" }, peer.taken)
  end)

  it("offers again what the peer puts off, and holds nothing up for it", function(t)
    local site, is_busy = support.site(t), true
    local peer = scripted(
      t,
      function(verb, name)
        return verb == "CHECK" and name == "slow" and is_busy and 431
          or verb == "TAKETHIS" and name == "bad" and 439
      end
    )
    serve(t, site, { address = peer.address })
    for _, name in ipairs { "slow", "bad", "quick" } do
      add(site, name)
    end
    wait.till("the last article", function() return peer.taken[1] end)
    assert.equal(3, site.store:feed("far.example.org").sent)
    is_busy = false
    await_sent(site)
    assert.same({ "quick", "slow" }, peer.taken)
  end)

  for verb, code in pairs { CHECK = 501, TAKETHIS = 400, IHAVE = 403 } do
    it(("passes, then drops, an article that always gets %d to %s"):format(code, verb), function(t)
      local site, logged, expected = support.site(t), warnings(t), {}
      local peer = scripted(t, function(asked, name)
        if asked == "MODE" then return verb == "IHAVE" and 500 end
        return asked == verb and name == "odd" and code
      end)
      serve(t, site, { address = peer.address, retry = "10ms" })
      add(site, "odd")
      repeat
        expected[#expected + 1] = "n" .. #expected
        add(site, expected[#expected])
        wait.till("the later article", function() return peer.taken[#expected] end)
      until logged[#logged]:find(id "odd" .. " is dropped: " .. verb, 1, true)
      await_sent(site)
      assert.same(expected, peer.taken)
    end)
  end

  it("offers nothing new once 1,024 articles wait", function(t)
    local site, is_busy, messages = support.site(t), true, {}
    local peer = scripted(t, function(verb) return verb == "CHECK" and (is_busy and 431 or 438) end)
    for n = 1, 1025 do
      messages[n] = news.message(n)
    end
    serve(t, site, { address = peer.address, groups = "demo.one", retry = "300ms" })
    support.import(site, "demo.one", messages)
    wait.till("a second round", function() return #peer.offered > 2048 end)
    local offered = " " .. table.concat(peer.offered, " ") .. " "
    assert.same({ true, false }, { offered:find " 1024 " ~= nil, offered:find " 1025 " ~= nil })
    is_busy = false
    await_sent(site)
    assert.matches(" 1025", table.concat(peer.offered, " "))
  end)

  it("drops nothing while the peer refuses everything", function(t)
    local site, refusals = support.site(t), 0
    warnings(t)
    local peer = scripted(t, function(verb)
      refusals = refusals + (verb == "TAKETHIS" and 1 or 0)
      return verb == "TAKETHIS" and refusals <= 25 and 400
    end)
    serve(t, site, { address = peer.address, retry = "10ms", backfill = true })
    await_sent(site)
    table.sort(peer.taken)
    assert.same({ "a", "b", "c" }, peer.taken)
  end)

  it("resumes after the peer goes away, and after its own restart", function(t)
    local site, failures, logged = support.site(t), 2, warnings(t)
    local peer = scripted(t, function(verb)
      failures = failures - (verb == "TAKETHIS" and 1 or 0)
      return verb == "TAKETHIS" and failures >= 0 and 400
    end)
    local first = serve(t, site, { address = peer.address })
    add(site, "one")
    await_sent(site)
    assert.same({ "feed far.example.org: TAKETHIS: the peer says 400 " .. id "one" }, logged)
    first:close()
    wait.till("its release", function() return site.store:feed("far.example.org").holder == "" end)
    add(site, "two")
    serve(t, site, { address = peer.address })
    await_sent(site)
    assert.same({ "one", "two" }, peer.taken)
  end)

  it("has one sender among many, and another when that one has died", function(t)
    local site, peer, expected = support.site(t), scripted(t), {}
    assert(site.store:save_feed { name = "far.example.org", sent = 3, holder = "dead", beat = 1 })
    for n = 1, 300 do
      expected[n] = "n" .. n
    end
    tw.nursery(function(nursery)
      for _, name in ipairs(expected) do
        nursery:spawn(add, site, name)
      end
    end)
    for _ = 1, 3 do
      serve(t, site, { address = peer.address, takeover = 1500 })
    end
    await_sent(site)
    assert.same(expected, peer.offered)
  end)

  it("logs in over TLS, and does not go round a ring", function(t)
    local near, far = support.site(t), support.site(t)
    local back = serve(t, near)
    local entrance = t:listen(Nntp, {
      store = far.store,
      server_name = "far.example.org",
      starttls = certs.server(),
      users = function(user, password) return user == "near" and password == "secret" end,
      peers = { near = { user = "near" } },
      feeds = { misnamed = { address = back.address, groups = "*" } },
    })
    local login = { address = entrance.address, user = "near", password = "secret" }
    assert.matches("cannot log in without tls", loop.raised(serve, t, near, login))
    login.starttls = { verify = false }
    local client = support.connect(t, serve(t, near, login))
    assert.matches("^240", client:post(support.article "round"))
    await_sent(near)
    await_sent(far, "misnamed")
    assert.same({ 1, 1 }, { near.store:group("demo.one").high, far.store:group("demo.one").high })
    assert.matches(
      "Path: far.example.org!news.example.org!",
      far.store:text("demo.one", 1),
      1,
      true
    )
  end)

  it("exchanges articles with INN, across its restart", function(t)
    local site, peer = support.site(t), inn.start(t)
    warnings(t)
    local listener = serve(t, site, { address = peer.address }, inn.NAME)
    local poster = support.connect(t, listener)
    assert.matches("^240", poster:post(support.article("before", nil, "..dot\r\n")))
    await_sent(site, inn.NAME)
    peer:stop()
    assert.matches("^240", poster:post(support.article "during"))
    peer:start()
    await_sent(site, inn.NAME)

    local client = support.connect(t, peer)
    client:expect("IHAVE " .. id "before", "435", "IHAVE " .. id "during", "435")
    client:expect("HEAD " .. id "before", "221")
    assert.matches("Path: inn.example.org!news.example.org!", client:read_block(), 1, true)
    client:expect("IHAVE " .. id "theirs", "335", support.article "theirs" .. ".", "235")
    peer:stop()
    assert.matches("offered 1 accepted 1 ", peer:transmit(listener))
    assert.matches(
      "Path: news.example.org!inn.example.org!",
      site.store:text("demo.one", 3),
      1,
      true
    )
    await_sent(site, inn.NAME) -- with INN stopped, so that article was not offered back
  end)
end)
