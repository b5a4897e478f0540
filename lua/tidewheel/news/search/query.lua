--- Reads a query in public-inbox's syntax. What comes out is a tree of marked words, which hold
--- only letters and digits, so nothing that a reader types reaches an engine as syntax.
local document = require "tidewheel.news.search.document"
local period = require "tidewheel.news.search.period"
local words = require "tidewheel.core.words"

local MAX_LENGTH, MAX_WORDS, MAX_DEPTH = 4096, 256, 8
local MIN_STEM = 3 -- the bytes before a "*"

---By each prefix, the marks of the words that it searches. document.lua gives the marks.
-- stylua: ignore
local PREFIXES = {
  s = "s", f = "f", t = "t", c = "c", tc = "tc", a = "tcf", tcf = "tcf", m = "m", l = "l", lid = "l",
  b = "bq", nq = "b", q = "q", bs = "bqs", n = "n", dfn = "d", dfhh = "h",
}
local UNPREFIXED = "bqsfnm"
local PERIODS = { d = true, dt = true, rt = true }
-- stylua: ignore
local UNSUPPORTED = {
  dfa = true, dfb = true, dfctx = true, dfpre = true, dfpost = true, dfblob = true, patchid = true,
}
local OPERATORS = { AND = true, OR = true, NOT = true }

---A string is a phrase: marked words, each with a space after it, except a last one that may go on.
---@alias tw.news.Condition string|{ op: "and"|"or"|"not"|"period", [integer]: any }

---@class tw.news.Query
---@field condition tw.news.Condition # has no period in it
---@field first integer # Unix time
---@field last integer
---@field phrases string[] # to point out in a body, without marks

local function refuse(format, ...) error { code = "bad_query", message = format:format(...) } end

---@class tw.news.QueryReader
---@field text string
---@field at integer
---@field words integer
---@field phrases string[]
local Reader = {}
Reader.__index = Reader

---Skips spaces, and then the pattern if it is there. Returns its capture, or true.
---@return any
function Reader:take(pattern)
  self.at = self.text:find("%S", self.at) or #self.text + 1
  local _, stop, capture = self.text:find(pattern, self.at)
  self.at = stop and stop + 1 or self.at
  return stop and (capture or true)
end

---The operator, closing bracket or end ("") that comes next, if it is one of those.
function Reader:peek()
  self:take "^"
  local word = self.text:match('^[^%s()"]*', self.at)
  return OPERATORS[word] and word or self.text:sub(self.at, self.at):match "^%)?$"
end

local function join(op, list)
  list.op = op
  return list[2] and list or list[1]
end

function Reader:count(more)
  self.words = self.words + more
  if self.words > MAX_WORDS then refuse("it has over %d words", MAX_WORDS) end
end

---@return tw.news.Condition? # nil if it has no letter or digit
function Reader:phrase(text, marks, is_excluded)
  local plain = words.of(text)
  if plain == "" then return nil end
  self:count(select(2, plain:gsub(" ", "")))
  if text:find "[%w\128-\255]%*$" then
    plain = plain:sub(1, -2)
    if #plain:match "%S*$" < MIN_STEM then
      refuse("%s needs at least %d letters before its *", text, MIN_STEM)
    end
  end
  if marks:find "[bq]" and not is_excluded then table.insert(self.phrases, plain) end
  local choices = {}
  for mark in marks:gmatch "." do
    choices[#choices + 1] = plain:gsub("%S+", mark .. "%0")
  end
  return join("or", choices)
end

local function period_of(text)
  local first, last = period(text, os.time())
  if first then return { op = "period", first, last } end
  refuse("%q is not a date or a range, such as 2024-03-01..2024-03-15 or 2.weeks.ago..", text)
end

---A word, a phrase or a bracket, with any prefix.
function Reader:term(marks, depth, is_excluded)
  local prefix = self.text:match("^(%l+):[^%s)]", self.at)
  if UNSUPPORTED[prefix] then refuse("%s: is not indexed here (b: searches patches)", prefix) end
  if PREFIXES[prefix] or PERIODS[prefix] or prefix == "mid" then
    self.at, marks = self.at + #prefix + 1, PREFIXES[prefix] or marks
  end
  if self:take "^%(" then
    if depth == MAX_DEPTH then refuse("its brackets are over %d deep", MAX_DEPTH) end
    local inner = self:any(marks, depth + 1, is_excluded)
    self:take "^%)"
    return inner
  end
  local text = self:take '^"([^"]*)"?' or self:take '^([^%s()"]*)'
  if PERIODS[prefix] then return period_of(text) end
  if prefix == "mid" then
    self:count(1)
    return document.id_word("<" .. text:match "^<?(.-)>?$" .. ">")
  end
  return self:phrase(text, marks, is_excluded)
end

function Reader:expect_term(operator)
  local following = self:peek()
  if following and following ~= "NOT" then refuse("%s needs something after it", operator) end
end

function Reader:signed(marks, depth, is_excluded)
  local is_negated = false
  while self:peek() == "NOT" do
    self:take "^NOT"
    self:expect_term "NOT"
    is_negated = not is_negated
  end
  local sign = self.text:match('^[+-][%w("\128-\255]', self.at)
  if sign then self.at = self.at + 1 end
  if sign and sign:find "^%-" then is_negated = not is_negated end
  local term = self:term(marks, depth, is_excluded ~= is_negated)
  return term and is_negated and { op = "not", term } or term
end

function Reader:all(marks, depth, is_excluded)
  local list = {}
  while true do
    local following = self:peek()
    if following == "AND" then
      self:take "^AND"
      self:expect_term "AND"
    elseif following == ")" and depth == 0 then
      self:take "^%)" -- it closes nothing, as in a pasted piece of code
    elseif following and following ~= "NOT" then
      return join("and", list)
    else
      list[#list + 1] = self:signed(marks, depth, is_excluded)
    end
  end
end

function Reader:any(marks, depth, is_excluded)
  local list = { self:all(marks, depth, is_excluded) }
  while self:peek() == "OR" do
    self:take "^OR"
    self:expect_term "OR"
    list[#list + 1] = self:all(marks, depth, is_excluded)
  end
  return join("or", list)
end

---Moves the periods from the tree to the query, since the index is in the order of time.
---@return tw.news.Condition?
local function without_periods(node, query, is_required)
  if type(node) == "string" then return node end
  if node.op == "period" then
    if not is_required then refuse "d: limits the whole query, so it cannot be under OR or NOT" end
    query.first, query.last = math.max(query.first, node[1]), math.min(query.last, node[2])
    return nil
  end
  local kept = { op = node.op }
  for _, child in ipairs(node) do
    kept[#kept + 1] = without_periods(child, query, is_required and node.op == "and")
  end
  return node.op == "not" and kept or join(node.op, kept)
end

---Raises { code = "bad_query", message }. An empty query matches everything.
---@param text string
---@return tw.news.Query
return function(text)
  if #text > MAX_LENGTH then refuse("it is over %d bytes long", MAX_LENGTH) end
  text = text:gsub("\xE2\x80[\x9C\x9D\x9E]", '"') -- a phone's keyboard curls them
  local reader = setmetatable({ text = text, at = 1, words = 0, phrases = {} }, Reader)
  local tree = reader:any(UNPREFIXED, 0, false)
  if not tree and text:find "%S" then refuse "it has no letter or digit to look for" end
  local query = { first = math.mininteger, last = math.maxinteger, phrases = reader.phrases }
  query.condition = tree and without_periods(tree, query, true) or document.EVERY
  return query
end
