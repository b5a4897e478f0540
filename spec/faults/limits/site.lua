--- One real worker that speaks every protocol, with default limits and a small Lua heap.
local files = require "spec.support.files"
local http = require "spec.support.http"
local json = require "tidewheel.json"
local news = require "spec.support.news"
local nntp = require "spec.nntp.support"
local peer = require "spec.support.peer"
local server = require "spec.support.server"
local tw = require "tidewheel"

local site = { HTTP = 1, NNTP = 2, LINES = 3, BALANCED = 4, FRAMES = 5, LMTP = 6, ROUTES = 7 }

local CONFIG = [[local store = %q
return { control = "control", max_memory = "16MiB", servers = {
  { listen = "127.0.0.1:0", protocol = "http", app = "app.lua" },
  { listen = "127.0.0.1:0", protocol = "nntp", store = store, posting = true,
    cleartext_login = true, users = function() return false end,
    rights = { { groups = "*", post = "local" } } },
  { listen = "127.0.0.1:0", protocol = "lines.lua" },
  { listen = "127.0.0.1:0", protocol = "lines.lua", proxy_protocol = { "127.0.0.1" } },
  { listen = "127.0.0.1:0", protocol = "frames.lua" },
  { listen = "127.0.0.1:0", protocol = "lmtp", store = store, recipients = { list = "demo.one" } },
  { listen = "127.0.0.1:0", protocol = "http", routes = {
    ["/"] = { app = "app.lua", max_body = "4KiB" },
    ["/archive/"] = { archive = store },
  } },
} }]]

local APP = [[
local http, tw = require "tidewheel.http", require "tidewheel"
local app, MEBIBYTE = http.router(), ("x"):rep(1 << 20)
local function read_body(req) return req:body() and 200 end
app:get("/", function() return 200 end)
app:get("/stats", function() return http.json(tw.stats()) end)
app:get("/large", function() return 200, {}, MEBIBYTE end)
app:post("/", read_body)
app:post("/ignore", function() return 200 end)
app:post("/never", function() tw.await_sleep(600000) end)
app:post("/json", function(req) return req:json() and 200 end)
app:post("/gzip", http.gunzip(read_body))
app:post("/form", http.max_body("1GiB", function(req) return req:form() and 200 end))
app:websocket("/socket", function(ws)
  for _ in ws:messages() do ws:send "taken" end
end)
app:websocket("/feed", function(ws)
  while ws:send(MEBIBYTE:sub(1, 32768)) do end
end)
return app
]]

local LINES = [[
local PIECE = ("x"):rep(32768)
return function(conn)
  while true do
    local line, _, failure = conn:read_line()
    if not line and failure ~= "too_long" then return end
    while line == "flood" and conn:write(PIECE) do end
    conn:write(failure or "taken", "\r\n")
  end
end
]]

local FRAMES = [[
local Line = require("tidewheel.frame").upto "\r\n"
return function(conn)
  while true do
    local line, _, failure = conn:read_frame(Line)
    conn:write(failure or "taken", "\r\n")
    if not line then return end
  end
end
]]

local function connect(started, index) return assert(peer.connect(started[index].address)) end

---The worker's `tw.stats()`.
function site.stats(started)
  local client <close> = connect(started, site.HTTP)
  return json.decode(http.get(client, "/stats").body)
end

---The store's writer comes with the first post, and stays. The article is for clients to fetch.
local function post_first_article(started)
  local client <close> = connect(started, site.NNTP)
  client:write("POST\r\n", nntp.article("first", nil, ("x\r\n"):rep(20000)), ".\r\nQUIT\r\n")
  local answers = client:read_all()
  assert(answers:find "\n240 ", answers .. started:log())
end

---Returns the server, with its `worker`'s id and the `news` that is to be closed after it.
function site.start()
  local store = tw.run(news.site, {}, "demo.one")
  local contents = { ["config.lua"] = CONFIG:format(store.path) }
  contents["app.lua"], contents["lines.lua"], contents["frames.lua"] = APP, LINES, FRAMES
  -- By default ASan keeps 256 MiB of freed memory, which would hide all else.
  local env = { ASAN_OPTIONS = "quarantine_size_mb=4:" .. (os.getenv "ASAN_OPTIONS" or "") }
  local started = server.start(contents, { env = env })
  local ok, failure = pcall(tw.run, post_first_article, started)
  if not ok then
    local _store <close> = store
    local _started <close> = started
    error(failure, 0)
  end
  local master = started.process.pid
  started.worker = tonumber(files.read(("/proc/%d/task/%d/children"):format(master, master)))
  started.news = store
  return started
end

return site
