--- The other side of `tw.offload`. It is loaded once in each pool thread's own Lua state.
local pinned = require "tidewheel.offload.pinned"
local plain = require "tidewheel.core.plain"
local source = require "tidewheel.source"

local function refuse()
  error("the event loop cannot be used in offloaded code: return to the fiber for that", 2)
end

---Stands in for a binding to the loop, with enough for modules that use it to load.
local function stand_in()
  local binding = { hooks = {}, connection = {}, listener = {}, methods = {}, numbers = {} }
  function binding.profile() end
  function binding.is_callable(value)
    return type(value) == "function" or (debug.getmetatable(value) or {}).__call ~= nil
  end
  return setmetatable(binding, { __index = function() return refuse end })
end

---Such a binding is known by refusing to open here.
local function with_stand_in(search)
  return function(module)
    local open, where = search(module)
    if type(open) ~= "function" or not module:find "^tidewheel%.core" then return open, where end
    return function(...)
      local ok, binding = pcall(open, ...)
      if ok then return binding end
      if not binding:find "belongs to another Lua state" then error(binding, 0) end
      return stand_in()
    end,
      where
  end
end

for i, search in ipairs(package.searchers) do
  package.searchers[i] = with_stand_in(search)
end

---@type table<string, tw.SourceFile>?
local unreported

table.insert(package.searchers, 2, function(name)
  local file = pinned.files[name]
  if not file then
    local path = not source.is_ours(name) and package.searchpath(name, package.path) or nil
    local text = source.read(path)
    if not (path and text) then return nil end
    file = { path = path, text = text }
  end
  local chunk, path = source.found(name, file.path, source.compile(file.text, file.path))
  unreported = unreported or {}
  unreported[name] = file
  return chunk, path
end)

local function reply_with(...)
  local reply = plain.encode(unreported, ...)
  unreported = nil
  return reply
end

---@param known integer|table<string, tw.SourceFile> # how many files are pinned, or those
---@return string reply # empty if it needs the files first
local function call(_, known, module, name, ...)
  if type(known) == "table" then
    for pinned_name, file in pairs(known) do
      pinned.add(pinned_name, file)
    end
  elseif known > pinned.count then
    return ""
  end
  local functions = require(module)
  local fn = type(functions) == "table" and functions[name]
  if not fn then error(("offload: the module %s has no function %s"):format(module, name), 0) end
  return reply_with(true, fn(...))
end

local function describe(err)
  local traceback = debug.traceback(nil, 2)
  local is_plain, reply = pcall(reply_with, false, err, traceback)
  if is_plain then return reply end
  return reply_with(false, tostring(select(2, pcall(tostring, err))), traceback)
end

---@param request string
---@return string reply
return function(request)
  local _, reply = xpcall(call, describe, plain.decode(request))
  if reply == "not enough memory" or reply == "error in error handling" then error(reply, 0) end
  return reply
end
