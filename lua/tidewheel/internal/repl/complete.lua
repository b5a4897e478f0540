--- What the word before the cursor could become. Tables are read raw, so no code of theirs runs.
local commands = require "tidewheel.internal.repl.commands"
local frames = require "tidewheel.internal.repl.frames"
local sources = require "tidewheel.internal.repl.sources"

local MAX_KEYS, MAX_CLASSES = 20000, 10

---The tables in which a value's fields are found, in order.
local function holders_of(value)
  local holders = {}
  if type(value) == "userdata" then
    local fields = debug.getuservalue(value, 1)
    holders[1] = type(fields) == "table" and fields or nil
  end
  for _ = 1, MAX_CLASSES do
    if type(value) == "table" then holders[#holders + 1] = value end
    local metatable = debug.getmetatable(value)
    if not metatable then break end
    value = rawget(metatable, "__index")
    -- An object with fields of its own has a function there, and names its class otherwise.
    if type(value) ~= "table" then value = rawget(metatable, "__metatable") end
  end
  return holders
end

---@param session tw.Session
local function visible(session)
  local frame, variables = session:frame(), {}
  for _, list in ipairs(frame and { frames.upvalues(frame.func), frames.locals(frame) } or {}) do
    for _, variable in ipairs(list) do
      variables[variable.name] = variable.value
    end
  end
  return { variables, session.variables, _G }
end

local function holders_at(session, path)
  local holders = visible(session)
  for name in path:gmatch "[^.:]+" do
    local value
    for _, holder in ipairs(holders) do
      if value == nil then value = rawget(holder, name) end
    end
    holders = holders_of(value)
  end
  return holders
end

local function lua_names(session, text)
  local path, word = text:sub(-200):match("[%w_.:]*$"):gsub("^.*%.%.", ""):match "^(.-)([%w_]*)$"
  local names, count = {}, 0
  for _, holder in ipairs(holders_at(session, path)) do
    for key, value in next, holder do
      count = count + 1
      if count > MAX_KEYS then break end
      local is_name = type(key) == "string" and key:find "^[%a_][%w_]*$"
      if is_name and (type(value) == "function" or not path:find ":$") then names[key] = true end
    end
  end
  return names, word
end

local function file_names(as_modules)
  local names = {}
  for _, file in ipairs(sources.all()) do
    local name = (as_modules or file.name == file.path) and file.name
      or file.path:sub(-#file.name - #(file.path:match "/init%.lua$" or ".lua"))
    if not sources.is_ours(file) then names[name] = true end
  end
  return names
end

local function candidates(session, text)
  local word = text:match "^%s*:(%a*)$"
  if word then
    local names = {}
    for _, command in ipairs(commands.list) do
      names[command.name] = true
    end
    return names, word
  end
  local name, argument = text:match "^%s*:(%a+)%s+(%S*)$"
  local found, command = pcall(commands.find, name)
  name = found and command.name
  if name == "reload" or name == "break" then return file_names(name == "reload"), argument end
  return lua_names(session, text)
end

---@param session tw.Session
---@param text string
---@return string[] matches
---@return string word # that each of them begins with
local function complete(session, text)
  local names, word = candidates(session, text)
  local matches = {}
  for name in pairs(names) do
    if name:sub(1, #word) == word then matches[#matches + 1] = name end
  end
  table.sort(matches)
  return matches, word
end

return complete
