--- A file that came in a form. It has no name on disk, so not even a crash leaves it behind.
local fields = require "tidewheel.http.message.fields"
local misuse = require "tidewheel.http.message.misuse"
local open = require "tidewheel.core.open"
local pieces = require "tidewheel.http.message.pieces"
local tw = require "tidewheel"

---@class tw.Upload
---@field filename string # the client's, less any folder, control character or leading dot
---@field type string # as the client claims
---@field size integer
---@field file file* # closed when the request ends
local Upload = { __name = "tw.Upload" }
Upload.__index = Upload

---@param filename string
---@param media_type? string
---@return tw.Upload
function Upload.new(filename, media_type)
  filename = fields.file_name(filename)
  return setmetatable({
    filename = filename ~= "" and filename or "upload",
    type = media_type or "application/octet-stream",
    size = 0,
    file = assert(open.temporary()),
  }, Upload)
end

---@param bytes string
function Upload:append(bytes)
  local written, problem = self.file:write(bytes)
  if not written then error("cannot keep an upload: " .. problem, 0) end
  self.size = self.size + #bytes
end

local function close(file)
  if io.type(file) == "file" then file:close() end
end

function Upload:__close() close(self.file) end

local Draft = {}

function Draft.__close(draft)
  close(draft.file)
  if not draft.placed then os.remove(draft.path) end
end

---@async
local function copy(upload, draft, path)
  for piece in pieces.of { { file = upload.file, offset = 0, length = upload.size } } do
    local written, problem = draft.file:write(piece)
    if not written then return nil, problem end
    tw.pace()
  end
  local closed, problem = draft.file:close()
  if not closed then return nil, problem end
  return os.rename(draft.path, path)
end

---Copies it to `path`, which is replaced in one step once the copy is whole.
---@async
---@param path string
---@return true? ok, string? message, string? code
function Upload:save(path)
  if getmetatable(self) ~= Upload then misuse("upload", "save") end
  if type(path) ~= "string" then error("bad argument #1 to 'save' (a path expected)", 2) end
  if path:find("\0", 1, true) then error("bad argument #1 to 'save' (it holds a NUL)", 2) end
  local draft_path = ("%s.upload-%016x"):format(path:match "^.*/" or "", math.random(0))
  local file, problem = io.open(draft_path, "wb")
  local draft <close> = file and setmetatable({ file = file, path = draft_path }, Draft)
  if draft then
    draft.placed, problem = copy(self, draft, path)
    assert(self.file:seek "set")
    if draft.placed then return true end
  end
  return nil, ("cannot save %s: %s"):format(path, (tostring(problem):gsub("^.*: ", ""))), "io"
end

return Upload
