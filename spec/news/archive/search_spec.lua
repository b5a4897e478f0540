local client_of = require "spec.support.http"
local files = require "spec.support.files"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local news = require "tidewheel.news"
local postgres = require "spec.support.postgres"
local process = require "spec.support.process"
local support = require "spec.support.news"
local tw = require "tidewheel"
local zlib = require "zlib"

local it, get, escape = loop.wrap(it), client_of.get, require("tidewheel.http.message.url").escape

local function mail(name, day, fields, body)
  local head = "Message-ID: <%s@example.org>\nDate: %d Mar 2023 12:00 +0000\n%s\n\n"
  return head:format(name, day, fields) .. body
end

local DIFF = "diff --git a/mm/ebb.c b/mm/ebb.c\n--- a/mm/ebb.c\n+++ b/mm/ebb.c\n"
  .. "@@ -1 +1 @@ int drain(void)\n-low\n+high\n"

-- They arrive out of the order of their dates.
local MAIL = {
  mail(
    "c",
    3,
    "Subject: Re: Spring tide\nFrom: bo@sea.example\nIn-Reply-To: <a@example.org>",
    "> high water\nAgreed.\n"
  ),
  mail(
    "a",
    1,
    "Subject: Spring tide\nFrom: Al <al@bay.example>\nTo: list@example.org\nCc: Cy <cy@x>",
    "At high water <b> moor.\n"
  ),
  mail("p", 5, "Subject: [PATCH] mm: ebb\nFrom: al@bay.example", "The water is high.\n" .. DIFF),
  mail(
    "u",
    4,
    "Subject: =?utf-8?q?Mar=C3=A9e?=\nContent-Transfer-Encoding: base64",
    "5r2u5rGQ6KGoIFN0cmHDn2Ug0J/RgNC40LvQuNCy\n"
  ),
  mail("100%25/x", 2, "Subject: Long", ("the wind "):rep(9000) .. "the lighthouse\n"),
}

