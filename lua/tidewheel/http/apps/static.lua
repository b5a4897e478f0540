--- `http.static`: an app that serves the files beneath a folder.
local Folder = require "tidewheel.http.apps.folder"
local conditions = require "tidewheel.http.message.conditions"
local fields = require "tidewheel.http.message.fields"
local paths = require "tidewheel.http.server.paths"
local ranges = require "tidewheel.http.message.ranges"
local reply = require "tidewheel.http.server.reply"
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local system = require "tidewheel.core.system"
local url = require "tidewheel.http.message.url"
local wire = require "tidewheel.core.http"

local SLASH = ("/"):byte()
local ANY_CASE, byte, rawget, setmetatable = wire.ANY_CASE, string.byte, rawget, setmetatable

---@class tw.StaticOptions
---@field index string|false
---@field precompressed boolean
---@field symlinks boolean
---@field cache_control? string
---@field types? table<string, string>

---The best compressed copy that the client takes, or else the file itself.
---@param folder tw.Folder
---@param found tw.StaticFile
local function negotiate(folder, req, found, file, headers)
  headers.vary = "accept-encoding"
  for _, copy in ipairs(found.copies or {}) do
    if fields.accepts(req, copy.coding) then
      local compressed, its_file = folder:find(copy.name)
      if compressed then
        if file then file:close() end
        headers["content-encoding"] = copy.coding
        headers.etag = compressed.etag:sub(1, -2) .. "-" .. copy.coding .. '"'
        return compressed, its_file
      end
    end
  end
  return found, file
end

---@param found tw.StaticFile
local function whole(found, file, headers)
  return 200, headers, found.content or reply.range(file, 0, found.size)
end

---@param req tw.Request
---@param found tw.StaticFile
local function conditional(req, found, file, headers, modified)
  local status = conditions.check(req, headers.etag, modified)
  if status then
    if file then file:close() end
    if status ~= 304 then return reply.status(status) end
    headers["content-type"], headers["content-encoding"] = nil, nil
    return status, headers
  end

  local field = req.method == "GET" and req.headers.range
  -- A file and its compressed copies share a date, so it cannot say which one the client has.
  local list = field
    and conditions.allow_range(req, headers.etag, not headers.vary and modified or nil)
    and ranges.parse(field, found.size)
  if not list or list[2] and headers["content-encoding"] then return whole(found, file, headers) end
  return ranges.reply(list, found.content or file, found.size, headers)
end

---@param root string
---@param options? table
---@return tw.App
return function(root, options)
  options = schema.check(rules.STATIC, options or {}, "static")
  local info, problem = system.stat(schema.check(schema.path { required = true }, root, "root"))
  if not info or info.kind ~= "directory" then
    error("root " .. (problem or root .. ": not a folder"), 0)
  end
  local folder, index = Folder.new(root, options), options.index

  ---@param req tw.Request
  return function(req)
    if req.method ~= "GET" and req.method ~= "HEAD" then
      return reply.only(req.method, "GET, HEAD, OPTIONS")
    end
    if req["tw.escaped"] and paths.is_indirect(req) then return reply.status(404) end
    local rest = rawget(req, "rest")
    local name = rest and "/" .. rest or req.path
    local is_index = byte(name, -1) == SLASH
    if is_index and index then name = name .. index end

    local found, file = folder:find(name)
    if not found then
      if file == "folder" and not is_index then return url.add_slash(req) end
      return reply.status(file == "denied" and 403 or 404)
    end
    local modified = found.modified
    local headers = setmetatable({
      ["content-type"] = found.type,
      ["last-modified"] = found.date,
      ["accept-ranges"] = "bytes",
      etag = found.etag,
    }, ANY_CASE)
    if options.cache_control then headers["cache-control"] = options.cache_control end
    if found.copies or found.copies == nil and folder:copies(found) then
      found, file = negotiate(folder, req, found, file, headers)
    end
    if not wire.is_conditional(req["tw.head"]) then return whole(found, file, headers) end
    return conditional(req, found, file, headers, modified)
  end
end
