--- What the text of some SQL says about how it has to be sent. The server alone parses it.

---@class tw.postgres.Facts
---@field values integer # the highest $n
---@field can_be_kept boolean
---@field leaves_state boolean # it may leave something that outlasts its transaction
---@field outlasts_commit boolean # it goes on after ending a transaction
---@field misuse? string # why it makes no sense as a call of its own

local function set_of(words)
  local set = {}
  for word in words:gmatch "%S+" do
    set[word] = true
  end
  return set
end

local KEPT = set_of "select insert update delete merge with values table"
local BEGINS, ENDS = set_of "begin start", set_of "commit end rollback abort"
local LASTING = set_of "set reset discard deallocate prepare listen declare"
local SET_FOR_TRANSACTION = set_of "local transaction constraints"
local BEFORE_TEMPORARY = set_of "create into local global replace"

local ELSEWHERE = "the next statement may go to another connection: "
local LONE_BEGIN = ELSEWHERE .. "use transaction(), not BEGIN"
local LONE_STATE = ELSEWHERE .. "use this inside transaction(), or `settings` in place of SET"

---Where the comment or quotation that may begin at `at` ends.
---@return integer? last
local function end_of_text(sql, at)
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

---The SQL with a space in place of each comment, string and quoted name.
local function bare(sql)
  local parts, from = {}, 1
  local at = sql:find "[-/'\"$]"
  while at do
    local last = end_of_text(sql, at)
    if last then
      parts[#parts + 1], from = sql:sub(from, at - 1), last + 1
    end
    at = sql:find("[-/'\"$]", (last or at) + 1)
  end
  parts[#parts + 1] = sql:sub(from)
  return table.concat(parts, " ")
end

local function takes_session_lock(sql) return sql:find "advisory_lock[%w_]*%s*%(" ~= nil end

local function sets_config(sql)
  for arguments in sql:gmatch "set_config%s*(%b())" do
    if not arguments:find ",%s*true%s*%)$" then return true end
  end
  return false
end

local function makes_temporary(sql)
  for before, word in sql:gmatch "%f[%a](%a+)%s+(temp%a*)%s" do
    if BEFORE_TEMPORARY[before] and (word == "temp" or word == "temporary") then return true end
  end
  return false
end

---@return tw.postgres.Facts
local function examine(sql)
  if type(sql) ~= "string" or sql:find("\0", 1, true) then
    error("a statement must be a string without NUL", 0)
  end
  local text = bare(sql:lower())
  local is_for_later = makes_temporary(text) or takes_session_lock(text)
  local facts = { values = 0, outlasts_commit = false }
  facts.leaves_state = is_for_later or sets_config(text) or text:find "pg_temp%." ~= nil
  for digits in text:gmatch "%$(%d+)" do
    facts.values = math.max(facts.values, tonumber(digits))
  end
  local count, first, sets, has_ended = 0, nil, false, false
  for verb, second in (";" .. text):gmatch ";[%s(]*(%a+)%s*(%a*)" do
    count, first, facts.outlasts_commit = count + 1, first or verb, has_ended
    has_ended = has_ended or ENDS[verb] and second ~= "to" or false
    sets = verb == "set" and not SET_FOR_TRANSACTION[second]
    -- The body of a DO is a string, which may hold anything.
    if sets or verb ~= "set" and LASTING[verb] or verb == "do" then facts.leaves_state = true end
  end
  facts.can_be_kept = KEPT[first] and not facts.leaves_state or false
  if count == 1 and BEGINS[first] then facts.misuse = LONE_BEGIN end
  if count == 1 and (sets or is_for_later) then facts.misuse = LONE_STATE end
  return facts
end

---The collector empties it, so SQL that is made anew for each call does not pile up.
local known = setmetatable({}, { __mode = "v" })

---Raises unless `sql` is a string that can be sent.
---@param sql string
---@return tw.postgres.Facts
return function(sql)
  local facts = known[sql]
  if facts then return facts end
  facts = examine(sql)
  known[sql] = facts
  return facts
end
