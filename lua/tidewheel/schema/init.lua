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
---@field min? number
---@field max? number
---@field usual? number|string # a duration's typical value, where its default does not show it

---@class tw.Rule: tw.Declaration
---@field kind string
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
  if type(name) == "string" and name:find "^[%a_][%w_]*$" then
    return key == "" and name or key .. "." .. name
  end
  return ("%s[%s]"):format(key, schema.show(name))
end

local function fail(format, ...) error(format:format(...), 0) end

---Gives the value as the program uses it: sizes in bytes, durations in milliseconds, tables copied
---with their defaults filled in. Raises on a mistake.
---@param rule tw.Rule
---@param value any
---@param key? string # what messages call it
---@return any
function schema.check(rule, value, key)
  key = key or ""
  if value == nil then value = rule.default end
  if value == nil then return rule.required and fail("%s is missing", key) or nil end

  local parsed, likely = rule.parse(value, rule, key)
  if parsed == nil then
    if value == false and rule.default == nil and not rule.required then return nil end
    local subject = key == "" and "the options" or key
    fail(
      "%s must be %s, not %s%s",
      subject,
      rule.expected,
      schema.show(value),
      spelling.hint(likely)
    )
  end
  if not rule.check then return parsed end
  local kept, complaint = rule.check(parsed)
  if kept == nil then fail("%s %s", key, complaint or "is not valid") end
  return kept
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
  if number and number >= (rule.min or -math.huge) and number <= (rule.max or math.huge) then
    return number
  end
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
schema.string = schema.kind("string", "a string", of_type "string")
schema.table = schema.kind("table", "a table", of_type "table")
schema.size = schema.kind("size", units.SIZE, unit(units.size))
schema.count = schema.kind("count", units.COUNT, unit(units.count))
schema.number = schema.kind("number", bounded "a number", in_bounds)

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
  if item == nil or item == false then rule = schema.derive(rule, { required = true }) end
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
  end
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
    end
  end
  for name, field in pairs(rule.fields) do
    if not schema.is_rule(field) then fail("the schema of %s is not a rule", child(key, name)) end
    record[name] = schema.check(field, value[name], child(key, name))
  end
  return record
end)

return schema
