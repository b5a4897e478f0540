--- Lua files as texts, for those who keep or compare them.
local source = {}

---@param path? string
---@param otherwise? string # what to give if the file cannot be read
---@return string? text
function source.read(path, otherwise)
  local file <close> = path and io.open(path, "rb")
  return file and file:read "a" or otherwise
end

---As `loadfile` does, this skips a byte order mark and a first line that begins with #.
---@param text string
---@param path string
---@param ... any # the mode and the environment
---@return function? chunk
---@return string? problem
function source.compile(text, path, ...)
  text = text:gsub("^\239\187\191", ""):gsub("^#[^\n]*", "")
  return load(text, "@" .. path, ...)
end

---Ends a searcher, as `require`'s own do.
---@param name string
---@param path string
---@param loader? function
---@param problem? string
---@return function loader
---@return string path
function source.found(name, path, loader, problem)
  if loader then return loader, path end
  error(("error loading module '%s' from file '%s':\n\t%s"):format(name, path, problem), 0)
end

---Tidewheel's own modules belong with the program, not with a configuration.
---@param name string
---@return boolean
function source.is_ours(name) return name:find "^tidewheel%f[.\0]" ~= nil end

return source
