local disk = require "tidewheel.core.disk"
local it = require("spec.support.loop").wrap(it)
local news = require "tidewheel.news"
local support = require "spec.nntp.support"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local article, id = support.article, support.id

local function serve(t, options)
  options = options or {}
  options.posting = true
  return support.serve(t, options)
end

describe("POST", function()
  it("adds the fields that an article lacks", function(t)
    local client = serve(t)
    assert.matches("^200 ", client.greeting)
    local bare = article("p", { Date = false, ["Message-ID"] = false, Path = false })
    local made = client:post(bare):match "^240 (<%x+@news%.example%.org>)"
    assert.not_matches(made, client:post(bare):match "^240 .*", 1, true)
    local head = client:block("HEAD " .. made, "221")
    assert.matches("\nPath: news.example.org!.POSTED!not-for-mail\r\n", head, 1, true)
    assert.matches("\nDate: %a+, %d+ %a+ %d+ [%d:]+ %+0000\r\nInjection%-Date: ", head)
    assert.matches("\nInjection-Info: news.example.org\r\n", head, 1, true)
    client:expect("GROUP demo.one", "211 2 1 2")
  end)

  it("keeps those it has, and numbers a crosspost in each group", function(t)
    local client = serve(t)
    client:post(article("p", { Newsgroups = "demo.one, no.such,demo.two,demo.one" }))
    local head = client:block("HEAD " .. id "p", "221")
    assert.matches("^Xref: news.example.org demo.one:1 demo.two:4\r\nDate: Mon, 1 Jan 2024", head)
    assert.matches("!.POSTED!upstream.example.org!not-for-mail\r\n", head, 1, true)
    assert.not_matches("Injection%-Date", head)
  end)

  it("keeps the body, wherever the input is cut", function(t)
    local client = serve(t)
    local body = "..\r\n...\r\n..profile\r\n\xff\xfe\r\n\r\n"
    local text = article("p", { ["Message-ID"] = false }, body) .. ".\r\n"
    for cut = #text - #body - 6, #text - 1 do
      client:expect("POST", "340")
      client:write(text:sub(1, cut))
      tw.await_sleep(1)
      client:write(text:sub(cut + 1))
      assert.equal(body, client:block("BODY " .. client:read_line():match "^240 (%S+)", "222"))
    end
  end)

  it("is not ended by a dot between bare line feeds", function(t)
    local client = serve(t)
    assert.matches("^240", client:post(article("p", nil, "one\n.\nQUIT\r\n")))
    assert.equal("one\r\n..\r\nQUIT\r\n", client:block("BODY " .. id "p", "222"))
  end)

  it("says why it refuses", function(t)
    local client, site = serve(t, { limits = { max_article_head = 2000, max_article_fields = 20 } })
    assert(site.store.commit { { kind = "create", group = "closed", status = "n" } })
    for reason, text in pairs {
      ["It has no From"] = article("p", { From = false }),
      ["It has no Subject"] = article("p", { Subject = "" }),
      ["It has no Newsgroups"] = article("p", { Newsgroups = false }),
      ["It has more than one From"] = article("p", { FROM = "other@example.org" }),
      ["Its header has a line that is not a field"] = "no colon\r\n" .. article "p",
      ["Its header has a bare CR"] = article("p", { To = "a\rXref: b" }),
      ["Its header is too large"] = article("p", { To = ("x"):rep(2000) }),
      ["It has too many fields"] = ("X: y\r\n"):rep(15) .. article "p",
      ["Its Message-ID is malformed"] = article("p", { ["Message-ID"] = "<a b>" }),
      ["Its Newsgroups is malformed"] = article("p", { Newsgroups = "demo.one demo.two" }),
      ["Its Date is malformed"] = article("p", { Date = "soon" }),
      ["Its Date is in the future"] = article(
        "p",
        { Date = os.date("!%d %b %Y %H:%M", os.time() + 1e5) }
      ),
      ["It has a NUL byte"] = article("p", nil, "\0\r\n"),
      ["Only the server may add Xref"] = article("p", { Xref = "x demo.one:9" }),
      ["Only the server may add Injection-Info"] = article("p", { ["Injection-Info"] = "x" }),
      ["Its Path says that it has already been posted"] = article("p", { Path = "a!.POSTED.b!c" }),
      ["None of its groups exists"] = article("p", { Newsgroups = "no.such" }),
      ["closed is closed to posts"] = article("p", { Newsgroups = "demo.one,closed" }),
      [id "a" .. " is already known"] = article "a",
    } do
      assert.equal("441 " .. reason, client:post(text))
    end
    assert.matches("^441", client:post "")
    client:expect("GROUP demo.one", "211 0 1 0")
  end)

  it("discards all of an article that is too large", function(t)
    local client = serve(t)
    local text = article("p", nil, "")
    local body = ("QUIT\r\n"):rep(1000) .. ("x"):rep((1 << 20) - #text - 6002) .. "\r\n"
    assert.equal("441 It is over 1048576 bytes", client:post(text .. "x" .. body))
    assert.matches("^441", client:post(text .. body:rep(3)))
    assert.matches("^240", client:post(text .. body))
  end)

  it("stores nothing if the sender leaves or stalls", function(t)
    local client, site, listener = serve(t, { limits = { article_timeout = 50 } })
    for _, leave in ipairs { "shutdown", "reset", "getfd" } do
      client:expect("POST", "340")
      client:write(article("p", nil, "DATE\r\n"))
      client.peer[leave](client.peer)
      if leave ~= "reset" then client:assert_closed() end
      client = support.connect(t, listener)
    end
    assert.is_nil(site.store:find(id "p"))
  end)

  it("leaves Control and Supersedes without effect", function(t)
    local client = serve(t)
    assert.matches(
      "^240",
      client:post(article("p", { Control = "cancel " .. id "a", Supersedes = id "b" }))
    )
    client:expect("GROUP demo.two", "211 3 1 3")
  end)

  it("fails in bounded time while the store is locked, and serves others meanwhile", function(t)
    local site = support.site(t)
    local client, _, listener =
      serve(t, { store = t:own(news.open(site.path, { lock_timeout = 1000 })) })
    do
      local _lock <close> = assert(disk.lock(site.path .. "-lock", 0))
      local poster = tw.fiber(client.post, client, article "p")
      tw.await_sleep(30)
      support.connect(t, listener):expect("DATE", "111")
      assert.is_false(poster:is_done())
      assert.matches("^441 It cannot be stored just now", poster:await())
    end
    t:expect_log "holds its lock"
    assert.matches("^240", client:post(article "p"))
  end)

  it("is not acknowledged before the store has it, nor if the store is full", function(t)
    local outcome, waiting = tw.future(), false
    local function add()
      waiting = true
      return nil, outcome:await(), "full"
    end
    local client = serve(t, { store = support.altered(support.site(t), { add = add }) })
    client:expect("POST", "340")
    client:write(article "p", ".\r\n")
    wait.till("the store", function() return waiting end)
    assert.is_true(client.peer:is_silent())
    outcome:resolve "/srv/news.db is full"
    assert.equal("441 It cannot be stored just now; try again later", client:read_line())
  end)
end)

describe("a filter of posts", function()
  it("may wait, change an article or refuse it", function(t)
    local client = serve(t, {
      filter = function(post, conn)
        tw.await_sleep(1)
        if post:get "Subject" == "spam" then return nil, "No spam, please" end
        if post:get "Subject" == "dull" then return false end
        post:add("X-Peer", conn:peer():match "^[^:]+")
      end,
    })
    assert.equal("441 No spam, please", client:post(article "spam"))
    assert.matches("^441", client:post(article "dull"))
    assert.matches("^240", client:post(article "p"))
    assert.equal("0 127.0.0.1\r\n", client:block("HDR X-Peer " .. id "p", "225"))
  end)

  it("cannot break the status line", function(t)
    local client = serve(t, { filter = function(post) return nil, post.body end })
    assert.equal("403 Internal fault", client:post(article("p", nil, "x\r\n240 ok\r\n")))
    t:expect_log "CR, LF or NUL"
    client = serve(t, { filter = function() return nil, ("é"):rep(400) end })
    local status = client:post(article "p")
    assert.is_true(#status <= 510 and utf8.len(status) > 50)
  end)
end)

describe("a moderated group", function()
  local function moderated(t, options)
    local client, site, listener = serve(t, options)
    assert(site.store.commit { { kind = "describe", group = "demo.one", status = "m" } })
    return client, listener
  end

  it("takes approval only from those who may give it", function(t)
    local rights = { { groups = "demo.one", approve = { "editor" } } }
    local client = moderated(t, support.with_logins { rights = rights })
    local approved = article("p", { Approved = "editor@example.org" })
    assert.equal("441 demo.one is moderated", client:post(article "p"))
    assert.equal("441 You may not approve articles in demo.one", client:post(approved))
    client:log_in "editor"
    assert.matches("^240", client:post(approved))
  end)

  it("hands other posts to the moderator", function(t)
    local queue = {}
    local function moderate(post, group) queue[group] = post:get "Subject" end
    local client = moderated(t, { moderate = moderate })
    assert.matches("^240", client:post(article("p", { Newsgroups = "demo.two,demo.one" })))
    assert.same({ ["demo.one"] = "p" }, queue)
    client:expect("STAT " .. id "p", "430")
  end)
end)
