local Article = require "tidewheel.news.mail.article"
local bytes = require "spec.support.bytes"
local client_of = require "spec.support.http"
local crypto = require "tidewheel.crypto"
local line_ends = require "tidewheel.news.mail.line_ends"
local loop = require "spec.support.loop"
local pages = require "spec.news.archive.pages"
local support = require "spec.support.news"
local tw = require "tidewheel"

local it, get = loop.wrap(it), client_of.get
local has = pages.has

local ATTACHMENT = bytes.noise(bytes.MiB // 2)
local MULTIPART = "Content-Type: multipart/mixed; boundary=b\n"
local BODY = "--b\n\nSee this.\n--b\nContent-Type: image/png\nContent-Transfer-Encoding: base64\n\n"
  .. crypto.base64(ATTACHMENT):gsub(("."):rep(76), "%0\n")
  .. "\n--b--\n"

local function same(expected, got) assert.is_true(expected == got, "the bytes differ") end

describe("a large message", function()
  it("is read from the store once for all its readers, by every path", function(t)
    local text = support.message("large", BODY, MULTIPART)
    local _, listener, site = pages.archive(t, { text })
    local copies, copy = 0, site.store.large.copy
    function site.store.large.copy(...)
      copies = copies + 1
      return copy(...)
    end
    local got = {}
    tw.nursery(function(nursery)
      for path in ("1 1/thread feed.atom 1/raw 1/part/2 all.mbox.gz"):gmatch "%S+" do
        nursery:spawn(function() got[path] = get(t:connect(listener), "/list/" .. path).body end)
      end
    end)
    assert.equal(1, copies)
    for _, path in ipairs { "1", "1/thread", "feed.atom" } do
      has(got[path], ">See this.</pre>")
    end
    has(got["1"], "524,288 bytes")
    same(text, got["1/raw"])
    same(ATTACHMENT, got["1/part/2"])
    same(text .. "\n", pages.gunzip(got["all.mbox.gz"]):match "\n(.*)")

    site:run { "remove", "list:1" }
    assert.equal(404, get(t:connect(listener), "/list/1/part/2").status)
  end)

  it("shows a long text that needs decoding", function(t)
    local fields = "Content-Type: text/html; charset=koi8-r\n"
    local client = pages.archive(t, { support.message("long", ("<p>\xD0\n"):rep(60000), fields) })
    assert.equal(60000, #pages.all(get(client, "/list/1").body, "п"))
  end)

  it("shows a message that it encloses", function(t)
    local enclosed = support.message("inner", BODY, MULTIPART)
    local client =
      pages.archive(t, { support.message("outer", enclosed, "Content-Type: message/rfc822\n") })
    has(get(client, "/list/1").body, "<dd>inner</dd>")
    has(get(client, "/list/1").body, ">See this.</pre>")
    same(enclosed, get(client, "/list/1/part/1").body)
    same(ATTACHMENT, get(client, "/list/1/part/3").body)
  end)

  it("is exact wherever its pieces are cut, and names no hidden group", function(t)
    local client, _, site = pages.archive(t, { support.message "a" }, { groups = "list" })
    assert(site.store.commit { { kind = "create", group = "staff" } })
    local body = ("From x\n>>From \n.\nFro\n"):rep(40000) .. "end\n"
    local text = support.message("large", body, "Newsgroups: staff,list\n")
    assert(site.store:add(Article.parse(text), { "staff", "list" }))
    local raw = get(client, "/list/2/raw").body
    local mbox = pages.gunzip(get(client, "/list/2/thread.mbox.gz").body)
    same(body, raw:match "\n\n(.*)")
    same(("\n" .. body):gsub("\n(>*From )", "\n>%1") .. "\n", mbox:match "\n(\n.*)")
    assert.is_nil((raw .. mbox):find("staff", 1, true))
  end)

  it("keeps its sender's CRs, and a last line without an end", function(t)
    local body = ("a\r\nb\nc\r\r\n"):rep(40000) .. "end"
    local site = t:own(support.site { one = support.message("large", body) })
    site:import { "one" }
    local client = client_of.serve(t, require("tidewheel.http").archive(site.store))
    same(site.store:text("list", 1), get(client, "/list/1/raw").body)
    for cut = 0, 9 do
      local restore, stored = line_ends.restorer "1 2", "a\r\nb\r\nc\r\nd\r\n"
      local joined = restore(stored:sub(1, cut), false) .. restore(stored:sub(cut + 1), true)
      assert.equal("a\nb\r\nc\r\nd\n", joined)
    end
  end)
end)
