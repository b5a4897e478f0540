--- Looking at the words of some SQL, without parsing it.
local text = {}

local MAX_REMEMBERED = 256 * 1024 -- bytes of SQL, with an allowance for each statement
local ALLOWANCE = 256

---Where the comment or quotation that may begin at `at` ends.
---@return integer? last
function text.end_of_text(sql, at)
  local opening = sql:match("^%-%-", at)
    or sql:match("^/%*", at)
    or sql:match("^['\"]", at)
    or sql:match("^%f[%w_$]%$%$", at)
    or sql:match("^%f[%w_$]%$[%a_][%w_]*%$", at)
  if not opening then return nil end
  local closing = opening == "--" and "\n" or opening == "/*" and "*/" or opening
  if opening == "'" and at > 1 and sql:find("^%f[%w_]e", at - 1) then -- it has escapes
    repeat
      at = sql:find("['\\]", at + 1) or #sql
      local is_escape = sql:sub(at, at) == "\\" or sql:sub(at, at + 1) == "''"
      at = at + (is_escape and 1 or 0)
    until not is_escape
    return at
  end
  return select(2, sql:find(closing, at + #opening, true)) or #sql
end

---The SQL with a space in place of each comment and string, and `_` in place of each quoted name.
local function bare(sql)
  local parts, from = {}, 1
  local at = sql:find "[-/'\"$]"
  while at do
    local last = text.end_of_text(sql, at)
    if last then
      local name = sql:sub(at, at) == '"' and " _" or ""
      parts[#parts + 1], from = sql:sub(from, at - 1) .. name, last + 1
    end
    at = sql:find("[-/'\"$]", (last or at) + 1)
  end
  parts[#parts + 1] = sql:sub(from)
  return table.concat(parts, " ")
end

---Makes a function that remembers what `examine` says of each statement, and raises unless that is
---a string that can be sent. It forgets all when it is full, so SQL that is made anew for each
---call does not pile up.
---@param examine fun(words: string, sql: string): table # `words` lacks capitals, comments, quotes
---@return fun(sql: string): any
function text.examiner(examine)
  local known, size = {}, 0
  return function(sql)
    local facts = known[sql]
    if facts then return facts end
    if type(sql) ~= "string" or sql:find("\0", 1, true) then
      error("a statement must be a string without NUL", 0)
    end
    facts = examine(bare(sql:lower()), sql)
    if #sql > MAX_REMEMBERED then return facts end
    if size > MAX_REMEMBERED then
      known, size = {}, 0
    end
    known[sql], size = facts, size + #sql + ALLOWANCE
    return facts
  end
end

return text
