--- Rules that declare options: what each takes, its default and its meaning. The same rules check
--- a configuration and make its reference page.
local spelling = require "tidewheel.schema.spelling"
local units = require "tidewheel.schema.units"

local schema = {}

---@class tw.Declaration
---@field [1]? string # the meaning
---@field default? any # as a user would write it
---@field shown? string # the default in words, where it is not a value
---@field required? boolean
---@field check? fun(value: any): any, string? # gives the value to keep, or nil and a complaint
---@field mistaken? string[] # other words that people write for it
---@field of? any # the choices, a list's or a map's rule, or either's rules
---@field fields? tw.Fields # a record's
---@field open? boolean # a record keeps keys that it does not declare, unless they look misspelt
---@field min? number # also of the characters in a string, and the items in a list
---@field max? number
---@field usual? number|string # a duration's typical value, where its default does not show it

---@class tw.Rule: tw.Declaration
---@field kind string
---@field for_data? boolean # it is a copy that `schema.accept` has made
---@field expected string # "a string"
---@field parse fun(value: any, rule: tw.Rule, key: string): any, string? # nil if of another kind

---@alias tw.Fields table<string, tw.Rule>

local Rule = { __name = "tw.Rule" }

---@param value any
---@return boolean
function schema.is_rule(value) return getmetatable(value) == Rule end

---A value as a message shows it.
---@param value any
---@return string
function schema.show(value)
  if type(value) == "string" then return '"' .. value .. '"' end
  local plain = value == nil or type(value) == "number" or type(value) == "boolean"
  return plain and tostring(value) or "a " .. type(value)
end

local function child(key, name)
  if math.type(name) == "integer" then return key .. "[" .. name .. "]" end
  if type(name) == "string" and name:find "^[%a_][%w_]*$" then
    return key == "" and name or key .. "." .. name
  end
  return ("%s[%s]"):format(key, schema.show(name))
end

---The last mistake that was raised, and its key. By these `schema.try` tells a mistake in a value
---from an error in a rule's own code.
local last_mistake, last_key

---@param format string # begins with a place for the key
local function fail(format, key, ...)
  last_mistake, last_key = format:format(key == "" and "the options" or key, ...), key
  error(last_mistake, 0)
end

local function is_null(value)
  local json = package.loaded["tidewheel.json"]
  return json and value == json.null
end

local ITEMS_AT_A_TIME, items_seen = 256, 0

---A client's data can hold very many items, so other fibers get their turns while it is checked.
---The core is not required here, since rules also serve threads and programs that have no loop.
---Where Lua cannot yield, the check just goes on. `coroutine.isyieldable` would not tell, since
---after `tw.patch_stdlib` it is false in a fiber's own thread.
---@param rule tw.Rule
local function pace(rule)
  local core = rule.for_data and package.loaded["tidewheel.core"]
  if not (core and core.current()) then return end
  local ok, err = pcall(core.pace)
  if not ok and type(err) == "table" then error(err) end -- a timeout or a cancellation
end

---@param rule tw.Rule
local function count_item(rule)
  items_seen = (items_seen + 1) % ITEMS_AT_A_TIME
  if items_seen == 0 then pace(rule) end
end

---Gives the value as the program uses it: sizes in bytes, durations in milliseconds, tables copied
---with their defaults filled in. Raises on a mistake.
---@param rule tw.Rule
---@param value any
---@param key? string # what messages call it
---@return any
function schema.check(rule, value, key)
  key = key or ""
  if value == nil or rule.for_data and is_null(value) then value = rule.default end
  if value == nil then return rule.required and fail("%s is missing", key) or nil end

  local parsed, likely = rule.parse(value, rule, key)
  if parsed == nil then
    local is_optional = rule.default == nil and not rule.required
    if value == false and is_optional and not rule.for_data then return nil end
    fail("%s must be %s, not %s%s", key, rule.expected, schema.show(value), spelling.hint(likely))
  end
  if not rule.check then return parsed end
  local kept, complaint = rule.check(parsed)
  if kept == nil then fail("%s %s", key, complaint or "is not valid") end
  return kept
end

---As `check`, but a mistake is returned, with the key at which it was found.
---@param rule tw.Rule
---@param value any
---@param key? string
---@return any value, string? message, string? key
function schema.try(rule, value, key)
  local ok, result = pcall(schema.check, rule, value, key)
  if ok then return result end
  if result ~= last_mistake then error(result, 0) end
  return nil, result, last_key
end

local data_rules = setmetatable({}, { __mode = "k" })

