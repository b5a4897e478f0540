local disk = require "tidewheel.core.disk"
local files = require "spec.support.files"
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

---A client, a healthy one beside it, the site and the listener.
local function serve_watched(t, options)
  local client, site, listener = serve(t, options)
  return client, support.bystander(t, listener), site, listener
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
    local client, healthy = serve_watched(t)
    local body = "..\r\n...\r\n..profile\r\n\xff\xfe\r\n\r\n"
    local text = article("p", { ["Message-ID"] = false }, body) .. ".\r\n"
    for cut = #text - #body - 6, #text - 1 do
      client:expect("POST", "340")
      client:write(text:sub(1, cut))
      tw.await_sleep(1)
      client:write(text:sub(cut + 1))
      assert.equal(body, client:block("BODY " .. client:read_line():match "^240 (%S+)", "222"))
    end
    healthy:check()
  end)

  it("keeps dots at the edges of every buffer", function(t)
    local client, healthy = serve_watched(t)
    for shift = 0, 16 do -- the three lines take 17 bytes, so each byte falls on each edge
      local body = ("x"):rep(shift) .. "\r\n" .. ("..\r\n...\r\n..file\r\n"):rep(8000)
      assert.matches("^240", client:post(article(shift, nil, body)))
      assert.is_true(body == client:block("BODY " .. id(shift), "222"))
    end
    healthy:check()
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

  it("takes a header at each of its limits, and none just past one", function(t)
    local client, room = serve(t), (128 << 10) - #article("1", { To = "" }, "") + #"\r\n"
    for reason, make in pairs {
      ["Its header is too large"] = function(n) return article(1, { To = ("x"):rep(room + n) }) end,
      ["It has too many fields"] = function(n) return ("X: y\r\n"):rep(994 + n) .. article(2) end,
      ["It names too many groups"] = function(n)
        return article(3, { Newsgroups = "demo.one" .. (","):rep(99 + n):gsub("(),", ",g%1") })
      end,
      ["Its Message-ID is malformed"] = function(n)
        return article(4, { ["Message-ID"] = "<" .. ("x"):rep(246 + n) .. "@y>" })
      end,
    } do
      assert.equal("441 " .. reason, client:post(make(1)))
      assert.matches("^240", client:post(make(0)))
    end
  end)

  it("discards all of an article that is too large", function(t)
    local client, healthy, site = serve_watched(t)
    local text = article("p", nil, "")
    local body = ("QUIT\r\n"):rep(1000) .. ("x"):rep((1 << 20) - #text - 6002) .. "\r\n"
    assert.equal("441 It is over 1048576 bytes", client:post(text .. "x" .. body))
    client:expect("POST", "340")
    client:write(text, body:rep(2))
    healthy:check()
    client:expect(body .. ".", "441")
    assert.is_nil(site.store:find(id "p"))
    assert.matches("^240", client:post(text .. body))
  end)

  it("stops discarding at the limit, and needs no memory for it", function(t)
    local site = support.site(t)
    local config = [[return { control = "control", max_memory = "16MiB", servers = {
      { listen = "127.0.0.1:0", protocol = "nntp", store = %q, posting = true } } }]]
    local server = t:server { ["config.lua"] = config:format(site.path) }
    local healthy = support.bystander(t, server[1])
    t:baseline(server)
    local client, mebibyte = support.connect(t, server[1]), ("x"):rep((1 << 20) - 2) .. "\r\n"
    for _, case in ipairs { { 65, "441" }, { 66, "(closed)" } } do
      client:expect("POST", "340")
      for _ = 1, case[1] do
        client:write(mebibyte)
      end
      healthy:check()
      client:write ".\r\n"
      assert.equal(case[2], (client:read_line() or "(closed)"):match "%S+")
    end
  end)

  it("stores nothing if the sender leaves or stalls", function(t)
    local client, healthy, site, listener = serve_watched(t, { limits = { article_timeout = 200 } })
    for _, leave in ipairs { "shutdown", "reset", "getfd" } do
      client:expect("POST", "340")
      client:write(article("p", nil, "DATE\r\n"))
      client.peer[leave](client.peer)
      healthy:check()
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
    local client, healthy =
      serve_watched(t, { store = t:own(news.open(site.path, { lock_timeout = 1000 })) })
    do
      local _lock <close> = assert(disk.lock(site.path .. "-lock", 0))
      local poster = tw.fiber(client.post, client, article "p")
      tw.await_sleep(30)
      healthy:check()
      assert.is_false(poster:is_done())
      assert.matches("^441 It cannot be stored just now", poster:await())
    end
    t:expect_log "holds its lock"
    assert.matches("^240", client:post(article "p"))
  end)

  it("fails while the store is read-only, which is still served", function(t)
    local site = support.site(t)
    site.store:close()
    -- Permissions would not stop root. A write version that SQLite does not know stops anyone.
    local content = files.read(site.path)
    files.write(site.path, content:sub(1, 18) .. "\3" .. content:sub(20))
    local client, healthy = serve_watched(t, { store = t:own(news.open(site.path)) })
    assert.matches("^441 It cannot be stored just now", client:post(article "p"))
    healthy:check()
    t:expect_log "readonly database"
  end)

  it("is acknowledged only while it fits, when the store cannot grow", function(t)
    local site = support.site(t)
    local config = [[return { control = "control", servers = {
      { listen = "127.0.0.1:0", protocol = "nntp", store = %q, posting = true } } }]]
    local server = t:server({ ["config.lua"] = config:format(site.path) }, { file_size = 1 << 20 })
    local healthy = support.bystander(t, server[1])
    t:baseline(server)
    local client, acknowledged = support.connect(t, server[1]), 0
    for n = 1, 12 do
      local status = client:post(article(n, nil, ("x"):rep(100000) .. "\r\n"))
      assert.matches(site.store:find(id(n)) and "^240" or "^441 It cannot be stored", status)
      acknowledged = acknowledged + (status:find "^240" and 1 or 0)
    end
    healthy:check()
    assert.is_true(acknowledged > 0 and acknowledged < 12, acknowledged)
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
    local client, healthy = serve_watched(t, { filter = function(post) return nil, post.body end })
    assert.equal("403 Internal fault", client:post(article("p", nil, "x\r\n240 ok\r\n")))
    t:expect_log "CR, LF or NUL"
    healthy:check()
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
    local rights = { { groups = "demo.one", post = "anyone", approve = { "editor" } } }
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
