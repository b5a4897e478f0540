--- The Lua files that this process has loaded: as modules, or because an option named them.
local daemon = require "tidewheel.core.daemon"
local schema = require "tidewheel.schema"

local sources = {}

local AROUND = 2

---@class tw.LoadedFile
---@field name string # the module's, or the file's as it was given
---@field path string
---@field holder table # has what the file returned, under `name`

---@return tw.LoadedFile[]
function sources.all()
  local found = {}
  for name in pairs(schema.loaded_files) do
    found[#found + 1] = { name = name, path = name, holder = schema.loaded_files }
  end
  for name in pairs(package.loaded) do
    local path = type(name) == "string" and package.searchpath(name, package.path)
    if path then found[#found + 1] = { name = name, path = path, holder = package.loaded } end
  end
  return found
end

---Tells files apart however their paths are spelt.
---@param path string
---@return string?
function sources.identity(path) return (daemon.real_path(path)) end

local function unique(name, matches)
  local paths = {}
  for _, file in ipairs(matches) do
    local differs = sources.identity(file.path) ~= sources.identity(matches[1].path)
    if differs or not paths[1] then paths[#paths + 1] = file.path end
  end
  table.sort(paths)
  if paths[2] then error(("%s could be %s"):format(name, table.concat(paths, " or ")), 0) end
  return matches
end

---Finds a file by its module's name, its path, or the end of its path. One that was loaded under
---several names is given once for each. The end of a path of ours begins with "tidewheel/", lest it
---stand in for a user's file that is not loaded.
---@param name string
---@return tw.LoadedFile[]
function sources.find(name)
  local exact, endings, identity = {}, {}, sources.identity(name)
  for _, file in ipairs(sources.all()) do
    if file.name == name or identity and sources.identity(file.path) == identity then
      exact[#exact + 1] = file
    elseif file.path:sub(-#name - 1) == "/" .. name then
      if name:find "tidewheel/" or not sources.is_ours(file) then endings[#endings + 1] = file end
    end
  end
  return unique(name, exact[1] and exact or endings)
end

---@param file tw.LoadedFile
function sources.is_ours(file)
  return file.holder == package.loaded and file.name:find "^tidewheel%f[.\0]" ~= nil
end

---The file as it is now, not as the worker's start recorded it.
---@param path string
---@return function
function sources.compile(path)
  local chunk, problem = loadfile(path, "t")
  return chunk or error(problem, 0)
end

---The name in `function NAME(`, where that is on the line on disk.
---@param source string
---@param line integer
---@return string?
function sources.declared_name(source, line)
  for _, text in ipairs(sources.excerpt(source, line)) do
    if text:find "^>" then return text:match "%f[%w]function%s+([%w_.:]+)%s*%(" end
  end
end

---The lines around one, as they are on disk.
---@param source string # as `debug.getinfo` gives it
---@param line integer
---@return string[]
function sources.excerpt(source, line)
  local file <close> = source:find "^@" and io.open(source:sub(2))
  local lines, number = {}, 0
  for text in file and file:lines() or function() end do
    number = number + 1
    if number > line + AROUND then break end
    if number >= line - AROUND then
      local mark = number == line and ">" or " "
      lines[#lines + 1] = ("%s %4d  %s"):format(mark, number, text:gsub("\r$", ""):sub(1, 200))
    end
  end
  return lines
end

return sources
