--- HTTP/1.1, beside nginx with LuaJIT, and for the simplest replies beside Bun.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"

local MIB = 1 << 20
local CLOSE = "Connection: close\r\n"
local BROWSER_FIELDS = table.concat({
  "Connection: keep-alive",
  'sec-ch-ua: "Chromium";v="156", "Not(A:Brand";v="24"',
  "sec-ch-ua-mobile: ?0",
  'sec-ch-ua-platform: "Linux"',
  "Upgrade-Insecure-Requests: 1",
  "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    .. "Chrome/156.0.0.0 Safari/537.36",
  "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
  "Sec-Fetch-Site: same-origin",
  "Sec-Fetch-Mode: navigate",
  "Sec-Fetch-User: ?1",
  "Sec-Fetch-Dest: document",
  "Referer: https://www.example.org/articles/tides?page=2",
  "Accept-Encoding: gzip, deflate, br, zstd",
  "Accept-Language: en-GB,en;q=0.9",
  "Cookie: theme=dark; session=" .. ("0123456789abcdef"):rep(8),
  "",
}, "\r\n")

local MEDIUM, LARGE = files.numbered_lines("medium", MIB), files.numbered_lines("large", 8 * MIB)

---Completes a workload, which by default asks for /hello.
local function workload(work)
  work.http, work.reply = true, work.reply or "Hello, World!"
  work.request = ("%s %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n"):format(
    work.body and "POST" or "GET",
    work.path or "/hello",
    work.body and "Content-Length: " .. #work.body .. "\r\n" or work.fields or ""
  ) .. (work.body or "")
  return work
end

local cases = {}

local function add(name, title, work, measure, target)
  target.name, target.title, target.measure = "http." .. name, title, measure
  target.contenders = {
    contenders.tidewheel('protocol = "http", app = "@/tidewheel_http.lua"', work.tls),
    contenders.nginx("nginx.conf", work.tls),
  }
  cases[#cases + 1] = target
end

local function cpu(name, title, ratio, generator, work)
  add(name, title, work, measures.cpu(generator, workload(work)), { ratios = { nginx = ratio } })
end

local function memory(name, title, target, measure, work)
  add(name, title, work, measure(workload(work)), target)
end

---Gives the last case a further peer.
local function beside(peer) table.insert(cases[#cases].contenders, peer) end

local BUN = contenders.bun "bun_http.js"

cpu("hello", "HTTP hello, one at a time", 1.5, load.wrk, {})
beside(BUN)
beside(
  contenders.server("bare C loop", function(port) return { "build/floor", tostring(port) } end)
)
cpu("pipelined", "HTTP hello, pipelined by 16", 5, load.h2load, { depth = 16 })
beside(BUN)
cpu("tls", "HTTP hello over TLS", 1.8, load.wrk, { tls = true })
cpu("browser", "HTTP hello with a browser's headers", 1, load.wrk, { fields = BROWSER_FIELDS })
cpu("json", "HTTP hello as JSON", 2, load.wrk, {
  path = "/json",
  reply = '{"message":"Hello, World!"}',
})
cpu("connect", "A new connection for each request", 1, load.wrk, {
  fields = CLOSE,
  reconnect = true,
})
cpu("handshake", "A full TLS handshake for each request", 1, load.loadgen, {
  fields = CLOSE,
  reconnect = true,
  tls = true,
})
cpu("upload", "A 1 MiB request body", 1, load.wrk, {
  path = "/length",
  body = MEDIUM,
  reply = tostring(MIB),
})
cpu("download", "A 1 MiB response body", 1, load.wrk, { path = "/body/medium", reply = MEDIUM })

memory("idle", "HTTP, each of 10,000 idle connections", { at_most = 330 }, measures.idle_memory, {
  connections = 10000,
})
memory(
  "idle_tls",
  "HTTPS, each of 10,000 idle connections",
  { ratios = { nginx = 1 } },
  measures.idle_memory,
  {
    connections = 10000,
    tls = true,
  }
)
memory(
  "stall",
  "100 clients stall on 8 MiB each",
  { at_most = 16 * MIB },
  measures.stalled_memory,
  {
    connections = 100,
    path = "/body/large",
    reply = LARGE,
  }
)

return cases
