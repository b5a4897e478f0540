--- The exact texts that a worker loads. It reports each to the master, and prefers those that the
--- master gave it, so a worker that replaces another runs the same code with the same keys.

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
  end
end

---@return string? text
local function read(key, path)
  if known[key] then return known[key].text end
  local stream <close> = io.open(path, "rb")
  local text = stream and stream:read "a"
  if not text then return nil end
  known[key] = { path = path:find "^/" and path or folder .. "/" .. path, text = text }
  report(key, known[key])
  return text
end

---@param path string
---@return string? text # nil if the file cannot be read
function snapshot.read(path) return read("file " .. path, path) end

---As `loadfile` does, this skips a byte order mark and a first line that begins with #.
local function compile(text, path, ...)
  text = text:gsub("^\239\187\191", ""):gsub("^#[^\n]*", "")
  return load(text, "@" .. path, ...)
end

---Once the worker serves, code that loads a file itself means the one that is there now.
local function load_file(path, ...)
  local text = starting and type(path) == "string" and snapshot.read(path)
  if text then return compile(text, path, ...) end
  return plain_loadfile(path, ...)
end

local function do_file(path)
  local chunk, problem = load_file(path)
  if not chunk then error(problem, 0) end
  return chunk()
end

---Our own modules belong with the program, not with the configuration.
local function search(name)
  if name:find "^tidewheel%f[.\0]" then return nil end
  local key = "module " .. name
  local path = known[key] and known[key].path or package.searchpath(name, package.path)
  local text = path and read(key, path)
  if not text then return nil end
  local chunk, problem = compile(text, path)
  if chunk then return chunk, path end
  error(("error loading module '%s' from file '%s':\n\t%s"):format(name, path, problem), 0)
end

---Routes `require`, `loadfile` and `dofile` through the snapshot.
---@param config_folder string
---@param on_file fun(key: string, file: tw.SourceFile)
function snapshot.install(config_folder, on_file)
  folder, report = config_folder, on_file
  _G.loadfile, _G.dofile = load_file, do_file
  table.insert(package.searchers, 2, search)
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
    local module = key:match "^module (.*)"
    if not module or package.loaded[module] then known[key] = nil end
  end
end

return snapshot
