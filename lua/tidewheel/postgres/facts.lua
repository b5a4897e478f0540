--- What the text of some SQL says about how it has to be sent. The server alone parses it.
local sql_text = require "tidewheel.internal.sql.text"

---@class tw.postgres.Facts
---@field values integer # the highest $n
---@field can_be_kept boolean
---@field leaves_state boolean # it may leave something that outlasts its transaction
---@field outlasts_commit boolean # it goes on after ending a transaction
---@field only_reads boolean # it locks no row and calls nothing that could have an effect
---@field cost number # the milliseconds that it took last time, which the pool notes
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

---The keywords, types and functions that may stand before a bracket in a statement that only reads.
local WITHOUT_EFFECT = set_of [[
  select from join lateral on using where and or not in any all exists as by having over filter
  case when then else between like ilike distinct union intersect except values limit offset row
  array cast numeric varchar coalesce nullif greatest least count sum avg min max bool_and bool_or
  array_agg string_agg json_agg jsonb_agg json_build_object jsonb_build_object to_json to_jsonb
  row_number rank unnest lower upper length trim substring concat abs round floor ceil now extract
  date_trunc to_char
]]

local ELSEWHERE = "the next statement may go to another connection: "
local LONE_BEGIN = ELSEWHERE .. "use transaction(), not BEGIN"
local LONE_STATE = ELSEWHERE .. "use this inside transaction(), or `settings` in place of SET"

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

local function only_reads(sql)
  if sql:find "%f[%w_]into%f[^%w_]" or sql:find "%f[%w_]for%f[^%w_]" then return false end
  for before in sql:reverse():gmatch "%(%s*([%w_.$\128-\255]*)" do
    if before ~= "" and not WITHOUT_EFFECT[before:reverse()] then return false end
  end
  return true
end

---@return tw.postgres.Facts
local function examine(text)
  local is_for_later = makes_temporary(text) or takes_session_lock(text)
  local facts = { values = 0, outlasts_commit = false, cost = math.huge }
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
  facts.only_reads = count == 1 and first == "select" and facts.can_be_kept and only_reads(text)
  if count == 1 and BEGINS[first] then facts.misuse = LONE_BEGIN end
  if count == 1 and (sets or is_for_later) then facts.misuse = LONE_STATE end
  return facts
end

---@type fun(sql: string): tw.postgres.Facts
local facts_of = sql_text.examiner(examine)

return facts_of
