local news = require "spec.support.news"
local support = require "spec.nntp.support"
local sweep = require "spec.faults.sweep"

local SERVER = [[{ listen = "127.0.0.1:0", protocol = "nntp", store = %q, posting = true }]]
local BODY = (("text "):rep(14) .. "\r\n"):rep(40)

---These say that the server could not, and not that there is no such thing.
local FAILURES = { ["400"] = true, ["403"] = true, ["441"] = true }

local function expect_status(status, line)
  assert(line and not FAILURES[line:sub(1, 3)])
  sweep.expect(status, line:sub(1, #status))
end

local function block(client, command, status)
  expect_status(status, client:ask(command))
  local lines = {}
  repeat
    lines[#lines + 1] = assert(client:read_line())
  until lines[#lines] == "."
  return table.concat(lines, "\r\n")
end

describe("NNTP:", function()
  local site, reading, posting = nil, { calls = { "recv", "send" } }, { calls = { "pwrite" } }

  before_each(function()
    site = news.site({}, "demo.one")
    support.import(
      site,
      "demo.two",
      { news.message("a", BODY), news.message "b", news.message "c" }
    )
    reading.server, posting.server = SERVER:format(site.path), SERVER:format(site.path)
    reading.first = {} -- the answers before any fault
  end)
  after_each(function() site:close() end)

  function reading.exchange(client)
    expect_status("200", client:read_line())
    expect_status("211 3 1 3 demo.two", client:ask "GROUP demo.two")
    for command, status in pairs { ["ARTICLE 1"] = "220", ["OVER 1-3"] = "224" } do
      local text = block(client, command, status)
      reading.first[command] = reading.first[command] or text
      sweep.expect(reading.first[command], text)
    end
  end

  local function stored(id)
    local place = (site.store:find(id) or {})[1]
    local text = place and site.store:text(place.group, place.number)
    return text and (text:gsub("\n", "\r\n")) -- the store gives a post in LF lines
  end

  local posts = 0
  function posting.exchange(client)
    posts = posts + 1
    local name = "post-" .. posts
    expect_status("200", client:read_line())
    expect_status("340", client:ask "POST")
    client:write(support.article(name, nil, BODY), ".\r\n")
    local answer = client:read_line()
    local read, text = pcall(stored, news.id(name))
    if not read then sweep.wrong("the store cannot be read: %s", text) end
    if text or (answer or ""):find "^240" then sweep.expect(BODY, (text or ""):sub(-#BODY)) end
    expect_status("240", answer)
  end

  sweep.specs(it, "ARTICLE and OVER", reading)
  sweep.specs(it, "POST", posting)
end)
