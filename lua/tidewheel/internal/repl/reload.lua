--- Loading one file again, and putting its new code in the place of the old.
---
--- The file runs first, and only then is anything changed, all in one turn. Every reference to one
--- of its old functions is turned to the new one. The table that it returns, and any other that
--- holds its functions, keep their identity and get the new contents, so instances follow.
local bytecode = require "tidewheel.internal.repl.bytecode"
local frames = require "tidewheel.internal.repl.frames"
local heap = require "tidewheel.internal.repl.heap"
local pinned = require "tidewheel.internal.system.offload.pinned"
local services = require "tidewheel.internal.system.services"
local sources = require "tidewheel.internal.repl.sources"
local texts = require "tidewheel.internal.system.source"

---One local of the file, as its functions share it.
---@class tw.Cell
---@field id userdata
---@field value any
---@field users { fn: function, index: integer }[]
---@field assigned? boolean
---@field ambiguous? boolean # several variables have its name

---@class tw.Patch
---@field identity string
---@field choices table<string, boolean> # whether to keep a name's value, where the user has said
---@field foreign table<any, true> # other modules
---@field replacements table # old functions to new ones, and new tables to the old ones
---@field merges table<table, table> # new tables to the old ones
---@field paired table<any, true>
---@field named table<any, true> # the new values that are the file's result or its locals
---@field owned table<string, boolean> # whether a chunk is the file's, by source
---@field kept table<string, true>
---@field reset table<string, true>
---@field functions integer
local Patch = {}
Patch.__index = Patch

function Patch:is_own(value)
  if type(value) ~= "function" then return false end
  local source = debug.getinfo(value, "S").source
  if self.owned[source] == nil then
    self.owned[source] = source:find "^@" and sources.identity(source:sub(2)) == self.identity
      or false
  end
  return self.owned[source]
end

---The file's locals that can be reached from what it returned and from its services, by name.
---@async
---@return table<string, tw.Cell>
function Patch:survey(roots)
  local cells, seen = {}, {}
  local function note(fn)
    local assigns = bytecode.read(fn).assigns
    for _, variable in ipairs(frames.upvalues(fn)) do
      local id = debug.upvalueid(fn, variable.index)
      local cell = cells[variable.name] or { id = id, value = variable.value, users = {} }
      cells[variable.name], cell.ambiguous = cell, cell.ambiguous or cell.id ~= id
      if cell.id == id then
        cell.assigned = cell.assigned or assigns[variable.index]
        table.insert(cell.users, { fn = fn, index = variable.index })
      end
    end
  end
  heap.walk(roots, function(_, _, value)
    if self.foreign[value] or type(value) == "userdata" then return false end
    if not seen[value] and self:is_own(value) then note(value) end
    seen[value] = true
  end)
  return cells
end

local function is_empty_table(value) return type(value) == "table" and next(value) == nil end

local function same_code(a, b)
  a, b = debug.getinfo(a, "S"), debug.getinfo(b, "S")
  return a.what ~= "C" and a.source == b.source and a.linedefined == b.linedefined
end

function Patch:holds_own_function(value)
  for _, entry in next, value do
    if self:is_own(entry) then return true end
  end
  return false
end

---Decides whether a value is state, to be kept, and notes either outcome for the report.
function Patch:keeps(name, old, new, assigned)
  local keeps = self.choices[name]
  if keeps == nil then keeps = assigned or is_empty_table(new) and type(old) == "table" end
  local is_code = type(new) == "function" or type(new) == "table" and self:holds_own_function(new)
  if type(name) == "string" and not name:find "^__" and (keeps or not is_code and old ~= new) then
    self[keeps and "kept" or "reset"][name] = true
  end
  return keeps
end

---Matches the parts of a new value with those of the old one that have the same keys.
function Patch:pair(old, new, is_top)
  if rawequal(old, new) or type(old) ~= type(new) or self.foreign[old] or self.foreign[new] then
    return
  end
  if type(new) == "function" and not self.replacements[old] then
    if not (self:is_own(old) or same_code(old, new) or is_top) then return end
    self.replacements[old] = new
    if self:is_own(new) then self.functions = self.functions + 1 end
  elseif type(new) == "table" and not self.paired[new] and not self.paired[old] then
    self.paired[new], self.paired[old] = true, true
    if is_top or self:holds_own_function(new) then
      self.replacements[new], self.merges[new] = old, old
    end
    for key, value in next, new do
      self:pair(rawget(old, key), value)
    end
    self:pair(debug.getmetatable(old), debug.getmetatable(new))
  end
end

---True for a table that the file wrote out itself. An object of another module's making, such as a
---router with its routes, has no state of the file's in it.
function Patch:is_module(value)
  local class = debug.getmetatable(value)
  local is_object = class and rawget(class, "__index") == class
  return self.named[value] and not (is_object and not self:holds_own_function(class))
end

---What has gone from the file goes from the table, unless it is data: that was added since.
function Patch:merge(old, new)
  local has_state = self:is_module(new)
  for key, value in next, old do
    if rawget(new, key) == nil and self:is_own(value) then rawset(old, key, nil) end
  end
  for key, value in next, new do
    local before = rawget(old, key)
    if before == nil or not (has_state and self:keeps(key, before, value)) then
      rawset(old, key, value)
    end
  end
  debug.setmetatable(old, debug.getmetatable(new))
end

