--- `tw.service`: the services that have been declared, and when they start and stop.
local core = require "tidewheel.core"
local schema = require "tidewheel.schema"
local scopes = require "tidewheel.internal.fiber.scopes"

local MAX_NAME = 100
local USUAL_GRACE = 10000
local TIME_TO_START = 100 -- in a script or a test, for a service to reach its first wait for work

---@class tw.ServiceOptions
---@field single? boolean # one among all the workers, instead of one in each
---@field every? number|string # the function is one job, and is called at this interval
---@field grace? number|string|false # to return once told to stop; 10 s, or with `every` no limit

local OPTIONS = schema.record {
  fields = {
    single = schema.boolean {},
    every = schema.duration {
      usual = "1m",
      check = function(ms) return ms and ms > 0 and ms < math.huge and ms or nil, "must be above 0" end,
    },
    grace = schema.duration { usual = USUAL_GRACE },
  },
}

---@class tw.ServiceDeclaration
---@field name string
---@field fn async fun(service: tw.Service)
---@field options { single: boolean?, every: number?, grace: number|false|nil }
---@field file? string # the source of the chunk that was being loaded
---@field lasts boolean # for later runs too, since the code that declared it will not run again

local services = {}

---@type table<string, tw.ServiceDeclaration>
local declarations = {}

---The latest of each name. It waits for any earlier one, so its end is the end of them all.
---@type table<string, tw.ServiceLife>
local latest = {}

---@type table<tw.ServiceLife, true>
local lives = setmetatable({}, { __mode = "k" })

---What a file has declared while `:reload` runs it, by the fiber that does so.
---@type table<tw.Fiber, table<string, tw.ServiceDeclaration>>
local staged = setmetatable({}, { __mode = "k" })

local is_held, is_draining = false, false

---@param declared tw.ServiceDeclaration
local function start(declared)
  local predecessor = latest[declared.name]
  if predecessor then predecessor:stop() end
  local life = require("tidewheel.internal.system.services.service").start(declared, predecessor)
  latest[declared.name], lives[life] = life, true
  if is_draining then life:drain() end
end

---@param declared tw.ServiceDeclaration
local function adopt(declared)
  declarations[declared.name] = declared
  if core.current() and not is_held then start(declared) end
end

local function file_being_loaded()
  for level = 3, math.maxinteger do
    local frame = debug.getinfo(level, "S")
    if not frame then return nil end
    if frame.what == "main" and frame.source:find "^@" then return frame.source end
  end
end

local function path_of(source)
  return source and require("tidewheel.core.daemon").real_path(source:sub(2)) or source
end

---Declares background work. It replaces any service of that name, once that has stopped.
---@param name string
---@param fn async fun(service: tw.Service)
---@param options? tw.ServiceOptions
function services.declare(name, fn, options)
  if type(name) ~= "string" or #name > MAX_NAME or not name:find "^%C+$" then
    error(("bad argument #1 to 'service' (a name of 1 to %d bytes expected)"):format(MAX_NAME), 2)
  end
  if not core.is_callable(fn) then error("bad argument #2 to 'service' (function expected)", 2) end
  local ok, checked = pcall(schema.check, OPTIONS, options or {})
  if not ok then error(("service %s: %s"):format(name, checked), 2) end
  if checked.grace == nil and not checked.every then checked.grace = USUAL_GRACE end

  local file, other = path_of(file_being_loaded()), declarations[name]
  if file and other and other.file and other.file ~= file then
    error(
      ("service %s is already declared by %s (choose another name)"):format(name, other.file),
      2
    )
  end
  local declared = { name = name, fn = fn, options = checked, file = file }
  declared.lasts = file ~= nil or not core.current()
  local stage = staged[core.current()]
  if not stage then return adopt(declared) end
  stage[name] = declared
end

---Keeps services from starting, until `release`.
function services.hold() is_held = true end

