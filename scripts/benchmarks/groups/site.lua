--- The parts of a web site, beside nginx with LuaJIT where that has the means. Over TLS they run
--- only when named.
local contenders = require "benchmarks.contenders"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"

---The format, for each number up to `count`.
local function numbered(count, format, separator)
  local items = {}
  for n = 1, count do
    items[n] = format:gsub("@", n):gsub("EVEN", tostring(n % 2 == 0))
  end
  return table.concat(items, separator)
end

local function get(path, field)
  return ("GET %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n"):format(
    path,
    field and field .. "\r\n" or ""
  )
end

local function post(path, field, body) return get(path, field):gsub("^GET", "POST") .. body end

local function typed(path, media_type, body)
  return post(path, ("Content-Type: %s\r\nContent-Length: %d"):format(media_type, #body), body)
end

local function chunks(count, piece)
  return ("%x\r\n%s\r\n"):format(#piece, piece):rep(count) .. "0\r\n\r\n"
end

local ROWS = "[" .. numbered(1000, '[@,"Port number @",@.25,EVEN]', ",") .. "]"
local FORM =
  typed("/form", "application/x-www-form-urlencoded", numbered(10, "field@=value+@", "&"))
local PART =
  '--XX\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%s\r\n--XX--\r\n'
local UPLOAD =
  typed("/upload", "multipart/form-data; boundary=XX", PART:format(("tide\n"):rep(100000)))
local CHUNKED = post("/length", "Transfer-Encoding: chunked", chunks(100, ("x"):rep(100)))
local COOKIES = get("/cookie", "Cookie: a=1; theme=dark; session=" .. ("0123456789abcdef"):rep(8))
local PAGE = numbered(100, "<tr><td>@<td>Port number @")
local EVENTS = chunks(1, ("data: high water\n\n"):rep(100))

---Each has a name, a title, a request and the body of its reply.
local PARTS = {
  { "routes", "One of 300 routes, with two parameters", get "/api/things250/quay/items/42", "42" },
  { "encode", "1,000 rows as JSON", get "/rows", ROWS },
  {
    "decode",
    "1,000 rows from JSON",
    typed("/rows", "application/json", ROWS),
    "1000",
    target = 2,
  },
  { "post", "A request body of 5 bytes", typed("/length", "text/plain", "tides"), "5" },
  { "form", "A form of ten fields", FORM, "value 10" },
  { "chunks", "A request body in 100 chunks", CHUNKED, "10000" },
  { "cookie", "A cookie read and one set", COOKIES, "dark" },
  { "pieces", "A reply in 100 pieces", get "/pieces", chunks(100, "a piece of a reply\n") },
  { "layers", "Five layers of middleware", get "/layered", "5", alone = true },
  { "upload", "A form with a 500 KB file", UPLOAD, "500000", alone = true },
  { "template", "A template of 100 rows", get "/page", PAGE, alone = true },
  { "events", "100 server-sent events", get "/events", EVENTS, alone = true },
  {
    "client",
    "A request that makes and serves another",
    get "/fetch",
    "Hello, World!",
    alone = true,
  },
}

local cases = {}
for _, tls in ipairs { false, true } do
  for _, part in ipairs(PARTS) do
    local work = { http = true, request = part[3], reply = part[4], tls = tls, connections = 64 }
    cases[#cases + 1] = {
      name = (tls and "tls_site." or "site.") .. part[1],
      title = part[2] .. (tls and ", over TLS" or ""),
      contenders = {
        contenders.tidewheel('protocol = "http", app = "@/tidewheel_site.lua"', tls),
        not part.alone and contenders.nginx("nginx_site.conf", tls) or nil,
      },
      measure = measures.cpu(load.wrk, work),
      ratios = not tls and part.target and { nginx = part.target } or nil,
      on_request = tls,
    }
  end
end

return cases
