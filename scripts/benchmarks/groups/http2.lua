--- HTTP/2 over TLS, beside nginx with LuaJIT, on the routes of the HTTP/1.1 cases.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"
local process = require "benchmarks.process"

local HELLO = "Hello, World!"

local function url(server, work) return ("https://127.0.0.1:%d%s"):format(server.port, work.path) end

---h2load goes by status and length, so curl compares the bytes.
local function check_reply(server, work)
  local command = { "curl", "-qsSk", "--noproxy", "*", "-w", "%{http_version}", url(server, work) }
  if work.upload then
    table.move({ "--data-binary", "@" .. work.upload }, 1, 2, #command + 1, command)
  end
  assert(process.run(command, load.GRACE) == work.reply .. "2", "a wrong reply, or not HTTP/2")
end

local function cpu(work)
  work.http2, work.tls, work.request = true, true, "GET " .. work.path
  local measure = measures.cpu(load.h2load, work)
  function measure.warm_up(server) check_reply(server, work) end
  return measure
end

---Each client asks twice, and the memory is read when all of them are in between.
local function idle_memory(work)
  local function sample(server)
    local before = server:resident_bytes()
    local clients <close> = load.start(
      "h2load",
      "-c" .. work.connections,
      "-n" .. 2 * work.connections,
      "--rate=" .. work.connections // 100,
      "--rate-period=20ms",
      "--rps=0.2",
      url(server, work)
    )
    process.sleep(4)
    local growth = server:resident_bytes() - before
    if not clients:finish(load.GRACE):find(2 * work.connections .. " succeeded") then
      clients:fail "saw errors"
    end
    return { cost = growth / work.connections }
  end
  local function warm_up(server) check_reply(server, work) end
  return { unit = "bytes", once = true, warm_up = warm_up, sample = sample }
end

local function case(name, title, ratio, measure, sides)
  return {
    name = "http2." .. name,
    title = title,
    ratios = { nginx = ratio },
    measure = measure,
    contenders = sides or {
      contenders.tidewheel('protocol = "http", app = "@/tidewheel_http.lua"', true),
      contenders.nginx("nginx.conf", "http2"),
    },
  }
end

local MEDIUM, MEDIUM_PATH = files.numbered_lines("medium", 1 << 20)

local SMALL = files.numbered_lines("small", 4096)
local FILE_SERVERS = {
  contenders.tidewheel('protocol = "http", root = "."', true),
  contenders.nginx("nginx_static.conf", "http2"),
}

local BROWSER = {
  "-Huser-agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
  "-Haccept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
  "-Haccept-language: en-GB,en;q=0.5",
  "-Haccept-encoding: gzip, deflate, br, zstd",
  "-Hreferer: https://example.org/stations/old-quay",
  "-Hcookie: session=0123456789abcdef0123456789abcdef",
  "-Hcookie: units=metric",
  "-Hsec-fetch-dest: document",
  "-Hsec-fetch-mode: navigate",
  "-Hsec-fetch-site: same-origin",
  "-Hpriority: u=0, i",
}

return {
  case(
    "browser",
    "HTTP/2 with a browser's headers, 16 streams a connection",
    1,
    cpu { path = "/hello", reply = HELLO, depth = 16, options = BROWSER }
  ),
  case(
    "file",
    "HTTP/2, a 4 KB static file, 16 streams a connection",
    1,
    cpu { path = "/small", reply = SMALL, depth = 16 },
    FILE_SERVERS
  ),
  case(
    "hello",
    "HTTP/2, 16 streams a connection",
    3,
    cpu { path = "/hello", reply = HELLO, depth = 16 }
  ),
  case("single", "HTTP/2, one stream at a time", 1, cpu { path = "/hello", reply = HELLO }),
  case(
    "download",
    "HTTP/2, a 1 MiB response body",
    1,
    cpu {
      path = "/body/medium",
      reply = MEDIUM,
      connections = 16,
      depth = 4,
    }
  ),
  case(
    "upload",
    "HTTP/2, a 1 MiB request body",
    1,
    cpu {
      path = "/length",
      upload = MEDIUM_PATH,
      reply = tostring(#MEDIUM),
      connections = 16,
      depth = 4,
    }
  ),
  case(
    "idle",
    "HTTP/2, each of 2,000 idle connections",
    nil,
    idle_memory {
      path = "/hello",
      reply = HELLO,
      connections = 2000,
    }
  ),
}
