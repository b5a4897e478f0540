local bytes = require "spec.support.bytes"
local client_of = require "spec.support.http"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local news = require "tidewheel.news"
local pages = require "spec.news.archive.pages"
local process = require "spec.support.process"
local support = require "spec.support.news"
local wait = require "spec.support.wait"

local it, get = loop.wrap(it), client_of.get
local archive, reply = pages.archive, pages.reply
local all, has, gunzip = pages.all, pages.has, pages.gunzip

local ATTACK = [[</pre></title>"'><script>document.title="owned"</script>]]

local MIXED = table.concat({
  "From: =?iso-8859-1?q?Gardien_du_phare_=E9teint?= <keeper@example.org>",
  "Subject: =?utf-8?b?5r2u?= =?koi8-r?q?=D0=D2=C9=CC=C9=D7?=",
  "Message-ID: <a/b?c@example.org>",
  "Date: 6 Mar 2023 09:10 +0100",
  "Content-Type: multipart/mixed; boundary=b",
  "",
  "--b",
  "Content-Type: text/plain; charset=windows-1252",
  "Content-Transfer-Encoding: quoted-printable",
  "",
  "5 =80, soft=",
  "ly (see https://example.org/a_(b)?c&d).",
  "> quoted",
  "--b",
  "Content-Type: text/html",
  "Content-Disposition: inline; filename*=utf-8''..%2F%C3%A9%22%0D%0A.html",
  "Content-Transfer-Encoding: base64",
  "",
  "PHNjcmlwdD4A/w==",
  "--b--",
  "",
}, "\n")

describe("the archive", function()
  it("decodes words, charsets and transfer encodings", function(t)
    local client = archive(t, { MIXED, support.message("plain", "caf\xE9\n") })
    local page = get(client, "/list/1").body
    has(page, ">潮прилив</h1>")
    has(page, ">Gardien du phare éteint</b>")
    has(page, "2023-03-06 09:10 +0100")
    has(page, '5 €, softly (see <a href="https://example.org/a_(b)?c&amp;d"')
    has(page, '</a>).</pre>\n<blockquote><pre dir="auto">&gt; quoted</pre>')
    has(get(client, "/list/2").body, "café")
  end)

  it("shows all of a run of padded words, of a long name and of many recipients", function(t)
    local words = "=?utf-8?b?w6k=?=\n =?UTF-8?B?5r0=?= =?utf-8?b?rg==?="
    local named = 'Content-Type: application/pdf; name="%s"\n'
    local many = "Cc: " .. ("crew@example.org,\n "):rep(100) .. "cook@example.org\n"
    local client = archive(t, {
      "From: keeper@example.org\nSubject: " .. words .. "\n" .. named:format(words) .. "\nx\n",
      support.message("long", "x\n", many .. named:format(("潮"):rep(100))),
    })
    has(get(client, "/list/1").body, ">é潮</h1>")
    has(get(client, "/list/1").body, "<bdi>é潮</bdi>")
    has(get(client, "/list/2").body, "cook@example.org")
    local disposition = get(client, "/list/2/part/1").headers["content-disposition"]
    has(disposition, "''" .. http.escape("潮"):rep(100))
  end)

  it("shows an enclosed message, however it is sent and whatever its addresses", function(t)
    local enclosed = "Content-Type: message/rfc822\n"
    local nested_groups = "To: " .. ("a:"):rep(400000) .. "\n\nwords\n"
    local client = archive(t, {
      support.message("groups", nested_groups, enclosed),
      support.message(
        "base64",
        "QTogYgoKd29yZHMK\n",
        enclosed .. "Content-Transfer-Encoding: base64\n"
      ),
      support.message(
        "digest",
        "--b\n\nA: b\n\nwords\n--b--\n",
        "Content-Type: multipart/digest; boundary=b\n"
      ),
      support.message("from-line", ">From keeper\nA: b\n\nwords\n", enclosed),
      support.message("stray-line", "A: b\nstray line\nC: d\n\nwords\n", enclosed),
      support.message("deep", (enclosed .. "\n"):rep(2000), enclosed),
    })
    for number = 1, 5 do
      has(get(client, "/list/" .. number).body, ">words</pre>")
    end
    assert.equal(nested_groups, (get(client, "/list/1/part/1").body:gsub("\r", "")))
    assert.equal(5, #all(get(client, "/list/6").body, "/part/"))
  end)

  it("gives an attachment exactly, as a download without an origin", function(t)
    local client = archive(t, { MIXED })
    local got = get(client, "/list/1/part/2")
    assert.equal("<script>\0\xFF", got.body)
    assert.equal("application/octet-stream", got.headers["content-type"])
    assert.equal(
      [[attachment; filename="___.html"; filename*=UTF-8''%C3%A9%22.html]],
      got.headers["content-disposition"]
    )
    assert.equal("nosniff", got.headers["x-content-type-options"])
    has(got.headers["content-security-policy"], "sandbox")
    assert.equal(404, get(client, "/list/1/part/3").status)
  end)

  it("keeps a sender's markup as text in Chromium, and in a feed that it can parse", function(t)
    local head = 'From: %s\nSubject: %s\x1B\xFF\nMessage-ID: <"<&@x>\nTo: %s\n\n'
    local text = head:format(ATTACK, ATTACK, ATTACK)
      .. ATTACK
      .. '\f http://a.example/"onclick="x javascript:x\n'
    local _, _, site = archive(t, { text })
    local page = [[<body><script>(async () => {
      for (const path of ["", "1", "1/thread", "feed.atom", "1/thread.atom"]) {
        const reply = await fetch("/list/" + path)
        const type = path.endsWith("atom") ? "text/xml" : "text/html"
        const dom = new DOMParser().parseFromString(await reply.text(), type)
        const clean = !dom.querySelector("script, parsererror, [onclick], [href^=javascript]")
        const shown = dom.documentElement.textContent.includes('"owned"</scr')
        document.body.append(clean && shown ? "+" : "-")
      }
    })()</script>]]
    local app = http.router():get("/*any", http.archive(site.store))
    local client, listener =
      client_of.serve(t, app:get("/~check", function() return http.html(page) end))
    has(process.chromium("http://" .. listener.address .. "/~check"), "</script>+++++<")
    has(get(client, "/list/1").headers["content-security-policy"], "default-src 'none'")
  end)

  it("shows broken, deep and large messages, or points to their source", function(t)
    local nested = ("x")
      :rep(2000)
      :gsub("()x", "Content-Type: multipart/mixed; boundary=b%1.\n\n--b%1.\n")
    local client = archive(t, {
      support.message("deep", "", nested),
      support.message("no-boundary", "words\n", "Content-Type: multipart/mixed; boundary=b\n"),
      support.message("charset", "words\n", "Content-Type: text/plain; charset=unheard-of\n"),
      support.message("large", ("line\n"):rep(50000) .. "end\n"),
      support.message("html", "<b>bold</b>\n", "Content-Type: TEXT/HTML\n"),
      support.message("forward", MIXED, "Content-Type: message/rfc822\n"),
    })
    for number, expected in ipairs {
      "only in its",
      ">words</pre>",
      "words",
      "line\nend",
      ">bold</pre>",
      "5 €",
    } do
      has(get(client, "/list/" .. number).body, expected)
    end
  end)

  it("shows 1,000 parts, 1 MiB of text and 20,000 dashed lines, and no more", function(t)
    local multipart = "Content-Type: multipart/mixed; boundary=b\n"
    local function parts(name, count, body)
      return support.message(name, ("--b\n\n" .. body .. "\n"):rep(count) .. "--b--\n", multipart)
    end
    local client = archive(t, {
      parts("most", 1000, "x"),
      parts("more", 1001, "x"),
      parts("dashes", 1, ("--\n"):rep(19998)),
      parts("more-dashes", 1, ("--\n"):rep(19999)),
      support.message("one-part", ("--\n"):rep(30000)),
      parts("long", 1, ("x"):rep(bytes.MiB)),
      parts("longer", 1, ("x"):rep(bytes.MiB + 1)),
    })
    for number, shown in ipairs { 1000, 1000, 1, 0, 1, 1, 0 } do
      local page = get(client, "/list/" .. number).body
      local is_cut = page:find("only in its", 1, true) ~= nil
      assert.same(
        { number, shown, number == 2 or number == 4 },
        { number, #all(page, "<pre dir"), is_cut }
      )
    end
  end)

  it("puts replies under their parents, even if references go round", function(t)
    local client =
      archive(t, { reply("c", "b"), reply("a", "c"), reply("d", "a"), reply("b", "a") })
    assert.same(
      { "4", "1", "2", "3" },
      all(get(client, "/list/3/thread").body, '<article id="m(%d+)"')
    )
  end)

  it("reaches every thread and every message of a long one through its pages", function(t)
    local messages = {}
    for n = 1, 420 do
      messages[n] = reply(n, n <= 300 and n - 1 or "none" .. n)
    end
    local client = archive(t, messages)
    local function follow(path, pattern, next_path)
      local found = {}
      while path do
        local page = get(client, path).body
        table.move(all(page, pattern), 1, #all(page, pattern), #found + 1, found)
        path = page:match 'rel="next" href="([^"]*)"'
        path = path and next_path .. path:gsub("^%.%./", "")
      end
      return found
    end
    local threads = follow("/list/", 'href="(%d+)/thread"', "/list/")
    assert.same({ 121, "420", "1" }, { #threads, threads[1], threads[121] })
    assert.equal(50, #all(get(client, "/list/").body, 'href="(%d+)/thread"'))
    assert.equal(100, #all(get(client, "/list/1/thread").body, "<article"))
    local members = follow("/list/1/thread", '<article id="m(%d+)"', "/list/")
    assert.same({ 300, "300" }, { #members, members[300] })
    has(get(client, "/list/250/thread").body, '<article id="m250"')
    assert.equal(300, #all(gunzip(get(client, "/list/7/thread.mbox.gz").body), "\nMessage%-ID"))
    local entries = all(get(client, "/list/7/thread.atom").body, "<id>mid:(%d+)@")
    assert.same({ 25, "300" }, { #entries, entries[1] })
    assert.equal(400, get(client, "/list/?before=x").status)
  end)

  it("gives curl the mbox that export writes, until it changes", function(t)
    local client, listener, site = archive(t, { MIXED, support.message("b", ">From here\n.\n") })
    local packed =
      process.curl("--http2-prior-knowledge", listener.address .. "/list/all.mbox.gz").stdout
    assert.equal(site:run({ "export", "list" }).stdout, gunzip(packed))
    local condition = "If-None-Match: " .. get(client, "/list/all.mbox.gz").headers.etag
    assert.equal(304, get(client, "/list/all.mbox.gz", condition).status)
    site:run { "remove", "list:1" }
    assert.equal(200, get(client, "/list/all.mbox.gz", condition).status)
    assert.equal(404, get(client, "/list/1/raw").status)
  end)

  it("makes an mbox of any size only as the client reads, and pages of a few articles", function(t)
    local reads, group =
      0, { name = "big", low = 1, high = 10000000, count = 10000000, created = 0 }
    local body = bytes.noise(40000):gsub("%c", "x")
    local client = client_of.serve(
      t,
      http.archive(news.store {
        group = function() return group end,
        groups = function() return {} end,
        find = function() return nil end,
        text = function(_, _, number)
          reads = reads + 1
          return support.message(number, body)
        end,
      })
    )
    has(get(client, "/big/").body, "10,000,000 messages")
    has(get(client, "/big/5/thread").body, 'id="m5"')
    assert.is_true(reads < 200)
    client:write(client_of.head "GET /big/all.mbox.gz")
    client_of.read_head(client)
    wait.steady(function() return reads end)
    assert.is_true(reads < 20000)
    assert.equal(0, require("tidewheel").stats().spool_bytes)
  end)

  it("finds a message by its id, with links that hold under a route", function(t)
    local _, _, site = archive(t, { MIXED })
    local _, listener = client_of.serve(t, http.router():get("/a/b/*c", http.archive(site.store)))
    local base = "http://" .. listener.address .. "/a/b/"
    for path, final in pairs {
      ["~id/a%2Fb%3Fc@example.org"] = "list/1",
      ["~id/%3Ca/b%3Fc@example.org%3E"] = "list/1",
      list = "list/",
    } do
      local result = process.curl("-fLo", "/dev/null", "-w", "%{url_effective}", base .. path)
      assert.same({ 0, base .. final }, { result.status, result.stdout })
    end
    has(process.curl(base .. "list/1/thread").stdout, 'href="../../~style.css?')
  end)

  it("does not name a hidden group in a crosspost's downloads", function(t)
    local site = t:own(support.site { open = support.message "open" })
    site:import { "open" }
    site:import({ "open" }, nil, "staff")
    local text = support.message("both", nil, "Newsgroups: staff,list\n")
    assert(site.store:add(require("tidewheel.news.mail.article").parse(text), { "staff", "list" }))
    local options = { archive = { store = site.store, groups = "list" } }
    local client = t:connect(t:listen(require("tidewheel.http").protocol, options))
    for _, shown in ipairs {
      get(client, "/list/2/raw").body,
      (gunzip(get(client, "/list/all.mbox.gz").body)),
    } do
      assert.matches("Newsgroups: list", shown)
      assert.not_matches("staff", shown)
    end
  end)

  it("hides by every path what a news server on the same file hides", function(t)
    local open, secret = support.message "open", reply("secret", "open")
    local site = t:own(support.site { open = open, both = support.mbox { open, secret } })
    site:import({ "both" }, nil, "staff")
    site:import({ "both" }, nil, "unlisted")
    site:import { "open" }
    local server = t:server {
      ["config.lua"] = ([[return { servers = {
        { listen = "127.0.0.1:0", protocol = "http", archive = { store = %q, groups = "*,!unl*" } },
        { listen = "127.0.0.1:0", protocol = "nntp", store = %q },
        { listen = "127.0.0.1:0", protocol = "nntp", store = %q, server_name = "other",
          rights = { { groups = "staff", read = "local" } } },
      } }]]):format(site.path, site.path, site.folder.path .. "/./news.db"),
    }
    local client = t:connect(server[1])
    local paths = [[/ ? /feed.atom /all.mbox.gz /1 /1/raw /1/part/1
      /1/thread /1/thread.atom /1/thread.mbox.gz]]
    for path in paths:gmatch "%S+" do
      local absent = get(client, "/absent" .. path)
      assert.equal(404, absent.status)
      assert.equal(absent.body, get(client, "/staff" .. path).body)
      assert.equal(absent.body, get(client, "/unlisted" .. path).body)
      local shown = get(client, "/list" .. path)
      assert.is_true(shown.status < 400)
      local text = path:find "gz$" and gunzip(shown.body) or shown.body
      assert.is_nil(text:find "secret" or text:find "staff")
    end
    assert.same({ "list" }, all(get(client, "/").body, 'href="./(%a+)/"'))
    assert.equal(404, get(client, "/~id/secret@example.org").status)
    assert.equal("../list/1", get(client, "/~id/open@example.org").headers.location)
  end)
end)

describe("the archive's front page", function()
  it("shows 200 groups, and links to those past that", function(t)
    local client, _, site = archive(t, { support.message "a" })
    local function create(first, last)
      local batch = {}
      for i = first, last do
        batch[#batch + 1] = { kind = "create", group = ("g.%03d"):format(i) }
      end
      assert(site.store.commit(batch))
    end
    local function page(target)
      local body = get(client, target).body
      return { select(2, body:gsub("<li>", "")), body:match 'rel="next" href="(.-)"' }
    end
    create(1, 199)
    assert.same({ 200 }, page "/")
    create(200, 200)
    assert.same({ 200, "?after=g.200" }, page "/")
    assert.same({ 1 }, page "/?after=g.200")
  end)
end)