---A copy of a rule, and of all those within it, that is marked `for_data`.
local function for_data(rule)
  if not schema.is_rule(rule) then return rule end
  if data_rules[rule] then return data_rules[rule] end
  local copy = schema.derive(rule, { for_data = true } --[[@as table]])
  data_rules[rule] = copy
  for _, part in ipairs { "of", "fields" } do
    if schema.is_rule(rule[part]) then
      copy[part] = for_data(rule[part])
    elseif rule[part] then
      copy[part] = {}
      for name, inner in pairs(rule[part]) do
        copy[part][name] = for_data(inner)
      end
    end
  end
  return copy
end

local LONGEST_MESSAGE = 300

local function cut_short(text)
  if #text <= LONGEST_MESSAGE then return text end
  return text:sub(1, LONGEST_MESSAGE):gsub("[\xC0-\xFF][\x80-\xBF]*$", "") .. "..."
end

---As `try`, for data from a client. JSON's null stands for a missing value, and false does not. An
---open record takes any other key. A message quotes only the start of a long value.
---In a fiber it lets others run while it checks a large value.
---@param rule tw.Rule
---@param value any
---@param subject? string # what a message calls the whole value
---@return any value, string? message, string? key
function schema.accept(rule, value, subject)
  local accepted, message, key = schema.try(for_data(rule), value)
  if not (message and key) then return accepted end
  if key ~= "" then return nil, cut_short(message), cut_short(key) end
  return nil, cut_short((subject or "the value") .. message:sub(#"the options" + 1))
end

local declarable = {}
for name in ("default shown required check mistaken of fields open min max usual"):gmatch "%a+" do
  declarable[name] = name
end

---Makes the constructor of one kind of rule.
---@param kind string
---@param expected string|fun(rule: tw.Rule): string
---@param parse fun(value: any, rule: tw.Rule, key: string): any, string?
---@return fun(declaration?: tw.Declaration|string): tw.Rule
function schema.kind(kind, expected, parse)
  return function(declaration)
    if type(declaration) ~= "table" then declaration = { declaration } end
    local rule = setmetatable({ kind = kind, parse = parse }, Rule)
    for name, value in pairs(declaration) do
      if name ~= 1 and not declarable[name] then
        local hint = spelling.hint((spelling.nearest(name, declarable)))
        error(("schema.%s takes no %s%s"):format(kind, name, hint), 2)
      end
      rule[name] = value
    end
    rule.expected = type(expected) == "string" and expected or expected(rule)
    return rule
  end
end

---A copy of a rule with some of its declaration changed.
---@param rule tw.Rule
---@param changes tw.Declaration
---@return tw.Rule
function schema.derive(rule, changes) return setmetatable(schema.merge(rule, changes), Rule) end

---One table with the keys of all; a later one wins.
---@param ... table?
---@return table
function schema.merge(...)
  local merged = {}
  for i = 1, select("#", ...) do
    for name, value in pairs(select(i, ...) or {}) do
      merged[name] = value
    end
  end
  return merged
end

local function of_type(name)
  return function(value)
    if type(value) == name then return value end
  end
end

local function unit(parse)
  return function(value) return (parse(value)) end
end

local function bounded(noun)
  return function(rule)
    local from = rule.min and " from " .. rule.min or ""
    return noun .. from .. (rule.max and " up to " .. rule.max or rule.min and " up" or "")
  end
end

local function in_bounds(value, rule)
  local number = tonumber(value) -- a string too, since that is what os.getenv gives
  if number and rule.for_data and number - number ~= 0 then return nil end -- as "1e999"
  if number and number >= (rule.min or -math.huge) and number <= (rule.max or math.huge) then
    return number
  end
end

---Does not quote the value, which may be a password.
local function check_length(length, noun, rule, key)
  local word, bound = "least", rule.min or 0
  if length >= bound then
    word, bound = "most", rule.max
    if not bound or length <= bound then return end
  end
  fail("%s must have at %s %s %s%s", key, word, bound, noun, bound == 1 and "" or "s")
end

local function alternatives(describe)
  return function(rule)
    local words = {}
    for i, choice in ipairs(rule.of) do
      words[i] = describe(choice)
    end
    local last = table.remove(words)
    return words[1] and table.concat(words, ", ") .. " or " .. last or last
  end
end

schema.any = schema.kind("any", "anything", function(value) return value end)
schema.boolean = schema.kind("boolean", "true or false", of_type "boolean")
schema.table = schema.kind("table", "a table", of_type "table")
schema.upload = schema.kind("upload", "a file", function(value)
  local class = getmetatable(value)
  if type(class) == "table" and class.__name == "tw.Upload" then return value end
end)
schema.size = schema.kind("size", units.SIZE, unit(units.size))
schema.count = schema.kind("count", units.COUNT, unit(units.count))
schema.number = schema.kind("number", bounded "a number", in_bounds)

schema.string = schema.kind("string", "a string", function(value, rule, key)
  if type(value) ~= "string" then return nil end
  local length = utf8.len(value)
  if not length and rule.for_data then fail("%s must be text in UTF-8", key) end
  if rule.for_data and value:find("\0", 1, true) then fail("%s must not hold a NUL", key) end
  check_length(length or #value, "character", rule, key)
  return value
end)

local duration = schema.kind("duration", units.DURATION, function(value, rule, key)
  local usual = rule.usual or key:find "timeout$" and 60000 or 0
  local ms, complaint = units.setting(value, usual --[[@as number]])
  if complaint then fail("%s %s", key, complaint) end
  return ms
end)

---A bare number that is absurd beside the usual value, and sensible as seconds, is refused.
---@param declaration? tw.Declaration|string
---@return tw.Rule
function schema.duration(declaration)
  local rule = duration(declaration)
  rule.usual = units.duration(rule.usual or rule.default) or nil
  return rule
end

schema.integer = schema.kind("integer", bounded "a whole number", function(value, rule)
  local number = in_bounds(value, rule)
  return number and math.tointeger(number)
end)

schema.path = schema.kind("path", "a path", function(value)
  if type(value) == "string" and value:find "^[^\0]+$" then return value end
end)

schema.choice = schema.kind("choice", alternatives(schema.show), function(value, rule)
  local names = {}
  for _, choice in ipairs(rule.of) do
    if value == choice then return value end
    names[tostring(choice)] = schema.show(choice)
  end
  return nil, (spelling.nearest(value, names))
end)

---The first rule whose kind fits decides.
schema.either = schema.kind(
  "either",
  alternatives(function(rule) return rule.expected end),
  function(value, rule, key)
    for _, choice in ipairs(rule.of) do
      local parsed = choice.parse(value, choice, key)
      if parsed ~= nil and choice.check then return schema.check(choice, value, key) end
      if parsed ~= nil then return parsed end
    end
  end
)

---What each Lua file that was named as an option returned, by that name.
local loaded_files = {}
schema.loaded_files = loaded_files

---A Lua file's or a module's name stands for what it returns. Those who name one file share it.
schema.code = schema.kind("code", "a Lua file, a module or a value", function(value)
  if type(value) ~= "string" then
    return (type(value) == "table" or type(value) == "function") and value or nil
  end
  if not value:lower():find "%.lua$" then return (require(value)) end
  if not loaded_files[value] then
    local chunk, problem = loadfile(value, "t")
    if not chunk then error(problem, 0) end
    loaded_files[value] = chunk() or fail("%s returns nothing", value)
  end
  return loaded_files[value]
end)

local function check_item(rule, item, key)
  count_item(rule)
  if not item or is_null(item) then rule = schema.derive(rule, { required = true }) end
  return schema.check(rule, item, key)
end

schema.list = schema.kind("list", "a list", function(value, rule, key)
  if type(value) ~= "table" then return nil end
  local list, length = {}, 0
  for index in pairs(value) do
    if math.type(index) ~= "integer" or index < 1 then
      fail("%s must be a list, but has the key %s", key, schema.show(index))
    end
    length = length + 1
    if length % ITEMS_AT_A_TIME == 0 then pace(rule) end
  end
  check_length(length, "item", rule, key)
  if rule.for_data then setmetatable(list, getmetatable(value)) end -- an empty array stays one
  for i = 1, length do
    list[i] = check_item(rule.of, value[i], child(key, i))
  end
  return list
end)

schema.map = schema.kind("map", "a table by name", function(value, rule, key)
  if type(value) ~= "table" then return nil end
  local map = {}
  for name, item in pairs(value) do
    if type(name) ~= "string" then fail("%s must give each of its entries a name", key) end
    map[name] = check_item(rule.of, item, child(key, name))
  end
  return map
end)

local function refuse_unknown(name, rule, key)
  if rule.open and rule.for_data then return end
  local names = {}
  for known, field in pairs(rule.fields) do
    names[known] = known
    for _, mistake in ipairs(field.mistaken or {}) do
      names[mistake] = names[mistake] or known
    end
  end
  local likely, certain = spelling.nearest(name, names)
  if rule.open and not certain and type(name) == "string" then return end
  local remedy = rule.open and "; if it is the protocol's own, declare it in its schema" or ""
  fail("%s is unknown%s%s", child(key, name), spelling.hint(likely), remedy)
end

schema.record = schema.kind("record", "a table", function(value, rule, key)
  if type(value) ~= "table" then return nil end
  local record = {}
  for name, item in pairs(value) do
    if not rule.fields[name] then
      refuse_unknown(name, rule, key)
      record[name] = item
      count_item(rule)
    end
  end
  for name, field in pairs(rule.fields) do
    if not schema.is_rule(field) then
      error(("the schema of %s is not a rule"):format(child(key, name)), 0)
    end
    record[name] = schema.check(field, value[name], child(key, name))
  end
  return record
end)

return schema
