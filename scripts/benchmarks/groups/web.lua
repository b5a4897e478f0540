--- Routes and files beside nginx, and the archive beside public-inbox-httpd.
local archives = require "benchmarks.archives"
local contenders = require "benchmarks.contenders"
local corpus = require "benchmarks.corpus"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"
local process = require "benchmarks.process"

local SMALL = ("x"):rep(64):gsub("()x", function(line) return ("%063d\n"):format(line) end)
local LARGE_SIZE = 100 * 1000 * 1000
local DOWNLOADS = 10

local function get(path, reply, fields)
  local request = ("GET %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n"):format(path, fields or "")
  return measures.cpu(load.wrk, { http = true, request = request, reply = reply })
end

local RANGE = get("/small.txt", SMALL:sub(101, 200), "Range: bytes=100-199\r\n")
RANGE.warm_up = get("/small.txt", SMALL).warm_up -- that takes no status but 200

local function curl(server, path, output)
  local url = ("http://127.0.0.1:%d%s"):format(server.port, path)
  local command = { "curl", "-qfsS", "--noproxy", "*", "-w", "%{size_download} %{time_total}\n" }
  table.move({ "-o", output, url }, 1, 3, #command + 1, command)
  local child <close> = process.spawn(process.LOAD_CORE, command)
  local size, seconds = child:finish(load.GRACE):match "(%d+) (%S+)"
  return tonumber(size), tonumber(seconds)
end

---Server CPU for each of `count` downloads by curl. The warm-up gives one to `check`.
---@return bench.Measure
local function download(path, count, check)
  return {
    unit = "us",
    warm_up = function(server)
      local saved = files.SCRATCH .. "/download"
      server.size = curl(server, path, saved)
      check(saved)
      os.remove(saved)
    end,
    sample = function(server)
      local before, total = server:cpu_seconds(), 0
      for _ = 1, count do
        local size, seconds = curl(server, path, "/dev/null")
        assert(size == server.size, "a download changed its size")
        total = total + seconds
      end
      return { cost = (server:cpu_seconds() - before) * 1e6 / count, rate = count / total }
    end,
  }
end

local function is_large_file(saved)
  process.run({ "cmp", saved, files.SCRATCH .. "/large.bin" }, load.GRACE)
end

local function is_whole_group(saved)
  local count = process.run({ "zgrep", "-ci", "^Message-ID: ", saved }, load.GRACE)
  assert(tonumber(count) == corpus.COUNT, "the mbox lacks messages")
end

---A contender whose files are written only if its case is run.
local function with_file(name, make, contender)
  local function start()
    files.scratch(name, make())
    return contender.start()
  end
  return { name = contender.name, start = start }
end

local function file_servers(name, make)
  return {
    with_file(name, make, contenders.tidewheel 'protocol = "http", root = "."'),
    contenders.nginx "nginx_static.conf",
  }
end

local function archive(name, store)
  local function start()
    return contenders.tidewheel(('protocol = "http", archive = %q'):format(store())).start()
  end
  return { name = name, start = start }
end

local function small_store() return archives.tidewheel().path end

local PUBLIC_INBOX = contenders.public_inbox("http", archives.public_inbox)

local function page(name, title, path)
  local function has_page(saved) assert(files.read(saved):find "</html>", "the page is cut short") end
  return {
    name = "million." .. name,
    title = title .. ", of a million",
    contenders = { archive("Tidewheel", archives.million), archive("at 10,000", small_store) },
    measure = download(("/%s/%s"):format(corpus.GROUP, path), 100, has_page),
    ratios = { ["at 10,000"] = 0.5 },
    on_request = true,
  }
end

return {
  {
    name = "web.route",
    title = "A parameter, a query and a header, as JSON",
    contenders = {
      contenders.tidewheel 'protocol = "http", app = "@/tidewheel_http.lua"',
      contenders.nginx "nginx.conf",
    },
    measure = get("/users/42?q=tides", '["42","tides","bench"]', "User-Agent: bench\r\n"),
    ratios = { nginx = 2 },
  },
  {
    name = "web.file",
    title = "A 4 KB static file",
    contenders = file_servers("small.txt", function() return SMALL end),
    measure = get("/small.txt", SMALL),
    ratios = { nginx = 1.7 },
  },
  {
    name = "web.range",
    title = "A range of a 4 KB static file",
    contenders = file_servers("small.txt", function() return SMALL end),
    measure = RANGE,
  },
  {
    name = "web.medium_file",
    title = "A 50 KB static file",
    contenders = file_servers("medium.txt", function() return SMALL:rep(12) end),
    measure = get("/medium.txt", SMALL:rep(12)),
  },
  {
    name = "web.large_file",
    title = "A 100 MB static file",
    contenders = file_servers(
      "large.bin",
      function() return SMALL:rep(LARGE_SIZE // #SMALL + 1):sub(1, LARGE_SIZE) end
    ),
    measure = download("/large.bin", DOWNLOADS, is_large_file),
    ratios = { nginx = 1 },
  },
  {
    name = "web.mbox",
    title = ("A group of %d as a gzipped mbox"):format(corpus.COUNT),
    contenders = { archive("Tidewheel", small_store), PUBLIC_INBOX },
    measure = download(("/%s/all.mbox.gz"):format(corpus.GROUP), 1, is_whole_group),
    ratios = { ["public-inbox"] = 2 },
  },
  page("threads", "The archive's list of threads", ""),
  page("thread", "A thread's page", "5000/thread"),
}
