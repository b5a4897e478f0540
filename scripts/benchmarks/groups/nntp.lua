--- NNTP on 10,000 articles, beside public-inbox-nntpd where that has the command.
local archives = require "benchmarks.archives"
local contenders = require "benchmarks.contenders"
local corpus = require "benchmarks.corpus"
local files = require "benchmarks.files"
local measures = require "benchmarks.measures"
local news = require "benchmarks.news"
local process = require "benchmarks.process"

local BOTH = { news.TIDEWHEEL, news.PUBLIC_INBOX }
local RATIOS = { article = 15, over = 30, hdr = 30 }
local NEW_ID = "<" .. ("\1"):rep(16) .. "@new.example.org>"

---@type bench.Case[]
local cases = {}

local function add(name, title, servers, measure)
  cases[#cases + 1] =
    { name = "nntp." .. name, title = title, contenders = servers, measure = measure }
  return cases[#cases]
end

for _, case in ipairs(news.READING) do
  local name, title, work = table.unpack(case)
  add(name, title, BOTH, news.measure(work)).ratios = { ["public-inbox"] = RATIOS[name] }
end

local NEWNEWS = { request = "NEWNEWS * 19990101 000000 GMT", status = "230", lines = corpus.COUNT }
add("newnews", "NEWNEWS, 10,000 articles", BOTH, news.measure(NEWNEWS))

local IDLE = { request = "STAT 2", status = "223", connections = 10000 }
local idle_memory = news.measure(IDLE, measures.idle_memory)
add("idle", "NNTP, each of 10,000 idle connections in a group", BOTH, idle_memory).at_most = 550

local function xpat(number) return ("XPAT Subject %d-%d *timer*"):format(number, number + 99) end
local XPAT = { request = xpat, status = "221", lines = 0 }
add("xpat", "XPAT Subject, 100 articles", { news.TIDEWHEEL }, news.measure(XPAT))

---Sends a message of the corpus under a new id.
local function sending(command, status, connections, depth)
  local function request(number)
    local text = corpus.message(number):gsub("Message%-ID: %S+", "Message-ID: " .. NEW_ID)
    local fields = "Path: bench!not-for-mail\nNewsgroups: " .. corpus.GROUP
    return (table.concat({ command, fields, text .. "." }, "\n"):gsub("\n", "\r\n"))
  end
  return news.measure {
    request = request,
    variants = 500,
    status = status,
    connections = connections,
    depth = depth,
  }
end

local WRITABLE = { news.WRITABLE }
add("post", "POST, 32 clients", WRITABLE, sending("POST", "240"))
add("ihave", "IHAVE, one peer", WRITABLE, sending("IHAVE " .. NEW_ID, "235", 1))
add(
  "takethis",
  "TAKETHIS, one peer, by 128",
  WRITABLE,
  sending("TAKETHIS " .. NEW_ID, "239", 1, 128)
)
local CHECK = { request = "CHECK " .. NEW_ID, status = "238", connections = 1, depth = 128 }
add("check", "CHECK, one peer, by 128", WRITABLE, news.measure(CHECK))

local LARGE_BODY = (("x"):rep(74) .. "\r\n"):rep(13000)
local LARGE_HEAD = ("From: a@example.org\r\nSubject: Large\r\nNewsgroups: %s\r\n\r\n"):format(
  corpus.GROUP
)

local GROW = [[
local store, changes = assert(require("tidewheel.news").open(arg[1])), {}
for n = 1, 10000 do changes[n] = { kind = "create", group = "alt.example.group" .. n } end
assert(store.commit(changes))
assert(require "tidewheel.news.import"(store, arg[2], { arg[3] }))
]]

---A server whose store also has 10,000 more groups, and a large article after the corpus.
local function grown(tls)
  local function start()
    local archive, large = archives.tidewheel(), files.scratch("large", LARGE_HEAD .. LARGE_BODY)
    local path, script = archive.path, files.write(archive.folder .. "/grow.lua", GROW)
    process.run({ "build/tidewheel", "run", script, path, corpus.GROUP, large }, 60)
    return contenders.tidewheel(('protocol = "nntp", store = %q'):format(path), tls).start()
  end
  return { { name = "Tidewheel", start = start } }
end

local LARGE = { request = "ARTICLE 10001", status = "220", lines = 13000, connections = 4 }
add("large", "ARTICLE of 1 MB", grown(), news.measure(LARGE))
local POST = "POST\r\n" .. LARGE_HEAD .. LARGE_BODY .. "."
local LARGE_POST = { request = POST, status = "240", connections = 1 }
add("post_large", "POST of 1 MB", WRITABLE, news.measure(LARGE_POST))
local MANY = { request = "LIST ACTIVE", status = "215", lines = 10001, connections = 4 }
add("list_many", "LIST ACTIVE, 10,000 groups", grown(), news.measure(MANY))
local SECURE = setmetatable({ tls = true }, { __index = news.READING[1][3] })
add("article_tls", "ARTICLE over TLS", grown(true), news.measure(SECURE))

return cases
