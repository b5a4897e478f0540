--- The kinds of client. `run` makes one visit (see load.lua) of up to `requests` requests, which
--- are `pause` milliseconds apart on average.
local bytes = require "spec.support.bytes"
local http = require "spec.support.http"
local http2 = require "spec.support.http2"
local nntp = require "spec.nntp.support"
local posts = require "spec.soak.posts"
local site = require "spec.soak.site"
local tw = require "tidewheel"
local websocket = require "spec.support.websocket"
local zlib = require "zlib"

local random = math.random

local PIECES = ("1"):rep(2000) .. ("2"):rep(2000) .. ("3"):rep(2000)

---Each gives the text of a request, and the body of its reply.
local REQUESTS = {
  function() return http.head "GET /", "hello" end,
  function() return http.head "GET /file", site.FILE end,
  function() return http.head("GET /pieces", "Accept-Encoding: gzip"), PIECES end,
  function()
    local body = site.FILE:sub(1, random(30000))
    return http.post("/echo", body), body
  end,
  function()
    local n = random(1 << 40) -- always new, so that a cache without a bound grows
    local type, name = "Content-Type: application/json", ("X-%d: 1"):format(n)
    local request = http.post(("/users/%d?q=%d"):format(n, n), ('{"n":%d}'):format(n), type, name)
    return request, ('["%d","%d",%d]'):format(n, n, n)
  end,
}

local function check(visit, response, body)
  visit:expect(200, response.status, "the status")
  local is_gzip = response.headers["content-encoding"] == "gzip"
  visit:expect(body, is_gzip and zlib.inflate()(response.body) or response.body, "the body")
end

