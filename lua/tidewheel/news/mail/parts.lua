--- A message's parts, decoded. The archive shows their text, and search indexes the same text.
local core = require "tidewheel.core"
local decode = require "tidewheel.news.mail.decode"
local mail = require "tidewheel.core.mail"
local mime = require "tidewheel.core.mime"
local offload = require "tidewheel.internal.system.offload"

local ON_THE_LOOP = 64 * 1024 -- a larger message is parsed on a pool thread
local TEXT_ON_THE_LOOP = 32 * 1024 -- and a longer text is decoded on one
local MAX_SHOWN = 1024 * 1024 -- of a message's text, in all its parts
local MAX_PARTS = 1000
local DASHED_ON_THE_LOOP, MAX_DASHED = 100, 20000
local MAX_ENCLOSED = 4 -- levels, each of which is another copy of all that is within
local PIECE, MAX_FIELD = 64 * 1024, 1000
local MAX_PARSE_TIME = 3600 * 1000
local ENCLOSED = { ["message/rfc822"] = true, ["message/news"] = true, ["message/global"] = true }
local UNREADABLE =
  { rtf = true, richtext = true, calendar = true, vcard = true, ["x-vcard"] = true }
local TEXT_ENDINGS = { patch = true, diff = true, txt = true }

---@class tw.archive.Part
---@field type string
---@field name string # as its sender gave it, or ""
---@field section string # its place in the tree as public-inbox numbers it, such as "1.2"
---@field size integer
---@field content? string
---@field offset? integer # of the content in the file, if the message is a large one
---@field text? string # if it is to be shown
---@field fields? string[][] # of an enclosed message: who wrote it, when and about what
---@field offered boolean # it is listed as a download

---@class tw.news.Parts
---@field parts tw.archive.Part[]
---@field file? file* # with the contents of a large message's parts
---@field cut? true # some parts were left out

---A range of a file, or a string as `content`.
---@alias tw.news.Source { content: string?, file: file*?, offset: integer?, size: integer }

---@param source tw.news.Source
local function read(source, from, size)
  size = math.min(size, source.size - from)
  if source.content then
    return size == source.size and source.content or source.content:sub(from + 1, from + size)
  end
  assert(source.file:seek("set", source.offset + from))
  return size > 0 and assert(source.file:read(size)) or ""
end

---Each line that begins with two dashes may start a part, which costs GMime over a kilobyte.
local function count_dashed(source, pace)
  local count = 0
  for from = 0, source.size - 1, PIECE do
    local piece = read(source, from, PIECE + 2)
    local at = piece:find("\n--", 1, true)
    while at do
      count, at = count + 1, piece:find("\n--", at + 1, true)
    end
    if count > MAX_DASHED then break end
    pace()
  end
  return count
end

local function may_be_multipart(source, pace)
  for from = 0, source.size - 1, PIECE do
    if read(source, from, PIECE + 8):lower():find("multipart", 1, true) then return true end
    pace()
  end
  return false
end

---Gathers the parts of one message.
---@class tw.news.PartReader: tw.news.Parts
---@field room integer # for more text
---@field may_wait? boolean
---@field pace function
local Reader = {}
Reader.__index = Reader

---@async
---@param source tw.news.Source
---@return tw.MimePart?
function Reader:parse(source)
  local dashed = count_dashed(source, self.pace)
  if dashed > MAX_DASHED and may_be_multipart(source, self.pace) then
    return { type = "multipart/mixed", cut = true }
  end
  if source.file then -- The thread uses both files, which must stay open until it has finished.
    local from, to = mime.descriptor(source.file), mime.descriptor(self.file)
    -- stylua: ignore
    return require("tidewheel").shield(
      MAX_PARSE_TIME, offload, "tidewheel.core.mime", "parse_file", from, source.offset, source.size, to
    )
  end
  if self.may_wait and (source.size > ON_THE_LOOP or dashed > DASHED_ON_THE_LOOP) then
    return offload("tidewheel.core.mime", "parse", source.content)
  end
  return mime.parse(source.content)
end

