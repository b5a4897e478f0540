--- The news servers that are compared, and the work that they are given.
local archives = require "benchmarks.archives"
local contenders = require "benchmarks.contenders"
local corpus = require "benchmarks.corpus"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"

local news = { CONNECTIONS = 32, OPENING = "GROUP " .. corpus.GROUP }

local function once(make)
  local made
  return function()
    made = made or make()
    return made
  end
end

local function tidewheel(name, count, store_path, settings)
  local function start()
    local all = ('protocol = "nntp", store = %q, %s'):format(
      store_path(),
      settings or "posting = false"
    )
    local server = contenders.tidewheel(all).start()
    server.count = count
    return server
  end
  return { name = name, start = start }
end

local function new_store() return archives.tidewheel().path end
local shared_store, inbox = once(new_store), once(archives.public_inbox)
local FEEDS = 'posting = true, peers = { bench = { address = "127.0.0.1" } }'

news.TIDEWHEEL = tidewheel("Tidewheel", corpus.COUNT, shared_store)
news.AT_10000 = tidewheel("at 10,000", corpus.COUNT, shared_store)
news.WRITABLE = tidewheel("Tidewheel", corpus.COUNT, new_store, FEEDS)
news.MILLION = tidewheel("Tidewheel", 1000000, archives.million)

news.PUBLIC_INBOX = contenders.public_inbox("nntp", inbox)

---@class bench.NewsWork
---@field request string|fun(number: integer): string # given each number that has 99 after it
---@field status string
---@field lines? integer
---@field variants? integer # how many requests to make, if not one for each article
---@field connections? integer
---@field depth? integer
---@field tls? boolean

---@param work bench.NewsWork
---@param count integer # of the articles that the server has
---@return bench.Workload
function news.workload(work, count)
  local request, requests = work.request, {}
  for number = 1, type(request) == "string" and 1 or work.variants or count - 99 do
    requests[number] = (type(request) == "string" and request or request(number)) .. "\r\n\0"
  end
  return {
    request = table.concat(requests),
    news = { opening = news.OPENING, status = work.status, lines = work.lines },
    connections = work.connections or news.CONNECTIONS,
    depth = work.depth,
    tls = work.tls,
  }
end

---One of measures.lua's, with requests that range over whatever each server has.
---@param work bench.NewsWork
---@param measure? fun(workload: bench.Workload): bench.Measure # CPU for a request
---@return bench.Measure
function news.measure(work, measure)
  measure = measure or function(workload) return measures.cpu(load.loadgen, workload) end
  local outline = measure(news.workload({ request = "", status = "" }, 0))
  local by_server = {}
  return {
    unit = outline.unit,
    once = outline.once,
    warm_up = function(server)
      by_server[server] = measure(news.workload(work, server.count or corpus.COUNT))
      by_server[server].warm_up(server)
    end,
    sample = function(server, seconds) return by_server[server].sample(server, seconds) end,
  }
end

local function numbered(format)
  return function(number) return format:format(number, number + 99) end
end

local function by_id(command)
  return function(number) return command .. " " .. corpus.message_id(number) end
end

---The jumps keep a client from the end of the group.
local function next_or_stat(number) return number % 10 == 0 and "STAT " .. number // 2 or "NEXT" end

local ARTICLE_LINES, HEAD_LINES = 34, 13 -- the fewest that the corpus has

---Name, title and work of each reading case.
-- stylua: ignore
news.READING = {
  { "article", "ARTICLE", { request = numbered "ARTICLE %d", status = "220", lines = ARTICLE_LINES } },
  { "over", "OVER, 100 articles", { request = numbered "OVER %d-%d", status = "224", lines = 100 } },
  { "hdr", "HDR Subject, 100 articles",
    { request = numbered "HDR Subject %d-%d", status = "225", lines = 100 } },
  { "by_id", "ARTICLE by message-id",
    { request = by_id "ARTICLE", status = "220", lines = ARTICLE_LINES } },
  { "head", "HEAD", { request = numbered "HEAD %d", status = "221", lines = HEAD_LINES } },
  { "body", "BODY", { request = numbered "BODY %d", status = "222", lines = 20 } },
  { "stat", "STAT", { request = numbered "STAT %d", status = "223" } },
  { "next", "NEXT (and STAT, one time in ten)", { request = next_or_stat, status = "223" } },
  { "group", "GROUP", { request = news.OPENING, status = "211" } },
  { "listgroup", "LISTGROUP, 100 articles",
    { request = numbered("LIST" .. news.OPENING .. " %d-%d"), status = "211", lines = 100 } },
  { "hdr_to", "HDR To, 100 articles", { request = numbered "HDR To %d-%d", status = "225", lines = 100 } },
  { "list", "LIST ACTIVE", { request = "LIST ACTIVE", status = "215", lines = 1 } },
  { "newgroups", "NEWGROUPS", { request = "NEWGROUPS 19990101 000000 GMT", status = "231", lines = 1 } },
  { "date", "DATE", { request = "DATE", status = "111" } },
}

return news
