--- Paths on the editor's machine and on the server's.
local daemon = require "tidewheel.core.daemon"

---@class tw.PathMap
---@field package mappings { localRoot: string, remoteRoot: string }[]
local Paths = {}
Paths.__index = Paths

---Windows's editors spell one path with either slash, and with a drive letter in either case.
local function normal(path) return (path:gsub("\\", "/"):gsub("^%a:", string.lower):gsub("/+$", "")) end

---@param mappings? { localRoot: string, remoteRoot: string }[]
---@return tw.PathMap
function Paths.new(mappings) return setmetatable({ mappings = mappings or {} }, Paths) end

---The longest root that the path is at or beneath decides.
local function translate(mappings, path, from, to)
  local best, found = -1, nil
  path = normal(path)
  for _, mapping in ipairs(mappings) do
    local root = normal(mapping[from])
    if #root > best and (path .. "/"):sub(1, #root + 1) == root .. "/" then
      local separator = mapping[to]:match "\\" or "/"
      best, found =
        #root, mapping[to]:gsub("[/\\]+$", "") .. path:sub(#root + 1):gsub("/", separator)
    end
  end
  return found
end

---@param path string
---@return string
function Paths:to_server(path)
  return translate(self.mappings, path, "localRoot", "remoteRoot") or path
end

---A root is often a link to the current release, so it is resolved, and afresh each time.
---@param path string # without links, as a worker gives it
---@return string? # nil if the editor is on another machine, and has no such file
function Paths:to_editor(path)
  if not self.mappings[1] then return path end
  local resolved = {}
  for i, mapping in ipairs(self.mappings) do
    local root = daemon.real_path(mapping.remoteRoot) or mapping.remoteRoot
    resolved[i] = { localRoot = mapping.localRoot, remoteRoot = root }
  end
  return translate(resolved, path, "remoteRoot", "localRoot")
end

return Paths