---@async
local function await_ready()
  for _, life in pairs(schema.merge(latest)) do
    if not life.declared.options.single then life.ready:await() end
  end
end

---Starts what has been declared. It waits a moment for each service to be ready for work, so that
---a subscription, for example, is in place before the first client comes.
---@async
---@param ms? number # that moment
function services.start(ms)
  if is_held or not next(declarations) then return end
  for _, declared in pairs(declarations) do
    start(declared)
  end
  pcall(scopes.with_timeout, ms or TIME_TO_START, await_ready)
end

---@async
---@param ms? number # as for `start`
function services.release(ms)
  is_held = false
  services.start(ms)
end

---@return boolean
function services.are_running()
  for life in pairs(lives) do
    if not life.ended:is_done() then return true end
  end
  return false
end

---@param limit? number # on the grace of those that stop now
function services.drain(limit)
  is_draining = true
  for life in pairs(lives) do
    life:drain(limit)
  end
end

---Tells every service to stop, and returns once all have. No other starts meanwhile.
---@async
---@param limit? number # on their grace
function services.finish(limit)
  is_held = true
  for life in pairs(lives) do
    life:drain(limit)
    life:stop(limit)
  end
  for _, life in pairs(latest) do
    life.ended:await()
  end
end

---Ends a run: only what was declared as a file loaded, or outside any run, starts with the next.
function services.reset()
  for name, declared in pairs(declarations) do
    declarations[name] = declared.lasts and declared or nil
  end
  latest, lives = {}, setmetatable({}, getmetatable(lives))
  is_held, is_draining = false, false
end

---@class tw.ServiceStatus
---@field name string
---@field state string
---@field failures integer
---@field error? string

---@return tw.ServiceStatus[]? # by name; nil if there are none
function services.status()
  local rows = {}
  for name, life in pairs(latest) do
    local is_stopping = life.service.stopping:is_done() and not life.ended:is_done()
    local row = { name = name, failures = life.failures, error = life.error }
    row.state = is_stopping and "stopping" or life.state
    if declarations[name] or is_stopping then rows[#rows + 1] = row end
  end
  table.sort(rows, function(a, b) return a.name < b.name end)
  return rows[1] and rows
end

---A `:reload` under way. What its file declares takes effect only if it is committed.
---@class tw.ServiceReload
---@field old function[] # of the services that the file had declared
---@field private file string
---@field private stage table<string, tw.ServiceDeclaration>
---@field private functions table<string, string> # the address of each service's function
local Reload = {}
Reload.__index = Reload

---@param file string # its real path
---@return tw.ServiceReload
function services.begin_reload(file)
  local reload = { file = file, stage = {}, old = {}, functions = {} }
  for name, declared in pairs(declarations) do
    if declared.file == file then table.insert(reload.old, declared.fn) end
    reload.functions[name] = ("%p"):format(declared.fn)
  end
  staged[core.current()] = reload.stage
  return setmetatable(reload, Reload)
end

---@return function[] # of the services that the file now declares
function Reload:new()
  local functions = {}
  for _, declared in pairs(self.stage) do
    functions[#functions + 1] = declared.fn
  end
  return functions
end

---Stops what the file no longer declares. Starts afresh what it does, and any other service whose
---function has been replaced.
function Reload:commit()
  for name, declared in pairs(declarations) do
    local is_changed = self.functions[name] and self.functions[name] ~= ("%p"):format(declared.fn)
    if declared.file == self.file then
      declarations[name] = nil
      if latest[name] then latest[name]:stop() end
    elseif is_changed then
      self.stage[name] = self.stage[name] or declared
    end
  end
  for _, declared in pairs(self.stage) do
    adopt(declared)
  end
end

---A module that the file required stays loaded even if the file then fails, so its services start.
function Reload:__close()
  staged[core.current()] = nil
  for name, declared in pairs(self.stage) do
    if declared.file and declared.file ~= self.file and not declarations[name] then
      adopt(declared)
    end
  end
end

return services
