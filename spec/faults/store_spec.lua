local news = require "spec.support.news"
local support = require "spec.nntp.support"
local sweep = require "spec.faults.sweep"

local LMTP =
  [[{ listen = "127.0.0.1:0", protocol = "lmtp", store = %q, recipients = { list = "demo.one" } }]]
local ENVELOPE = "LHLO mx\r\nMAIL FROM:<>\r\nRCPT TO:<list@example.org>\r\nDATA\r\n"

local SEARCH = [[
local store = assert(require("tidewheel.news").open %q)
return function(conn)
  local found = assert(store:search { query = assert(conn:read_line()), excerpts = true })
  local hit = found.hits[1] or { message_id = "none", excerpt = {} }
  conn:write(#found.hits, hit.message_id, table.concat(hit.excerpt, "*"):match "[^\r\n]*", "\r\n")
end
]]

describe("a store:", function()
  local site, delivery, search = nil, { calls = { "pwrite" } }, { calls = {} }

  before_each(function()
    site = news.site({}, "demo.one")
    support.import(site, "demo.two", { news.message("a", "A spring tide\n"), news.message "b" })
    delivery.server = LMTP:format(site.path)
    search.server = [[{ listen = "127.0.0.1:0", protocol = "search.lua" }]]
    search.files = { ["search.lua"] = SEARCH:format(site.path) }
  end)
  after_each(function() site:close() end)

  ---A mail server bounces a message after a 5xx, so no fault of ours may give one.
  local function next_answer(client)
    local line = assert(client:read_line())
    if line:find "^5" then sweep.wrong("the mail is bounced: %s", line) end
    assert(not line:find "^4")
    return line
  end

  local sent = 0
  function delivery.exchange(client)
    sent = sent + 1
    local name = "mail-" .. sent
    next_answer(client)
    client:write(ENVELOPE)
    repeat
    until next_answer(client):find "^354"
    client:write(news.message(name):gsub("\n", "\r\n") .. ".\r\n")
    sweep.expect("250", next_answer(client):sub(1, 3))
    if not site.store:find(news.id(name))[1] then sweep.wrong "accepted mail is lost" end
  end

  function search.exchange(client)
    sweep.expect("1<a@example.org>A spring *tide*", assert(client:ask "b:tide"):match "^.*%S")
  end

  sweep.specs(it, "a delivery over LMTP", delivery)
  sweep.specs(it, "a search", search)
end)
