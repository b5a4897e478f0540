--- Gives PostgreSQL's types their meaning in SQLite, which takes a type that it does not know for a
--- number, and lets any column hold any value. Only columns' definitions and casts are changed.
local sql_text = require "tidewheel.internal.sql.text"

local types = {}

local EXACT = "SQLite would round it: use bigint for whole cents or the like, float8 or text"

---For each kind: whether it is kept as text, what a value must satisfy, or why there is none.
local KINDS = {
  ["bytea uuid xml inet cidr macaddr bit varbit tsvector string"] = { is_text = true },
  ["json jsonb"] = { is_text = true, check = "@ IS NULL OR json_valid(@)" },
  ["bool boolean"] = { check = "@ IN (TRUE, FALSE)" },
  ["int integer smallint bigint int2 int4 int8"] = { check = "typeof(@) IN ('integer', 'null')" },
  ["real float float4 float8 double"] = { check = "typeof(@) IN ('real', 'null')" },
  ["serial smallserial bigserial"] = { is_serial = true },
  ["numeric decimal money"] = { refusal = EXACT },
  ["date time timetz timestamp timestamptz interval"] = { is_time = true },
}
local KIND_OF = {}
for names, kind in pairs(KINDS) do
  for name in names:gmatch "%S+" do
    KIND_OF[name] = kind
  end
end

local NO_COLUMN = { constraint = true, primary = true, unique = true, check = true, foreign = true }

---@class tw.sqlite.Token
---@field word string # in lower case
---@field text string # as it will be sent
---@field gap string # the space and comments that follow it
---@field partner? integer # the place of the bracket that closes this one

---@return tw.sqlite.Token[]
local function split(sql)
  local tokens, opened, at = { [0] = { word = "", text = "", gap = "" } }, {}, 1
  while at <= #sql do
    local last = sql_text.end_of_text(sql, at)
      or sql:match("^%b[]()", at) and sql:find("]", at, true)
      or select(2, sql:find(sql:find("^`", at) and "^%b``" or "^[%w_$\128-\255]+", at))
      or select(2, sql:find("^%s+", at))
      or at
    local text = sql:sub(at, last)
    if text:find "^%s" or text:find "^%-%-" or text:find "^/%*" then
      tokens[#tokens].gap = tokens[#tokens].gap .. text
    else
      tokens[#tokens + 1] = { word = text:lower(), text = text, gap = "" }
    end
    if text == "(" then opened[#opened + 1] = tokens[#tokens] end
    if text == ")" and opened[1] then table.remove(opened).partner = #tokens end
    at = last + 1
  end
  return tokens
end

---The place of the first `word` from `at` on that is outside brackets, or else of the item's end.
local function seek(tokens, at, word)
  while tokens[at] and tokens[at].word ~= word and not tokens[at].word:find "^[,;)]" do
    at = (tokens[at].partner or at) + 1
  end
  return at
end

local function word_at(tokens, at) return tokens[at] and tokens[at].word or "" end

---@return integer after # the place that follows the definition
local function define_column(tokens, at)
  local name, type, after = tokens[at], tokens[at + 1], seek(tokens, at)
  local kind = after > at + 1 and not NO_COLUMN[name.word] and KIND_OF[type.word]
  if not kind or word_at(tokens, at + 2):find "^%[" then return after end
  local refusal = kind.refusal
  if kind.is_serial and seek(tokens, at, "primary") == after then
    refusal = "SQLite numbers only a column that is declared PRIMARY KEY"
  end
  if refusal then error(("column %s cannot be %s: %s"):format(name.text, type.text, refusal), 0) end
  type.text = kind.is_serial and "integer" or kind.is_text and type.text .. " text" or type.text
  if kind.check and not name.word:find "^'" then
    local condition = kind.check:gsub("@", { ["@"] = name.text })
    tokens[after - 1].text = ("%s CHECK (%s)"):format(tokens[after - 1].text, condition)
  end
  return after
end

---@param at integer # the place of the word TABLE
local function define_table(tokens, at)
  local is_altered = word_at(tokens, at - 1) == "alter"
  if word_at(tokens, at - 1) == "virtual" then return end
  at = at + (word_at(tokens, at + 1) == "if" and 5 or 2)
  if word_at(tokens, at) == "." then at = at + 2 end
  if is_altered and word_at(tokens, at) == "add" then
    define_column(tokens, at + (word_at(tokens, at + 1) == "column" and 2 or 1))
  elseif word_at(tokens, at) == "(" then
    repeat
      at = define_column(tokens, at + 1)
    until word_at(tokens, at) ~= ","
  end
end

---A cast to a type that is kept as text is left out, since the value is already in that form.
---@param at integer # the place of the word CAST
local function cast(tokens, at)
  local close, as = tokens[at + 1].partner, seek(tokens, at + 2, "as")
  local kind = close and as < close and KIND_OF[tokens[as + 1].word] or {}
  if kind.is_time then
    local remedy = "SQLite would make a number of it: leave the cast out, or use date()"
    error(("cannot cast to %s: %s"):format(tokens[as + 1].text, remedy), 0)
  end
  if not (kind.is_text or close and tokens[close - 1].word == "[]") then return end
  tokens[at].text = ""
  for i = as, close - 1 do
    tokens[i].text = ""
  end
end

---@param sql string
---@return string # as SQLite is to have it
function types.adapt(sql)
  local tokens, parts = split(sql), {}
  for at, token in ipairs(tokens) do
    if token.word == "table" then define_table(tokens, at) end
    if token.word == "cast" and word_at(tokens, at + 1) == "(" then cast(tokens, at) end
  end
  for at = 0, #tokens do
    parts[at + 1] = tokens[at].text .. tokens[at].gap
  end
  return table.concat(parts)
end

---Finds a column that another program has made, and that would turn bytes into numbers.
types.UNSAFE_COLUMN = [[
  SELECT format('column %s.%s would store "007" as 7: make its table again, with blob for bytea',
    t.name, c.name)
  FROM sqlite_master t, pragma_table_info(t.name) c
  WHERE t.sql LIKE 'CREATE TABLE%bytea%' AND c.type LIKE 'bytea']]

return types
