--- `tw.patch_stdlib`: lets code wait inside coroutines and inside modules that are being loaded.
local WaitQueue = require "tidewheel.core.wait_queue"
local core = require "tidewheel.core"

local loaded = package.loaded
local OUTSIDE = {} -- stands for the fiber where there is none

---A module whose code is running. Closing it lets those who wait for the module look again.
---@class tw.Loading
---@field name string
---@field fiber table
---@field waiters tw.WaitQueue
---@field outer? tw.Loading # the module of the same fiber that required it
---@field needs? string # the module that it is requiring
local Loading = {}

---@type table<string, tw.Loading>
local loading = {}
---@type table<table, tw.Loading> # by fiber
local innermost = {}

function Loading:__close()
  loading[self.name], innermost[self.fiber] = nil, self.outer
  self.waiters:wake_all()
end

---The modules from `name` back to one that this fiber is loading, if each needs the next.
---@return string?
local function find_cycle(name, fiber)
  local names, link = {}, loading[name]
  while link do
    names[#names + 1] = link.name
    if link == innermost[fiber] then return table.concat(names, " -> ") .. " -> " .. name end
    link = loading[link.needs]
  end
end

---@return function? loader
---@return any data # or the places that were tried
local function search(name)
  local tried = {}
  for _, searcher in ipairs(package.searchers) do
    local loader, data = searcher(name)
    if type(loader) == "function" then return loader, data end
    if type(loader) == "string" then tried[#tried + 1] = "\n\t" .. loader end
  end
  return nil, table.concat(tried)
end

local Need = { __close = function(need) need.of.needs = nil end }

---@async
local function load_once(name)
  local fiber = core.current() or OUTSIDE
  local outer = innermost[fiber]
  local _need <close> = outer and setmetatable({ of = outer }, Need)
  if outer then outer.needs = name end

  -- If the fiber that is loading the module fails or is cancelled, the next one tries.
  while loading[name] do
    local cycle = find_cycle(name, fiber)
    -- A module can allow a cycle by putting itself in package.loaded early.
    if loaded[name] and (cycle or loading[name].fiber == OUTSIDE) then return loaded[name] end
    if cycle then error("require: modules need each other: " .. cycle, 2) end
    core.check_wait "require"
    WaitQueue.wait("require", nil, loading[name].waiters)
  end
  if loaded[name] then return loaded[name] end

  local loader, data = search(name)
  if not loader then error(("module '%s' not found:%s"):format(name, data), 2) end
  local this <close> =
    setmetatable({ name = name, fiber = fiber, outer = outer, waiters = WaitQueue.new() }, Loading)
  loading[name], innermost[fiber] = this, this
  local module = loader(name, data)
  if module ~= nil then loaded[name] = module end
  if loaded[name] == nil then loaded[name] = true end
  return loaded[name], data
end

---@async
local function require_yieldably(name)
  local module = loaded[name]
  if module and not loading[name] then return module end
  if type(name) ~= "string" and type(name) ~= "number" then
    error(("bad argument #1 to 'require' (string expected, got %s)"):format(type(name)), 2)
  end
  return load_once(tostring(name))
end

---Replaces `require` and most of `coroutine`. Call it before other modules take references to them.
local function patch_stdlib()
  for name, fn in pairs(require "tidewheel.core.coroutine") do
    rawset(coroutine, name, fn)
  end
  rawset(_G, "require", require_yieldably)
end

return patch_stdlib
