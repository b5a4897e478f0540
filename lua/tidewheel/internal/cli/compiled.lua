--- Tidewheel's own modules, compiled ahead: compiling is two thirds of a process's start.
--- A compiled file begins with its source, and is used only while that is what is on disk.
local read = require("tidewheel.internal.system.source").read

local compiled = {}

local LAYOUT = "<s4c32" -- the source and the header; the chunk's name is left out after those
local NO_NAME = "\x82=" -- as ldump.c has the string "="

---A string as ldump.c has it: its size plus one, seven bits a byte, with the last byte marked.
local function dumped(text)
  local size = #text + 1
  return string.char(size >> 7, size & 0x7F | 0x80) .. text
end

---@param path string
---@return string # the compiled file's content
function compiled.make(path)
  local source = assert(read(path))
  local chunk, problem = load(source, "=")
  local code = string.dump(chunk or error(path .. problem, 0))
  local header, name, rest = ("c32c2"):unpack(code)
  if name ~= NO_NAME then return "" end -- a Lua whose format is another
  return LAYOUT:pack(source, header) .. code:sub(rest)
end

---Has `require` prefer the compiled files.
---@param folders string # as `package.path`; the dots of a module's name stay
function compiled.use(folders)
  table.insert(package.searchers, 3, function(name)
    local content = name:find "^tidewheel" and read(package.searchpath(name, folders, "", "")) or ""
    local whole, source, header, rest = pcall(string.unpack, LAYOUT, content)
    local path = whole and package.searchpath(name, package.path)
    if not path or read(path) ~= source then return nil end
    return (load(header .. dumped("@" .. path) .. content:sub(rest), path, "b")), path
  end)
end

return compiled
