--- The files beneath one root. What is known of a file is kept for a moment, and a small one's
--- content with it, but the system is asked whether that is still the same file: once for all the
--- requests that the loop has found in one look.
local fields = require "tidewheel.http.message.fields"
local is_current_copy = require "tidewheel.http.apps.is_current_copy"
local media_type = require "tidewheel.http.message.media_types"
local open = require "tidewheel.core.open"
local reply = require "tidewheel.http.server.reply"
local tw = require "tidewheel"

local SMALL, MEDIUM = 16 * 1024, 64 * 1024
local MAX_KEPT = 4 * 1024 * 1024
local ENTRY_COST = 1024
local LIFETIME = 1000 -- bounds what file times do not show, such as writes through a mapping

---In order of preference.
local CODINGS = { { "br", ".br" }, { "zstd", ".zst" }, { "gzip", ".gz" } }

local is_unchanged, now, pass = open.is_unchanged, tw.now, open.pass

---@class tw.StaticFile: tw.FileFacts
---@field name string # from the root, such as "/a/b.css"
---@field path string
---@field type string
---@field etag string
---@field date string
---@field content? string
---@field confirmed? integer # the pass in which it was last found unchanged
---@field copies? { coding: string, name: string }[]|false # once they have been looked for

---@class tw.Folder
---@field private root string
---@field private options tw.StaticOptions
---@field private known table<string, tw.StaticFile>
---@field private kept integer # bytes
---@field private expiry number
local Folder = {}
Folder.__index = Folder

---@param root string
---@param options tw.StaticOptions
---@return tw.Folder
function Folder.new(root, options)
  return setmetatable({ root = root, options = options, known = {}, kept = 0, expiry = 0 }, Folder)
end

---False if a segment starts with a dot or is empty.
local function is_public(name)
  return name:find "^/"
    and not name:find("//", 1, true)
    and not name:find("\0", 1, true)
    and not name:gsub("/%.well%-known/", "/", 1):find("/.", 1, true)
end

---@private
---@param found tw.StaticFile
function Folder:keep(found)
  local cost = ENTRY_COST + 2 * #found.path + #(found.content or "")
  if now() >= self.expiry or self.kept + cost > MAX_KEPT then
    self.known, self.kept, self.expiry = {}, 0, now() + LIFETIME
  end
  self.known[found.name], self.kept = found, self.kept + cost
end

---Reading a medium file pays only if it is then kept, and it must not crowd out the small ones.
---@private
---@param found tw.StaticFile
function Folder:is_worth_reading(found)
  local has_room = self.kept < MAX_KEPT / 2 or now() >= self.expiry
  return found.size <= (found.settled and has_room and MEDIUM or SMALL)
end

---@param found tw.StaticFile
---@param file file*
local function with_source(found, file)
  if not found.content then return found, file end
  file:close()
  return found
end

---@private
---@param name string
function Folder:open(name)
  if not is_public(name) then return nil, "not_found" end
  local file, found, code = open.beneath(self.root, "." .. name, self.options.symlinks)
  if not file then
    if code == "folder" or code == "not_found" or code == "denied" then return nil, code end
    if code == "no_descriptors" then reply.fail(503) end
    error(found, 0)
  end
  local known = self.known[name]
  if known and known.inode == found.inode and known.changed == found.changed then
    if now() < self.expiry then return with_source(known, file) end
  end

  found.name, found.path = name, self.root .. name
  found.type = media_type(name, self.options.types)
  found.etag = ('"%x-%x"'):format(found.changed, found.size)
  found.date = fields.date(math.max(math.min(found.modified, os.time()), 0))
  local content = self:is_worth_reading(found) and (file:read(found.size) or "")
  found.content = content and #content == found.size and content or nil
  if found.settled then self:keep(found) end
  return with_source(found, file)
end

---@param name string
---@return tw.StaticFile? found
---@return any file # unless `found.content` has it all; or "folder", "not_found" or "denied"
function Folder:find(name)
  local known = self.known[name]
  if not (known and known.content) then return self:open(name) end
  local current = pass()
  if known.confirmed == current then return known end
  if now() < self.expiry and is_unchanged(known.path, known.inode, known.changed) then
    known.confirmed = current
    return known
  end
  return self:open(name)
end

---The compressed copies beside a file. One that is left over from another version is ignored.
---@param found tw.StaticFile
---@return { coding: string, name: string }[]|false
function Folder:copies(found)
  local function open_file(name) return open.beneath(self.root, "." .. name, self.options.symlinks) end
  found.copies = false
  for _, kind in ipairs(self.options.precompressed and CODINGS or {}) do
    local name = found.name .. kind[2]
    local file <close>, facts = open_file(name)
    if file and is_current_copy(found, facts, kind[1] == "gzip" and file, open_file) then
      found.copies = found.copies or {}
      table.insert(found.copies, { coding = kind[1], name = name })
    end
  end
  return found.copies
end

return Folder
