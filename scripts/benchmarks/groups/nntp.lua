--- NNTP on 10,000 articles, beside public-inbox-nntpd where that has the command.
local corpus = require "benchmarks.corpus"
local measures = require "benchmarks.measures"
local news = require "benchmarks.news"

local BOTH = { news.TIDEWHEEL, news.PUBLIC_INBOX }
local RATIOS = { article = 15, over = 30, hdr = 30 }
local NEW_ID = "<" .. ("\1"):rep(16) .. "@new.example.org>"

---@type bench.Case[]
local cases = {}

local function add(name, title, contenders, measure)
  cases[#cases + 1] =
    { name = "nntp." .. name, title = title, contenders = contenders, measure = measure }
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

return cases
