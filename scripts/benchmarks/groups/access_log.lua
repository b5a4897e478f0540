--- What an access log in the combined format adds to a request, beside nginx's buffered one.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"
local uv = require "luv"

local EMPTY_EVERY = 50 -- ms
local APP = 'protocol = "http", app = "@/tidewheel_http.lua"'
local FIELDS = "Referer: https://www.example.org/articles/tides?page=2\r\n"
  .. "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0\r\n"

---Pipelined, so that the kernel's share does not drown the difference.
local cpu = measures.cpu(load.loadgen, {
  http = true,
  depth = 16,
  request = "GET /hello HTTP/1.1\r\nHost: localhost\r\n" .. FIELDS .. "\r\n",
  reply = "Hello, World!",
})

---The log is emptied as it grows, or the faster server would be the only one to need fresh pages
---for it, which in a virtual machine cost several times what used ones do.
local function logged_sample(server, seconds)
  local path, bytes, line_length = files.SCRATCH .. "/access.log", 0, nil
  local function empty()
    local log <close> = assert(io.open(path))
    line_length = line_length or log:read(0) and #log:read "L"
    bytes = bytes + log:seek "end"
    files.scratch("access.log", "")
  end
  local timer = uv.new_timer()
  timer:start(EMPTY_EVERY, EMPTY_EVERY, empty)
  local ok, sample = pcall(cpu.sample, server, seconds)
  timer:close()
  assert(ok, sample)
  empty()
  assert(line_length and bytes / line_length > 0.7 * sample.rate * seconds, "too little was logged")
  return sample
end

---One contender made of a server with the log and one without.
local function pair(logged, plain)
  local function start()
    local server = logged.start()
    server.plain = plain.start()
    return server:adopt(server.plain)
  end
  return { name = logged.name, start = start }
end

local difference = { unit = "us" }

function difference.warm_up(server)
  cpu.warm_up(server)
  cpu.warm_up(server.plain)
end

function difference.sample(server, seconds)
  return { cost = logged_sample(server, seconds).cost - cpu.sample(server.plain, seconds).cost }
end

local tidewheel = contenders.tidewheel(APP .. ', access_log = "access.log"')
local nginx = contenders.nginx("nginx.conf", false, "access.log combined buffer=64k flush=1s")

return {
  {
    name = "access_log.total",
    title = "HTTP hello, pipelined by 16, logged",
    measure = { unit = "us", warm_up = cpu.warm_up, sample = logged_sample },
    contenders = { tidewheel, nginx },
    ratios = { nginx = 1 },
  },
  {
    name = "access_log.json",
    title = "HTTP hello, pipelined by 16, logged as JSON",
    measure = { unit = "us", warm_up = cpu.warm_up, sample = logged_sample },
    contenders = {
      contenders.tidewheel(APP .. ', access_log = "access.log", access_log_format = "json"'),
      { name = "as text", start = tidewheel.start },
    },
  },
  {
    name = "access_log.added",
    title = "The access log's share of a pipelined HTTP request",
    measure = difference,
    contenders = {
      pair(tidewheel, contenders.tidewheel(APP)),
      pair(nginx, contenders.nginx "nginx.conf"),
    },
    ratios = { nginx = 1 },
  },
}