---@async
---@param node tw.MimePart
---@return string
function Reader:decode(node, content)
  if not self.may_wait or #content <= TEXT_ON_THE_LOOP then return decode.text(node, content) end
  local kind =
    { type = node.type, charset = node.charset, format = node.format, delsp = node.delsp }
  return offload("tidewheel.news.mail.decode", "text", kind, content)
end

---@param part tw.archive.Part
local function is_text(part, attached)
  if part.type == "text/html" then return not attached end
  local subtype = part.type:match "^text/(.*)"
  if subtype then return not UNREADABLE[subtype] end
  return part.type == "message/delivery-status"
    or TEXT_ENDINGS[part.type:match "^application/x%-(.*)"]
    or part.type == "application/octet-stream"
      and TEXT_ENDINGS[part.name:lower():match "^.*%.(.*)"]
end

---@async
---@param part tw.archive.Part
---@param source tw.news.Source
function Reader:add_enclosed(part, source, level)
  local start = read(source, 0, PIECE)
  local skipped = #(start:match "^>?From [^\n]*\n" or "") -- as from an mbox
  local head = mail.split(start:sub(skipped + 1))
  part.fields = {}
  for _, name in ipairs { "From", "Date", "Subject" } do
    local value = mail.get(head, name)
    part.fields[#part.fields + 1] = value and { name, decode.field(value, MAX_FIELD) }
  end
  source.content = source.content and source.content:sub(skipped + 1)
  source.offset, source.size = source.offset and source.offset + skipped, source.size - skipped
  self:add(self:parse(source), level + 1, false, part.section .. ".1")
end

---@async
---@param node tw.MimePart
function Reader:add_leaf(node, level, is_spare, section)
  local part = { type = node.type:lower(), name = decode.name(node) or "", size = node.size }
  local source = { content = node.content, offset = node.offset, size = node.size }
  source.file, part.content, part.offset = node.offset and self.file, node.content, node.offset
  self.parts[#self.parts + 1], part.section = part, section or "1"
  if not is_spare and node.size <= self.room and is_text(part, node.attached) then
    self.room = self.room - node.size
    part.text = self:decode(node, read(source, 0, node.size))
  end
  part.offered = not part.text or node.attached or part.name ~= "" or part.type == "text/html"
  self.pace()
  if ENCLOSED[part.type] and level < MAX_ENCLOSED then self:add_enclosed(part, source, level) end
end

---Of alternatives, the first that has any words is shown: the plainest (RFC 2046 section 5.1.4).
---@async
---@param node? tw.MimePart
---@param level integer # of enclosure
---@param is_spare? boolean # another part says the same
---@param section? string # none for the whole message
function Reader:add(node, level, is_spare, section)
  if not node then return end
  local parts = self.parts
  self.cut = self.cut or node.cut or #parts == MAX_PARTS or nil
  if #parts == MAX_PARTS then return end
  if node.prologue then
    node = { type = "text/plain", content = node.prologue, size = #node.prologue }
  end
  if node.size then return self:add_leaf(node, level, is_spare, section) end
  local are_alternatives = node.type:lower() == "multipart/alternative"
  for number, child in
    ipairs(node --[[@as tw.MimePart[] ]])
  do
    local first = #parts + 1
    self:add(child, level, is_spare, (section and section .. "." or "") .. number)
    for index = first, are_alternatives and #parts or 0 do
      is_spare = is_spare or (parts[index].text or ""):find "%S" ~= nil
    end
  end
end

local function carry_on() end

---@async
---@param message string|tw.news.Spooled
---@param may_wait? boolean # so that a large one does not hold the loop; a spooled one always may
---@return tw.news.Parts
local function parts_of(message, may_wait)
  local reader = { parts = {}, room = MAX_SHOWN, may_wait = may_wait }
  reader.pace = may_wait and core.pace or carry_on
  local source = { content = message, size = #message } ---@type table
  if type(message) == "table" then
    source = { file = message.file, offset = 0, size = message.offset + message.size }
    reader.file = assert(require("tidewheel.core.open").temporary())
    reader.file:setvbuf "no" -- as it is written behind the C library's back
  end
  setmetatable(reader, Reader)
  reader:add(reader:parse(source), 0)
  return { parts = reader.parts, file = reader.file, cut = reader.cut }
end

return parts_of
