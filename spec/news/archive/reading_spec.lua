local client_of = require "spec.support.http"
local loop = require "spec.support.loop"
local pages = require "spec.news.archive.pages"
local process = require "spec.support.process"
local support = require "spec.support.news"

local it, get = loop.wrap(it), client_of.get
local archive, reply, all, has = pages.archive, pages.reply, pages.all, pages.has

local function titled(subject, text) return (text:gsub("Subject: [^\n]*", "Subject: " .. subject)) end

---The depth of each line of a page's outline, by its article's number.
local function depths(page)
  local found, depth = {}, -1
  for slash, tag in page:match('class="outline"(.-)<article'):gmatch "<(/?)([^>]*)>" do
    if tag == "ol" then depth = depth + (slash == "" and 1 or -1) end
    local number = tag:match '#m(%d+)"'
    if number then found[tonumber(number)] = depth end
  end
  assert.equal(-1, depth)
  return found
end

describe("a thread's page", function()
  it("has a series in its own order under its cover's title, whichever came first", function(t)
    local client = archive(t, {
      titled("[PATCH v2 10/10] tide: last", reply("p10", "cover")),
      titled("Re: [list] [PATCH v2 00/10] tide", reply("praise", "cover")),
      titled("[PATCH v2 00/10] tide", support.message "cover"),
      titled("[PATCH v2 2/10] tide: last", reply("p2", "cover")),
      titled("AW: [PATCH v2 2/10] tide:  last", reply("review", "p2")),
      support.message "another",
    })
    local page = get(client, "/list/1/thread").body
    assert.same({ "3", "4", "5", "1", "2" }, all(page, '<article id="m(%d+)"'))
    assert.same({ "[PATCH v2 00/10] tide" }, all(page, "<h1[^>]*>(.-)<"))
    local headings = { "[PATCH v2 2/10] tide: last", "[PATCH v2 10/10] tide: last" }
    assert.same(headings, all(page, "<h2[^>]*>(.-)<"))
    assert.same(headings, all(page:match "outline(.-)<article", ">(%[PATCH.-)<"))
    has(get(client, "/list/").body, ">[PATCH v2 00/10] tide</a>")

    local function neighbours(number)
      local body = get(client, "/list/" .. number).body
      return all(body, 'rel="(%a+" href="[^"]*)">[^<]* in thread')
    end
    assert.same({ 'prev" href="../list/5', 'next" href="../list/2' }, neighbours(1))
    assert.same({}, neighbours(6))
    has(get(client, "/list/5").body, 'in reply to <a href="../list/4">')
    has(page, 'in reply to <a href="#m4">')
    has(page, 'href="../../list/4">Permanent link')
  end)

  it("keeps the tree and the title at any depth, and on later pages", function(t)
    local messages = {}
    for n = 1, 120 do
      messages[n] = reply(n, n == 120 and 50 or n - 1)
    end
    local client = archive(t, messages)
    assert.equal(99, depths(get(client, "/list/1/thread").body)[100])
    local page = get(client, "/list/110/thread").body
    local found = depths(page)
    assert.same({ 0, 1, 2, 3, 2 }, { found[1], found[50], found[100], found[101], found[120] })
    assert.same({ "1" }, all(page, "<h1[^>]*>(.-)<"))
    has(page, "48 levels down")
    has(page, 'in reply to <a href="../../list/50">')
    has(page, 'rel="prev" href="../../list/1/thread"')
  end)
end)

