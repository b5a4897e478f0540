--- The other side of `tw.offload`. It is loaded once in each pool thread's own Lua state.
local parcel = require "tidewheel.internal.system.offload.parcel"
local pinned = require "tidewheel.internal.system.offload.pinned"
local source = require "tidewheel.internal.system.source"
local stack = require "tidewheel.internal.fiber.traceback"

local function refuse()
  error("the event loop cannot be used in offloaded code: return to the fiber for that", 2)
end

---Stands in for a binding to the loop, with enough for modules that use it to load.
local function stand_in()
  local binding = { hooks = {}, connection = {}, listener = {}, methods = {}, numbers = {} }
  function binding.policy() end
  function binding.current() end
  function binding.locals() end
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
  local reply, long = parcel.pack(unreported, ...)
  unreported = nil
  return reply, long
end

---After a `:reload`, every module of the user's is loaded again, since any may hold the old one.
---@param files table<string, tw.SourceFile|{ edition: integer? }>
local function take_files(files)
  local is_stale = false
  for name, file in pairs(files) do
    is_stale = pinned.add(name, file) and file.edition ~= nil or is_stale
  end
  for name in pairs(is_stale and files or {}) do
    package.loaded[name] = nil
  end
end

---@param known integer|table<string, tw.SourceFile> # how many files are pinned, or those
---@return string reply # empty if it needs the files first
---@return string? long
local function call(known, module, name, ...)
  if type(known) == "table" then
    take_files(known)
  elseif known > pinned.count then
    return ""
  end
  local functions = require(module)
  local fn = type(functions) == "table" and functions[name]
  if not fn then error(("offload: the module %s has no function %s"):format(module, name), 0) end
  return reply_with(true, fn(...))
end

local function describe(err)
  local traceback = stack.text(coroutine.running(), 2)
  local is_plain, reply, long = pcall(reply_with, false, err, traceback)
  if is_plain then return { reply, long } end
  return { reply_with(false, tostring(select(2, pcall(tostring, err))), traceback) }
end

---@param request string
---@param long string
---@return string reply
---@return string? long
local function run_job(request, long)
  local ok, reply, long_reply = xpcall(call, describe, parcel.unpack(request, long))
  if ok then return reply, long_reply end
  if type(reply) ~= "table" then error(reply, 0) end -- there was no memory to describe it
  return reply[1], reply[2]
end

return run_job