local function browse(visit)
  local client = visit:connect(visit.listener, visit.tls)
  visit:repeatedly(function()
    local request, body = REQUESTS[random(#REQUESTS)]()
    local response = http.exchange(client, request)
    check(visit, response, body)
    return response.headers.connection == "close" and visit:dismissed()
  end)
end

local function browse_http2(visit)
  local client = http2.client(visit:connect(visit.listener, visit.tls and { alpn = "h2" }))
  visit:repeatedly(function()
    local first, bodies = client.next_id, {}
    for i = 1, random(3) do
      local request
      request, bodies[i] = REQUESTS[random(#REQUESTS)]()
      client:write(request)
    end
    for i, body in ipairs(bodies) do
      local stream = client:stream(first + 2 * (i - 1))
      local function is_refused()
        return client.goaways[1] and client.goaways[#client.goaways].last < stream.id
      end
      client:await(function() return stream.ended or stream.reset or is_refused() end)
      if is_refused() then break end
      check(visit, client:response(stream), body)
      client:send(http2.window(0, math.max(stream.size, 1)))
      client.streams[stream.id] = nil
    end
    return client.goaways[1] and visit:dismissed()
  end)
end

local MESSAGES = {}
for i, size in ipairs { 1, 100, 2000, 70000 } do
  local data = bytes.noise(size, i)
  MESSAGES[i] = { data = data, frame = websocket.frame(websocket.BINARY, data) }
end

local function chat(visit)
  local client = websocket.open(visit:connect(visit.listener, visit.tls), "/ws")
  visit:repeatedly(function()
    local message = MESSAGES[random(#MESSAGES)]
    client:write(message.frame)
    local first, payload = websocket.read(client)
    if first == websocket.CLOSE then
      visit:expect(1001, (">I2"):unpack(payload), "the closing code")
      return visit:dismissed()
    end
    visit:expect(message.data, payload, "the echo")
  end)
end

---Asks, and says whether the answer has that status rather than being a goodbye.
local function command(visit, client, line, status)
  local answer = assert(client:ask(line), "no answer")
  if answer:find "^400 " then return not visit:dismissed() end
  visit:expect(status, answer:sub(1, 3), line:sub(1, 40))
  return answer
end

local function post(visit, client)
  if not command(visit, client, "POST", "340") then return true end
  local all = visit.load.posts
  local number = #all + 1
  all[number] = false
  all[number] = command(visit, client, posts.text(number) .. ".", "240") and true
  return not all[number]
end

local function read_news(visit, client)
  local number = random(#visit.load.posts + 1)
  if not visit.load.posts[number] then return false end
  if not command(visit, client, "BODY " .. posts.id(number), "222") then return true end
  visit:expect(posts.body(number), client:read_block(), "the article")

  local group = command(visit, client, "GROUP " .. site.GROUP, "211")
  local high = group and tonumber(group:match "^211 %d+ %d+ (%d+)")
  local low = group and math.max(high - 19, 1)
  if not (group and command(visit, client, ("OVER %d-%d"):format(low, high), "224")) then
    return true
  end
  visit:expect(
    high - low + 1,
    select(2, client:read_block():gsub("\tpost%-%d+\t", "")),
    "overview lines"
  )
end

local function use_news(visit)
  local client = nntp.connect(visit, visit.listener, visit.tls)
  visit:expect("200", assert(client.greeting, "no greeting"):sub(1, 3), "the greeting")
  visit:repeatedly(function() return (random(4) == 1 and post or read_news)(visit, client) end)
end

---A delivery joins the posts, so it is read, searched for and checked as they are.
local function deliver_mail(visit)
  local client = visit:connect(visit.listener, visit.tls)
  local function is_answered(line, status)
    local answer = assert(client:ask(line), "no answer")
    while answer:find "^2[25]0%-" or answer:find "^220 " do
      answer = assert(client:read_line(), "no answer")
    end
    if answer:find "^421 " then return not visit:dismissed() end
    visit:expect(status, answer:sub(1, 3), line:sub(1, 40))
    return true
  end
  visit:repeatedly(function()
    for _, line in ipairs { "LHLO mx", "MAIL FROM:<>", "RCPT TO:<list>", "DATA" } do
      if not is_answered(line, line == "DATA" and "354" or "250") then return true end
    end
    local all = visit.load.posts
    local number = #all + 1
    all[number] = false
    all[number] = is_answered(posts.text(number) .. ".", "250")
    return not all[number]
  end)
end

local function search(visit)
  local client = visit:connect(visit.listener, visit.tls)
  visit:repeatedly(function()
    local number = random(#visit.load.posts + 1)
    if not visit.load.posts[number] then return false end
    local response = http.get(client, ("/search?q=b:post_%d"):format(number))
    check(visit, response, posts.id(number))
    return response.headers.connection == "close" and visit:dismissed()
  end)
end

local function relay(visit)
  local client = visit:connect(visit.listener, visit.tls)
  visit:repeatedly(function()
    local line = ("x"):rep(random(2)) .. random(1 << 40)
    local answer = assert(client:ask(line), "no answer")
    if answer == "bye" then return visit:dismissed() end
    visit:expect(line, answer, "the frame")
  end)
end

---Most of the reply has to wait in the spool. One time in three, the client leaves halfway.
local function read_slowly(visit)
  local client = visit:connect(visit.listener, visit.tls)
  visit:repeatedly(function()
    client:write(http.head "GET /large")
    visit:expect(200, http.read_head(client).status, "the status")
    local step = #site.LARGE // 24
    for at = 1, #site.LARGE // (random(3) == 1 and 2 or 1), step do
      tw.await_sleep(visit.load.resting and 0 or 100)
      visit:expect(site.LARGE:sub(at, at + step - 1), client:read(step), "the body")
    end
  end)
end

local function write_slowly(visit)
  local client = visit:connect(visit.listener, visit.tls)
  visit:repeatedly(function()
    client:trickle(http.post("/echo", "slowly"), 15)
    check(visit, http.read(client), "slowly")
  end)
end

return {
  { name = "a browser", protocol = "HTTP/1.1", run = browse, requests = 20, pause = 40 },
  {
    name = "an HTTP/2 browser",
    protocol = "HTTP/2",
    run = browse_http2,
    requests = 20,
    pause = 80,
  },
  { name = "a WebSocket", protocol = "WebSocket", run = chat, requests = 40, pause = 50 },
  { name = "a newsreader", protocol = "NNTP", run = use_news, requests = 20, pause = 100 },
  { name = "a mail server", protocol = "LMTP", run = deliver_mail, requests = 5, pause = 400 },
  { name = "a searcher", protocol = "search", run = search, requests = 10, pause = 200 },
  { name = "a client with frames", protocol = "frames", run = relay, requests = 20, pause = 100 },
  { name = "a slow reader", protocol = "slow", run = read_slowly, requests = 1, pause = 300 },
  { name = "a slow writer", protocol = "slow", run = write_slowly, requests = 1, pause = 100 },
}