---@async
---@param declared tw.ServiceReload
function Patch:apply(old, new, declared)
  local old_cells = self:survey { declared.old, old }
  local new_cells = self:survey { declared:new(), new }
  self:pair(old, new, true)
  local joins = {}
  self.named = { [new] = true }
  for name, cell in pairs(new_cells) do
    local before = not cell.ambiguous and old_cells[name]
    if
      before
      and not rawequal(cell.value, new)
      and self:keeps(name, before.value, cell.value, cell.assigned)
    then
      joins[cell] = before.users[1]
      if is_empty_table(cell.value) and type(before.value) == "table" then
        self.replacements[cell.value] = before.value
      end
    elseif before then
      if type(cell.value) == "table" then self.named[cell.value] = true end
      self:pair(before.value, cell.value)
    end
  end

  heap.prepare(self.replacements, new)()
  for cell, before in pairs(joins) do
    for _, user in ipairs(cell.users) do
      debug.upvaluejoin(user.fn, user.index, before.fn, before.index)
    end
  end
  for from, into in pairs(self.merges) do
    self:merge(into, from)
  end
end

local function copy(source)
  local copied = {}
  for key, value in next, source do
    copied[key] = value
  end
  return copied
end

---Runs the file. Unless that gives a value that can stand in for the old one, the globals are put
---back as they were.
---@async
---@param file tw.LoadedFile
local function run(file)
  local chunk, old, globals = sources.compile(file.path), file.holder[file.name], copy(_G)
  local ok, new = pcall(chunk, file.name, file.path)
  if ok and new == nil then
    new = file.holder == package.loaded and file.holder[file.name] or nil
  end
  file.holder[file.name] = old
  if ok and type(new) == type(old) then return new end
  for name in pairs(copy(_G)) do
    rawset(_G, name, globals[name])
  end
  for name, value in pairs(globals) do
    rawset(_G, name, value)
  end
  local text = "%s now returns a %s, not a %s: that takes `tidewheel reload`"
  error(ok and text:format(file.path, type(new), type(old)) or new, 0)
end

local function names_in(set)
  local names = {}
  for name in pairs(set) do
    names[#names + 1] = name
  end
  table.sort(names)
  return setmetatable(names, { __list = true })
end

local Report = {}

function Report.__view(report)
  local text = ("reloaded %s (functions replaced: %d)"):format(report.file, report.functions)
  if report.offloaded then
    text = text .. "\noffloaded calls use it from now on, with fresh state"
  end
  for _, outcome in ipairs { "kept", "reset" } do
    local names = table.concat(report[outcome], ", ")
    if names ~= "" then text = ("%s\n%s: %s"):format(text, outcome, names) end
  end
  return text
end

---The modules of `tw.offload`'s threads that are this file, or have this name.
---@return string[] names
local function offloaded_as(name, path)
  local names, identity = {}, sources.identity(path)
  for module, file in pairs(pinned.files) do
    local is_named = module == name or file.path:sub(-#name - 1) == "/" .. name
    if is_named and name == path or sources.identity(file.path) == identity then
      names[#names + 1] = module
    end
  end
  return names
end

---Each thread loads the new text at its next call.
---@param names string[]
---@return true? any
local function renew_offloaded(names)
  for _, module in ipairs(names) do
    local old = pinned.files[module] --[[@as table]]
    local text = texts.read(old.path) or error("cannot read " .. old.path, 0)
    local chunk, problem = texts.compile(text, old.path)
    if not chunk then error(problem, 0) end
    pinned.add(module, { path = old.path, text = text, edition = (old.edition or 1) + 1 })
  end
  return names[1] and true
end

---@async
---@param name string # a module, or a file that the configuration names
---@param choices? table<string, boolean> # true to keep a local's or a field's value, false not to
local function reload(name, choices)
  local files = sources.find(name)
  local offloaded = offloaded_as(name, files[1] and files[1].path or name)
  if not files[1] then
    if not offloaded[1] then
      error(("%s is not a module or a file that is loaded"):format(name), 0)
    end
    local report = { file = pinned.files[offloaded[1]].path, functions = 0, kept = {}, reset = {} }
    report.offloaded = renew_offloaded(offloaded)
    return setmetatable(report, Report)
  end
  if sources.is_ours(files[1]) then error(name .. " is a part of Tidewheel itself", 0) end
  local values, foreign = {}, {}
  local path = files[1].path
  local declared <close> = services.begin_reload(sources.identity(path) or path)
  for i, file in ipairs(files) do
    values[i] = run(file)
  end
  local report, kept, reset = { file = path, functions = 0 }, {}, {}
  for _, holder in ipairs { package.loaded, require("tidewheel.schema").loaded_files } do
    for _, module in pairs(holder) do
      foreign[module] = true
    end
  end
  for i, file in ipairs(files) do
    local old, patch = file.holder[file.name], { kept = kept, reset = reset, functions = 0 }
    patch.identity, patch.choices, patch.foreign =
      sources.identity(file.path), choices or {}, foreign
    patch.replacements, patch.merges, patch.paired, patch.owned = {}, {}, {}, {}
    foreign[old] = nil
    setmetatable(patch, Patch):apply(old, values[i], declared)
    if type(old) ~= "table" then file.holder[file.name] = values[i] end
    report.functions = report.functions + patch.functions
  end
  declared:commit()
  report.offloaded = renew_offloaded(offloaded)
  report.kept, report.reset = names_in(kept), names_in(reset)
  return setmetatable(report, Report)
end

return reload
