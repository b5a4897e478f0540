--- What posting and transit have in common: reading an article, and judging its form (RFC 5536).
local Article = require "tidewheel.news.mail.article"
local date = require "tidewheel.news.mail.date"
local log = require "tidewheel.log"
local mail = require "tidewheel.core.mail"
local mend = require "tidewheel.news.mail.mend"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"

local intake = {}

local MAX_REASON, MAX_NAME = 200, 80
local REFUSALS = { duplicate = true, no_group = true, bad_article = true }

---What is asked of an article, by the way in which it comes.
---@class tw.nntp.Way
---@field required string[] # fields
---@field takes_empty? true # fields, if they have the blank after their colon
---@field max_article integer # this and the next two hold unless `limits` has them
---@field max_article_head? integer
---@field max_article_fields? integer

---@type tw.nntp.Way
intake.POST = {
  required = { "From", "Newsgroups", "Subject" },
  max_article = 1 << 20,
  max_article_head = 128 << 10,
  max_article_fields = 1000,
}

---A post that is to be fed stays within INN's default of a million bytes, with what servers add.
---@type tw.nntp.Way
intake.FED_POST = schema.merge(intake.POST, { max_article = 960 << 10 })

---A peer may send whatever an import takes: 32 MiB, which CRLF line ends can double.
---@type tw.nntp.Way
intake.TRANSIT = {
  required = { "Date", "From", "Message-ID", "Newsgroups", "Path", "Subject" },
  takes_empty = true,
  max_article = 65 << 20,
}

local function limit(conn, way, name)
  local chosen = conn["tw.limits"][name]
  if chosen == nil then chosen = way[name] end
  return chosen or math.maxinteger
end

---Reads an article to its end. If the sender leaves or takes too long, there is neither result:
---the connection is closed, so that no part of the article can pass for commands.
---@async
---@param conn tw.Nntp
---@param way tw.nntp.Way
---@param is_unwanted? boolean # then none of it is kept
---@return string? text
---@return string? reason # why there is none
function intake.read(conn, way, is_unwanted)
  local limits, most = conn["tw.limits"], limit(conn, way, "max_article")
  local max, max_skip = is_unwanted and 0 or most, limits.max_article_skip
  local text, _, failure =
    tw.within(limits.article_timeout or nil, conn.read_block, conn, max, max_skip)
  if text then return text end
  if failure == "too_long" then return nil, ("It is over %d bytes"):format(most) end
  if conn["tw.backlog"] then conn["tw.backlog"]:await() end
  conn:close()
end

---@param head string
---@param way tw.nntp.Way
---@return string? reason
local function check_form(head, way)
  if head:find "\r[^\n]" then return "Its header has a bare CR" end
  local start, after, name = mail.find(head, 0, {})
  while start do
    if not name then return "Its header has a line that is not a field" end
    local shown = head:sub(start + 1, start + math.min(#name, MAX_NAME))
    if not head:find("^:[ \t]", start + #name + 1) then
      return ("Its %s field needs a colon, a space and a value"):format(shown)
    end
    if not way.takes_empty then return ("Its %s field is empty"):format(shown) end
    start, after, name = mail.find(head, after, {})
  end
end

---@param conn tw.Nntp
---@param article tw.news.Article
---@param way tw.nntp.Way
---@return string? reason
local function check_fields(conn, article, way)
  if #article.head > limit(conn, way, "max_article_head") then return "Its header is too large" end
  local count, most = 0, limit(conn, way, "max_article_fields")
  for _ in article:fields() do
    count = count + 1
    if count > most then return "It has too many fields" end
  end
  for _, name in ipairs(way.required) do
    if (article:get(name) or "") == "" then return "It has no " .. name end
  end
  for _, name in ipairs(mend.AT_MOST_ONCE) do
    if select(2, article:get(name)) > 1 then return "It has more than one " .. name end
  end
end

---@param article tw.news.Article
---@return string? reason
local function check_values(article, max_age)
  local id = article:get "Message-ID"
  if id and not mail.is_news_id(id) then return "Its Message-ID is malformed" end
  if (article:get "Distribution" or ""):find "^," then return "Its Distribution is malformed" end
  local now, time = os.time(), nil
  for _, name in ipairs { "Date", "Injection-Date" } do
    local value = article:get(name)
    if value then
      time = date.parse_standard(value)
      if not time then return "Its " .. name .. " is malformed" end
      if time > now + mend.MAX_AHEAD then return "Its " .. name .. " is in the future" end
      if time < 0 then return "It is too old" end
    end
  end
  if max_age and time and time < now - max_age / 1000 then return "It is too old" end
end

---The names in Newsgroups, each once; nil if one is malformed.
---@param article tw.news.Article
---@return string[]?
function intake.group_names(article)
  local names, seen = {}, {}
  for item in (article:get "Newsgroups" or ""):gmatch "[^,]*" do
    local name = item:match "^ *([^ ]+) *$"
    if not (name and Article.is_group_name(name)) then return nil end
    if not seen[name] then names[#names + 1] = name end
    seen[name] = true
  end
  return names
end

---Each group's overview names all the others, so their cost grows with the square of their number.
---@return string? reason
local function check_groups(article, most)
  local names = intake.group_names(article)
  if not names then return "Its Newsgroups is malformed" end
  return #names > (most or #names) and "It names too many groups" or nil
end

---@param conn tw.Nntp
---@param text string
---@param way tw.nntp.Way
---@return tw.news.Article? article
---@return string? reason
function intake.parse(conn, text, way)
  local article = Article.parse(text)
  local reason = check_fields(conn, article, way)
    or check_form(article.head, way)
    or check_values(article, conn["tw.options"].max_age)
    or check_groups(article, conn["tw.limits"].max_article_groups)
    or text:find("\0", 1, true) and "It has a NUL byte"
  if reason then return nil, reason end
  return article
end

---Asks one of the operator's hooks, which refuses by returning false, or nil and a reason.
---@async
---@param hook async fun(article: tw.news.Article, ...): boolean?, string?
---@param article tw.news.Article
---@return string? reason
function intake.ask(hook, article, ...)
  local verdict, reason = hook(article, ...)
  if verdict or (verdict == nil and reason == nil) then return nil end
  reason = tostring(reason or "It is not wanted here")
  if not mail.is_one_line(reason) then error("the reason for a refusal holds CR, LF or NUL", 0) end
  return #reason > MAX_REASON and reason:sub(1, utf8.offset(reason, 0, MAX_REASON) - 1) or reason
end

---Returns once the article is durable, or with why it is not.
---@async
---@param conn tw.Nntp
---@param article tw.news.Article
---@param groups string[]
---@return "stored"|"refused"|"later" outcome
---@return string? reason
function intake.store(conn, article, groups)
  local places, problem, code = conn["tw.store"]:add(article, groups)
  if places then return "stored" end
  if REFUSALS[code] then return "refused", problem and problem:gsub("%c", " ") or code end
  local cause = tostring(problem or code) -- it may name our files, so is not sent
  log.sparingly("warn", cause, "%s: %s", tostring(conn), cause)
  return "later", "It cannot be stored just now; try again later"
end

return intake