local function names(mbox)
  local list = {}
  for name in mbox:gmatch "\nMessage%-I[Dd]: <(.-)@" do
    list[#list + 1] = name
  end
  return table.concat(list, " ")
end

local function found(store, query, options)
  options = options or {}
  options.query = query
  local list = {}
  for index, hit in ipairs(assert(store:search(options)).hits) do
    list[index] = hit.message_id:match "^<(.*)@"
  end
  return table.concat(list, " ")
end

-- stylua: ignore
local QUERIES = {
  water = "p c a", ["WATER high"] = "p c a", ['"high water"'] = "c a", ["“high water”"] = "c a",
  ['nq:"high water"'] = "a", ["q:water"] = "c", ["b:spring"] = "", ["s:spring"] = "c a",
  ["f:al@bay.example"] = "p a", ["t:list"] = "a", ["c:cy"] = "a", ["t:cy"] = "", ["a:cy"] = "a",
  ["dfn:mm/ebb.c"] = "p", ["dfn:mm/*"] = "p", ["dfn:water"] = "", ["dfhh:drain"] = "p",
  ["m:100%25/x@example.org"] = "100%25/x", ["mid:<a@example.org>"] = "a", ["mid:a@example"] = "",
  ["water AND NOT s:re"] = "p a", ["water -agreed -moor"] = "p", ["NOT water"] = "u 100%25/x",
  ["moor OR agreed"] = "c a", ["s:(ebb OR long) OR moor"] = "p 100%25/x a",
  ["moor OR NOT (water OR wind)"] = "u a", ['water NOT "high water"'] = "p",
  ["d:20230302..20230304"] = "u c 100%25/x", ["water d:2023-03-03"] = "c", ["d:..2023-03-01"] = "a",
  ["(water) AND dt:20230303120001.."] = "p", ["d:2023-03 moor"] = "a", ["d:2.days.ago.."] = "",
  maree = "u", ["MARÉE"] = "u", strasse = "u", ["прилив"] = "u", ["潮汐"] = "u", ["汐潮"] = "",
  ["lightho*"] = "100%25/x", lightho = "", ["прил*"] = "u", ["drain()"] = "p", ["moor) '"] = "a",
  ['"the lighthouse"'] = "100%25/x", -- past what a tsvector has positions for
  ["'; DROP TABLE words; --"] = "", ["list:moor NEAR(a b) ^c {d}"] = "", ["moor:* & !\\"] = "a",
  [("-(moor OR wind "):rep(8) .. "x"] = "p u c 100%25/x",
}

-- stylua: ignore
local REFUSED = {
  ["a OR"] = "OR needs something", ["++"] = "no letter", ["d:soon"] = "not a date",
  ["d:2023-13"] = "not a date",
  ["a OR d:2023"] = "under OR", ["a*"] = "at least 3", ["dfa:x"] = "not indexed",
  [("("):rep(9)] = "deep", [("a "):rep(257)] = "256 words", [("a"):rep(5000)] = "4096 bytes",
}

describe("search", function()
  local cluster
  setup(function() cluster = postgres.start() end)
  teardown(function() cluster:close() end)

  local function run(...) return process.output { process.TIDEWHEEL, "news", ... } end

  for engine, place in pairs {
    SQLite = function(folder) return folder.path .. "/news.db" end,
    PostgreSQL = function() return cluster:database() end,
  } do
    local function filled(t, groups)
      local folder = t:own(files.folder())
      local name = place(folder)
      for _, group in ipairs(groups) do
        folder:write("mbox", support.mbox(group[2]))
        run("import", name, group[1], folder.path .. "/mbox")
      end
      return t:own(assert(news.open(name))), name
    end

    it("finds what each query means, newest first, in " .. engine, function(t)
      local store = filled(t, { { "list", MAIL } })
      for query, expected in pairs(QUERIES) do
        assert.equal(expected, found(store, query), query)
      end
      for query, reason in pairs(REFUSED) do
        local _, problem, code = store:search { query = query }
        assert.equal("bad_query", code, query)
        assert.matches(reason, problem, 1, true)
      end
    end)

    it("answers or refuses any text as a query, in " .. engine, function(t)
      local store, pieces = filled(t, { { "list", MAIL } }), { " ", " ", "\0", "\255", "\204\129" }
      for piece in
        ([[( ) NOT OR AND - + " ' \ * : & ! < > s: b: d: mid: tide é 潮 2024 .. 0000]]):gmatch "%S+"
      do
        pieces[#pieces + 1] = piece
      end
      math.randomseed(1)
      for _ = 1, 300 do
        local query = ""
        for _ = 1, math.random(8) do
          query = query .. pieces[math.random(#pieces)]
        end
        local result, _, code = store:search { query = query, excerpts = true }
        assert(result or code == "bad_query", query)
      end
    end)

    it("follows posts, crossposts, removals and drops in " .. engine, function(t)
      local store, name = filled(t, { { "list", MAIL }, { "other", { MAIL[2] } } })
      assert.equal("a", found(store, "water", { groups = { "other" } }))
      assert(store:add(support.article("new", "Slack water.\n"), { "other" }))
      assert.equal("new", found(store, "slack"))
      run("remove", name, "p@example.org")
      run("drop", name, "list", "--force")
      assert.equal("a new", found(store, "water"))
      assert.equal("", found(store, "water", { groups = { "list" } }))
    end)

    it("pages past the latest articles, and cuts a costly query short, in " .. engine, function(t)
      local messages, costly = {}, {}
      for n = 1, 500 do
        messages[n] =
          mail(n, 1, "Subject: s", ("ebb flood "):rep(300) .. (n % 90 == 0 and "rare\n" or "\n"))
      end
      local store = filled(t, { { "list", messages } })
      assert.equal("450 360 270 180 90", found(store, "rare"))
      local second = store:search({ query = "rare", limit = 2 }).hits[2]
      assert.equal("270 180", found(store, "rare", { before = second.key, limit = 2 }))
      for n = 1, 12 do
        costly[n] = '"' .. ("ebb flood "):rep(n) .. 'flood"'
      end
      local query = table.concat(costly, " OR ")
      assert.equal("timeout", select(3, store:search { query = query, timeout = 1 }))
      assert.equal("500", found(store, "ebb", { limit = 1 }))
    end)

    local function format_1(t)
      local folder = t:own(files.folder())
      local name, fixture = place(folder), engine == "SQLite" and "news.db" or "postgres.sql"
      local old = process.output { "gzip", "-dc", "spec/news/format1/" .. fixture .. ".gz" }
      if engine == "SQLite" then
        folder:write("news.db", old)
      else
        cluster:sql(old, name)
      end
      return name, folder
    end

    it("is not added to a store of format 1 by `check`, in " .. engine, function(t)
      local name, folder = format_1(t)
      local function contents()
        if engine == "SQLite" then return files.read(name) end
        return cluster:sql("SELECT version FROM tidewheel_news.format", name)
      end
      local before = assert(contents())
      local config =
        'return { servers = { { listen = "127.0.0.1:0", protocol = "nntp", store = %q } } }'
      folder:write("config.lua", config:format(name))
      local result = process.tidewheel { "check", folder.path .. "/config.lua" }
      assert.matches(
        engine == "SQLite" and "is valid" or "older format",
        result.stdout .. result.stderr
      )
      assert.is_true(before == contents())
    end)

    it("finds a path that has a space, or that git has quoted, in " .. engine, function(t)
      local diff =
        '--- /dev/null\n+++ "b/caf\\303\\251 log.c"\t\n--- a/my tide.c\t\n+++ b/my tide.c\t\n'
      local store = filled(t, { { "list", { mail("q", 1, "Subject: Paths", diff) } } })
      for _, path in ipairs { "café log.c", "my tide.c" } do
        assert.equal(1, #store:search({ query = ('dfn:"%s"'):format(path) }).hits, path)
      end
    end)

    it("indexes a store of format 1 while it is served, in " .. engine, function(t)
      local store = t:own(assert(news.open((format_1(t)))))
      assert.same({ hits = {}, is_partial = true }, store:search { query = "posted" })
      local client = client_of.serve(t, http.archive(store))
      assert.equal(200, get(client, "/tides/7").status)
      while store:search({ query = "" }).is_partial do
        tw.yield()
      end
      assert.equal(14, #store:search({ query = "" }).hits)
      assert.matches("tides/7", get(client, "/all/?q=posted").body)
    end)
  end
end)

describe("the archive", function()
  local function archive(t, options)
    local secret = mail("s", 9, "Subject: Secret water\nIn-Reply-To: <a@example.org>", "Hush.\n")
    local aside = mail("o", 6, "Subject: Aside\nIn-Reply-To: <a@example.org>", "From here.\n")
    local site = t:own(support.site {
      list = support.mbox(MAIL),
      other = support.mbox { MAIL[2], (aside:gsub("\nFrom ", "\n>From ")) },
      private = support.mbox { MAIL[2], secret },
    })
    for _, group in ipairs { "private", "list", "other" } do
      site:import({ group }, nil, group)
    end
    options = options or {}
    options.groups = "*,!private"
    local client, listener = client_of.serve(t, http.archive(site.store, options))
    return client, listener, site
  end

  local function mailbox(client, path) return names((zlib.inflate()(get(client, path).body))) end

  it("shows results with excerpts, as a feed and as an mbox", function(t)
    local client = archive(t)
    local page = get(client, "/list/?q=" .. escape '"high water"').body
    assert.matches("At <mark>high water</mark> &lt;b&gt; moor.", page, 1, true)
    assert.not_matches("PATCH", page)
    assert.not_matches("<script", get(client, "/all/?q=" .. escape "<script>").body)
    assert.equal(3, select(2, get(client, "/all/?q=water&x=A").body:gsub("<entry>", "")))
    assert.equal("p c a", mailbox(client, "/all/?q=water&x=m"))
    assert.equal("c a", mailbox(client, "/list/?q=moor&x=m&t=1"))
    assert.equal("c a o", mailbox(client, "/all/?q=agreed+OR+moor&x=m&t=1"))
    assert.equal(404, get(client, "/list/?q=aside&x=m").status)
    assert.equal(400, get(client, "/list/?q=a+OR").status)
    assert.equal(400, get(client, "/list/?q=%FF").status)
  end)

  it("finds nothing of a hidden group, among however many others", function(t)
    local client, _, site = archive(t)
    for _ = 1, 2 do
      for _, path in ipairs { "/all/?q=water", "/?q=water", "/all/new.atom", "/all/a@example.org/T/" } do
        local body = get(client, path).body
        assert.matches("Spring tide", body)
        assert.is_nil(body:find "Secret" or body:find "private", path)
      end
      for _, path in ipairs {
        "/all/s@example.org/",
        "/list/s@example.org/raw",
        "/private/?q=water",
        "/all/?q=hush&x=m",
      } do
        assert.equal(404, get(client, path).status, path)
      end
      for n = 1, 70 do
        site.store.commit { { kind = "create", group = "g" .. n } }
      end
    end
  end)

  it("answers at public-inbox's addresses", function(t)
    local client = archive(t, { inboxes = { old = "list" } })
    for _, inbox in ipairs { "list", "all", "old" } do
      for _, ending in ipairs { "", "raw", "T/", "t/", "t.atom", "t.mbox" } do
        local path = ("/%s/c@example.org/%s"):format(inbox, ending)
        assert.matches("Agreed", get(client, path).body, 1, true)
      end
      assert.matches("Agreed", get(client, "/" .. inbox .. "/new.atom").body)
    end
    assert.equal("c a", mailbox(client, "/list/a@example.org/t.mbox.gz"))
    assert.equal("c a o", mailbox(client, "/all/c@example.org/t.mbox.gz"))
    for path, location in pairs {
      ["/list/a@example.org"] = "list/a@example.org/",
      ["/list/a@example.org/T"] = "list/a@example.org/T/",
      ["/list/o@example.org/raw"] = "other/o@example.org/raw",
      ["/r/o@example.org"] = "other/o@example.org/",
      ["/o@example.org"] = "other/o@example.org/",
    } do
      assert.equal("http://example.org/" .. location, get(client, path).headers.location)
    end
  end)

  it("takes ids with a percent sign or slashes, in the address and in the search box", function(t)
    local ids, messages = { "1%41@x", "50%@x", "a/b@x", "c@x/", "d//T@x", "e?f@x", "7" }, {}
    for index, id in ipairs(ids) do
      messages[index] = ("Message-ID: <%s>\nSubject: s\n\nBody %d.\n"):format(id, index)
    end
    local site = t:own(support.site { mbox = support.mbox(messages) })
    site:import { "mbox" }
    local client = client_of.serve(t, http.archive(site.store))
    for index, id in ipairs(ids) do
      for _, spelling in ipairs { escape(id), id ~= "50%@x" and id or nil } do
        assert.matches("Body " .. index, get(client, "/list/" .. spelling .. "/").body, 1, true)
      end
      local location = get(client, "/all/?q=" .. escape(" <" .. id .. "> ")).headers.location
      assert.equal("../list/" .. index, location)
    end
  end)

  it("follows a pasted link, however its @ is written", function(t)
    local client = archive(t)
    for _, at in ipairs { "@", "%40" } do
      local link = "https://lists.example.org/all/p" .. at .. "example.org/"
      assert.equal("../list/3", get(client, "/all/?q=" .. escape(link)).headers.location)
    end
  end)

  it("numbers attachments as public-inbox does", function(t)
    local function multipart(kind, ...)
      local line = "\n--" .. kind
      local head = ("Content-Type: multipart/%s; boundary=%s\n"):format(kind, kind)
      return head .. line .. "\n" .. table.concat({ ... }, line .. "\n") .. line .. "--\n"
    end
    local named = "Content-Disposition: attachment; filename=log.txt\n\n"
    local tree = multipart(
      "mixed",
      multipart("alternative", "\nplain", "Content-Type: text/html\n\nrich"),
      named .. "first",
      named .. "second",
      "Content-Type: message/rfc822\n\nSubject: s\n\ninner"
    )
    local site =
      t:own(support.site { mbox = support.mbox { "Message-ID: <m@x>\nSubject: s\n" .. tree } })
    site:import { "mbox" }
    local client = client_of.serve(t, http.archive(site.store))
    for name, content in pairs {
      ["1.1-a.txt"] = "plain",
      ["1.2-a.bin"] = "rich",
      ["2-log.txt"] = "first",
      ["3-log.txt"] = "second",
      ["4.1-a.txt"] = "inner",
    } do
      assert.equal(content, get(client, "/list/m@x/" .. name).body)
    end
    assert.equal(404, get(client, "/list/m@x/5-log.txt").status)
  end)

  it("serves b4 and lei", function(t)
    local client, listener, site = archive(t)
    local unfit = "Message-ID: <q@host.(none)>\nSubject: [PATCH] q\nFrom: al@bay.example\n\n"
    site.folder:write("odd", support.mbox { unfit .. DIFF })
    site:import({ "odd" }, nil, "list")
    assert.matches("reply%-to=%S*q@host.%(none%)", get(client, "/list/6").body)
    local top, home = "http://" .. listener.address .. "/", site.folder.path
    local function tool(script)
      local result = tw.execute {
        "env",
        "HOME=" .. home,
        "XDG_RUNTIME_DIR=" .. home,
        "no_proxy=*",
        "sh",
        "-ec",
        "cd; " .. script,
        top,
      }
      assert(result.ok, result.stderr)
      return result.stdout
    end
    tool 'git config --global b4.midmask "$0list/%s"; git config --global user.email me@example.org'
    assert.equal("c a", names(tool "b4 -n mbox -o - a@example.org"))
    assert.matches("+high", tool "b4 -n am -o - p@example.org", 1, true)
    assert.matches("+high", tool "b4 -n am -o - 'q@host.(none)'", 1, true)
    local lei = 'trap "lei daemon-kill" EXIT; lei q --no-import-remote -O "$0all/" -f mboxrd water'
    local fetched = {}
    for name in names(tool(lei)):gmatch "%S+" do
      fetched[#fetched + 1] = name
    end
    table.sort(fetched) -- lei's workers finish in any order
    assert.same({ "a", "c", "p" }, fetched)
  end)
end)