describe("a message's page", function()
  it("colours a diff, and neither a list nor a signature", function(t)
    local diff = "--- a/f\n+++ b/f\n@@ -1,3 +1,2 @@ f()\n same\n--- <old>\n-older\n+new\n"
    local client =
      archive(t, { support.message("patch", "- item\n---\n" .. diff .. "-- \n2.39\n") })
    local page = get(client, "/list/1").body
    assert.same({
      'file">--- a/f\n+++ b/f\n',
      'hunk">@@ -1,3 +1,2 @@ f()\n',
      'same"> same\n',
      'removed">--- &lt;old&gt;\n-older\n',
      'added">+new\n',
    }, all(page, '<span class="(.-)</span>'))
    assert.same({ "- item\n---", "-- \n2.39" }, all(page, '<pre dir="auto">(.-)</pre>'))
  end)

  it("tells how to reply, with each address as one word for the shell", function(t)
    local head = 'From: "b@c, d" <a@example.org>\nTo: o\'$(x)`y`@example.org, A@example.org\n'
      .. "Cc: o'`y`@example.org\nList-Post: <mailto:list@example.org>\n"
      .. "Subject: a & b\nMessage-ID: <$HOME'&@x>\n\nText.\n"
    local client = archive(t, { head }, { newsreader = "nntps://news.example.org" })
    local page = get(client, "/list/1").body:gsub("&#39;", "'"):gsub("&amp;", "&")
    has(page, 'href="mailto:a@example.org?Cc=')
    has(page, ',list@example.org&Subject=Re%3A%20a%20%26%20b&In-Reply-To=%3C%24HOME%27%26%40x%3E"')
    local words = process.run { "sh", "-c", "printf '%s\\n'" .. page:match "git send%-email(.-)<" }
    has(words.stdout, "--in-reply-to=$HOME'&@x\n--to=a@example.org\n")
    has(words.stdout, "--cc=o'`y`@example.org\n--cc=list@example.org\nreply.txt")
    has(page, 'href="nntps://news.example.org/list"')
  end)

  it("names the news server beside it, but one on loopback only to readers there", function(t)
    local site = t:own(support.site { mbox = support.message "a" })
    site:import { "mbox" }
    local server = t:server {
      ["config.lua"] = ([[return { servers = {
        { listen = "127.0.0.1:0", protocol = "http", archive = %q },
        { listen = "127.0.0.1:0", protocol = "nntp", store = %q },
      } }]]):format(site.path, site.path),
    }
    t:connect(server[2]):read_line()
    has(
      process.curl(server[1].address .. "/list/1").stdout,
      "nntp://" .. server[2].address .. "/list"
    )
    local elsewhere =
      process.curl("-H", "Host: lists.example.org", server[1].address .. "/list/1").stdout
    has(elsewhere, "git send-email")
    assert.not_matches("nntp:", elsewhere)
  end)

  it("reads bare 8-bit fields in the body's charset, and labels the source with it", function(t)
    local text = support.message("a", "x\n", "Content-Type: text/plain; charset=koi8-r\n")
    local client = archive(t, { titled("\xD0\xD2\xC9\xCC\xC9\xD7", text) })
    has(get(client, "/list/").body, ">прилив<")
    assert.equal("text/plain; charset=koi8-r", get(client, "/list/1/raw").headers["content-type"])
  end)
end)

describe("a group's pages", function()
  it("lead back to newer threads by the way that they came", function(t)
    local messages = {}
    for n = 1, 240 do
      messages[n] = n % 2 == 1 and support.message(n) or reply(n, n - 1)
    end
    local client = archive(t, messages)
    local function follow(page, relation)
      local query = page:match('rel="' .. relation .. '" href="(.-)"')
      return query and get(client, "/list/" .. query).body
    end
    local function threads(page) return all(page, 'href="(%d+)/thread"') end
    local first = get(client, "/list/").body
    local second = follow(first, "next")
    assert.same(threads(second), threads(follow(follow(second, "next"), "prev")))
    assert.same(threads(first), threads(follow(second, "prev")))
    assert.is_nil(follow(follow(second, "prev"), "prev"))
  end)

  it("show an arrival and a removal at once, however lately they were read", function(t)
    local client, _, site = archive(t, { support.message "a", reply("b", "a", "Regretted.\n") })
    local function everything()
      local bodies = {}
      for path in ("? 1/thread feed.atom ?month="):gmatch "%S+" do
        bodies[#bodies + 1] = get(client, "/list/" .. path).body
      end
      return table.concat(bodies)
    end
    has(everything(), "Regretted")
    site:run { "remove", "list:2" }
    site:write("new", support.message("fresh", nil, "Date: 5 Feb 2021 10:00 +0000\n"))
    site:import { "new" }
    local after = everything()
    assert.not_matches("Regretted", after)
    assert.not_matches("2 messages, the last", after)
    has(after, 'dir="auto">fresh</a>')
    has(after, "?month=2021-02")
  end)

  it("reach every message of any month, in whatever order they were imported", function(t)
    local messages = {}
    for n, day in ipairs { "1 Mar 2021 00:00", "31 Dec 1999 23:59", "28 Feb 2021 23:59" } do
      messages[n] = support.message(n, nil, "Date: " .. day .. " +0000\n")
    end
    for n = 4, 110 do
      messages[n] = support.message(n, nil, "Date: 5 Feb 2021 10:00 +0000\n")
    end
    local client = archive(t, messages)
    local months = all(get(client, "/list/?month=").body, 'href="%?month=(.-)"')
    assert.same({ "2021-02", "2021-03", "1999-12" }, months)
    local page = get(client, "/list/?month=2021-02").body
    has(page, "Newer: March 2021")
    has(page, "Older: December 1999")
    local rest = get(client, "/list/" .. page:match('rel="next" href="(.-)"'):gsub("amp;", "")).body
    local numbers = all(page .. rest, '#m(%d+)"')
    assert.same({ 108, "3", "4" }, { #numbers, numbers[1], numbers[108] })
    assert.equal(400, get(client, "/list/?month=2021-13").status)
  end)
end)
