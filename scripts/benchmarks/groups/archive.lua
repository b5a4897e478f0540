--- The archive's pages beside public-inbox-httpd, and gzip beside nginx's.
local archives = require "benchmarks.archives"
local contenders = require "benchmarks.contenders"
local corpus = require "benchmarks.corpus"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"
local process = require "benchmarks.process"

local NUMBER = 5003
local ID = corpus.message_id(NUMBER):sub(2, -2)

---CPU for a request of the path that `paths` has for each server. The reply must have `mark` in it.
local function get(paths, mark)
  local function work(server)
    local head = "GET %s HTTP/1.1\r\nHost: localhost\r\nAccept-Encoding: gzip\r\n\r\n"
    return { request = head:format(paths[server.side]), reply = "", connections = 8 }
  end
  local function warm_up(server)
    local url = ("http://127.0.0.1:%d%s"):format(server.port, paths[server.side])
    local script = [[curl -qfsS --noproxy '*' -H 'Accept-Encoding: gzip' "$0" | gzip -dcf]]
    assert(process.run({ "sh", "-c", script, url }, load.GRACE):find(mark, 1, true), "a wrong page")
  end
  local function sample(server, seconds)
    return measures.cpu(load.wrk, work(server)).sample(server, seconds)
  end
  return { unit = "us", warm_up = warm_up, sample = sample }
end

---`make` gives the contender, and is called only if a case is run, and then once.
local function side(index, name, make)
  local contender
  local function start()
    contender = contender or make()
    local server = contender.start()
    server.side = index
    return server
  end
  return { name = name, start = start }
end

-- Both compress what they send, since public-inbox always does.
local ARCHIVES = {
  side(1, "Tidewheel", function()
    local settings = 'protocol = "http", gzip = true, archive = %q'
    return contenders.tidewheel(settings:format(archives.tidewheel().path))
  end),
  side(2, "public-inbox", function()
    local archive = archives.public_inbox()
    return contenders.public_inbox("http", function() return archive end)
  end),
}

local function page(name, title, ours, theirs, mark, ratio)
  local group = "/" .. corpus.GROUP .. "/"
  return {
    name = "web.archive_" .. name,
    title = "The archive: " .. title,
    contenders = ARCHIVES,
    measure = get({ group .. ours, group .. theirs }, mark or "</html>"),
    ratios = { ["public-inbox"] = ratio or 1 },
  }
end

local INDEXED = {
  ARCHIVES[1],
  side(2, "public-inbox", function()
    local archive = archives.indexed_inbox()
    return contenders.public_inbox("http", function() return archive end)
  end),
}

local RARE_WORD = corpus.message_id(1003):match "[%x.]+" -- one word to Xapian, and two to us

---public-inbox is asked for as many results as our page has, though it shows no excerpts.
local function search(name, title, word)
  local case = page(name, title, "?q=" .. word, "?l=25&q=" .. word, "Member ", 5)
  case.contenders = INDEXED
  return case
end

local MILLION = side(
  1,
  "Tidewheel",
  function()
    return contenders.tidewheel(('protocol = "http", archive = %q'):format((archives.million())))
  end
)

local function search_million(name, word)
  local path = ("/%s/?q=%s"):format(corpus.GROUP, word)
  local work = { request = ("GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n"):format(path), reply = "" }
  work.connections = 1
  return {
    name = "million.search_" .. name,
    title = ("p99 of a search for a %s word, of a million"):format(name),
    contenders = { MILLION },
    measure = {
      unit = "us",
      warm_up = get({ path }, "Member ").warm_up,
      sample = function(server, seconds)
        return { cost = load.wrk(server.port, work, seconds).p99_us }
      end,
    },
    at_most = 100000,
    on_request = true,
  }
end

local function gzip(name, title, count)
  local path, mails = "/" .. name .. ".txt", {}
  for number = 1, count do
    mails[number] = corpus.message(number * 5)
  end
  local function ours()
    files.scratch(path, table.concat(mails))
    return contenders.tidewheel 'protocol = "http", root = ".", gzip = true'
  end
  return {
    name = "web." .. name,
    title = title,
    contenders = {
      side(1, "Tidewheel", ours),
      side(2, "nginx", function() return contenders.nginx "nginx_static.conf" end),
    },
    measure = get({ path, path }, mails[count]),
    ratios = { nginx = 2 },
  }
end

return {
  page("threads", "a group's latest threads", "", "", nil, 6),
  page("message", "a message", NUMBER, ID .. "/"),
  page("thread", "a thread of five", NUMBER .. "/thread", ID .. "/T/", nil, 6),
  page("feed", "a group's feed", "feed.atom", "new.atom", "</feed>"),
  search("search", "25 results for a common word", "socket"),
  search("search_rare", "the result for a rare word", RARE_WORD),
  search_million("common", "socket"),
  search_million("rare", RARE_WORD),
  gzip("gzip", "A 3 KB file, gzipped (by nginx at level 4)", 1),
  gzip("gzip_large", "A 1 MB file, gzipped (by nginx at level 4)", 320),
}
