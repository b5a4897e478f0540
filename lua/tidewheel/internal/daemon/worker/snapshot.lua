--- The exact texts that a worker loads. It reports each to the master, and prefers those that the
--- master gave it, so a worker that replaces another runs the same code with the same keys.
local daemon = require "tidewheel.core.daemon"
local pinned = require "tidewheel.internal.system.offload.pinned"
local source = require "tidewheel.internal.system.source"

---@class tw.SourceFile
---@field path string # absolute
---@field text string

---@alias tw.Snapshot table<string, tw.SourceFile>

local snapshot = {}

---@type tw.Snapshot
local known = {}
---@type fun(key: string, file: tw.SourceFile)
local report

local folder -- of the configuration
local plain_loadfile = loadfile
local starting = true

---@param files tw.Snapshot
function snapshot.add(files)
  for key, file in pairs(files) do
    known[key] = known[key] or file
    local offloaded = key:match "^offloaded (.*)"
    if offloaded then pinned.add(offloaded, file) end
  end
end

local function remember(key, path, text)
  known[key] = { path = path:find "^/" and path or folder .. "/" .. path, text = text }
  report(key, known[key])
end

---@return string? text
local function read(key, path, otherwise)
  if known[key] then return known[key].text end
  local text = source.read(path, otherwise)
  if text then remember(key, path, text) end
  return text
end

---Reads a file that will not be asked for again, and so keeps no copy.
---@param path string
---@param otherwise? string # what counts as its text if the file cannot be read
---@return string? text
function snapshot.take(path, otherwise)
  local text = read("file " .. path, path, otherwise)
  known["file " .. path] = nil
  return text
end

---Once the worker serves, code that loads a file itself means the one that is there now.
local function load_file(path, ...)
  local text = starting and type(path) == "string" and read("file " .. path, path)
  if text then return source.compile(text, path, ...) end
  return plain_loadfile(path, ...)
end

local function do_file(path)
  local chunk, problem = load_file(path)
  if not chunk then error(problem, 0) end
  return chunk()
end

---@return any path
---@return string? text
local function find(kind, name, templates)
  if source.is_ours(name) then return nil end
  local key = kind .. " " .. name
  local path = known[key] and known[key].path or package.searchpath(name, templates)
  return path, path and read(key, path)
end

local function search(name)
  local path, text = find("module", name, package.path)
  if not text then return nil end
  return source.found(name, path, source.compile(text, path))
end

---A library that is no longer on disk is loaded from a copy.
local function search_library(name)
  local path, bytes = find("library", name, package.cpath)
  if not bytes or source.read(path) == bytes then return nil end
  local copy = assert(daemon.library_file(name))
  assert(assert(assert(io.open(copy, "wb")):write(bytes)):close())
  local opener = "luaopen_" .. name:match("^[^-]*"):gsub("%.", "_")
  local open, problem = package.loadlib(copy, opener)
  os.remove(copy)
  return source.found(name, path, open, problem)
end

---Routes `require`, `loadfile`, `dofile` and `tw.offload` through the snapshot.
---@param config_folder string
---@param on_file fun(key: string, file: tw.SourceFile)
function snapshot.install(config_folder, on_file)
  folder, report = config_folder, on_file
  _G.loadfile, _G.dofile = load_file, do_file
  table.insert(package.searchers, 2, search)
  table.insert(package.searchers, #package.searchers - 1, search_library)
  function pinned.on_new(name, file) remember("offloaded " .. name, file.path, file.text) end
end

---The paths of everything that has been read or given so far.
---@return string[]
function snapshot.paths()
  local paths = {}
  for _, file in pairs(known) do
    paths[#paths + 1] = file.path
  end
  return paths
end

---Ends the start, and forgets the texts that will not be asked for again.
function snapshot.seal()
  starting = false
  for key in pairs(known) do
    local module = key:match "^module (.*)" or key:match "^library (.*)"
    if not module or package.loaded[module] then known[key] = nil end
  end
end

return snapshot
