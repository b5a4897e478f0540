--- Media types by file name: those that the web depends on, then the system's list.
local SYSTEM_LIST = "/etc/mime.types"

local COMMON = {
  avif = "image/avif",
  css = "text/css",
  gif = "image/gif",
  gz = "application/gzip",
  htm = "text/html",
  html = "text/html",
  ico = "image/vnd.microsoft.icon",
  jpeg = "image/jpeg",
  jpg = "image/jpeg",
  js = "text/javascript",
  json = "application/json",
  mjs = "text/javascript",
  mp4 = "video/mp4",
  pdf = "application/pdf",
  png = "image/png",
  svg = "image/svg+xml",
  txt = "text/plain",
  wasm = "application/wasm",
  webp = "image/webp",
  woff2 = "font/woff2",
  xml = "application/xml",
}

local function read_system_list()
  local types = {}
  local file <close> = io.open(SYSTEM_LIST)
  if not file then return types end
  for line in file:lines() do
    local media_type, extensions = line:match "^([^#%s]+)([^#]*)"
    for extension in (extensions or ""):gmatch "%S+" do
      types[extension:lower()] = types[extension:lower()] or media_type
    end
  end
  return types
end

local system

---@param name string
---@param own? table<string, string> # by extension; these come first, and are sent as they are
---@return string
local function media_type_of(name, own)
  local extension = (name:match "%.([^./]*)$" or ""):lower()
  if own and own[extension] then return own[extension] end
  local found = COMMON[extension]
  if not found then
    system = system or read_system_list()
    found = system[extension] or "application/octet-stream"
  end
  return found:find "^text/" and found .. "; charset=utf-8" or found
end

return media_type_of
