--- Paths on the editor's machine and on the server's.

---@class tw.PathMap
---@field package mappings { localRoot: string, remoteRoot: string }[]
local Paths = {}
Paths.__index = Paths

---Windows's editors spell one path with either slash, and with a drive letter in either case.
local function normal(path) return (path:gsub("\\", "/"):gsub("^%a:", string.lower):gsub("/+$", "")) end

---@param mappings? { localRoot: string, remoteRoot: string }[]
---@return tw.PathMap
function Paths.new(mappings) return setmetatable({ mappings = mappings or {} }, Paths) end

---The longest root that the path is beneath decides.
local function translate(self, path, from, to)
  local best, found = -1, nil
  path = normal(path)
  for _, mapping in ipairs(self.mappings) do
    local root = normal(mapping[from])
    if #root > best and path:sub(1, #root + 1) == root .. "/" then
      local separator = mapping[to]:match "\\" or "/"
      best, found =
        #root, mapping[to]:gsub("[/\\]+$", "") .. path:sub(#root + 1):gsub("/", separator)
    end
  end
  return found
end

---@param path string
---@return string
function Paths:to_server(path) return translate(self, path, "localRoot", "remoteRoot") or path end

---@param path string
---@return string? # nil if the editor is on another machine, and has no such file
function Paths:to_editor(path)
  if not self.mappings[1] then return path end
  return translate(self, path, "remoteRoot", "localRoot")
end

return Paths
