--- A whole message, decoded: its text to show and its parts to download.
local Article = require "tidewheel.news.mail.article"
local core = require "tidewheel.core"
local decode = require "tidewheel.news.archive.decode"
local fields = require "tidewheel.http.message.fields"
local mime = require "tidewheel.core.mime"
local offload = require "tidewheel.internal.system.offload"

local ON_THE_LOOP = 64 * 1024 -- a larger message is decoded on a pool thread
local MAX_SHOWN = 1024 * 1024
local MAX_PARTS = 1000
local DASHED_ON_THE_LOOP, MAX_DASHED = 100, 20000
local MAX_ENCLOSED = 4 -- levels, each of which is another copy of all that is within
local ENCLOSED = { ["message/rfc822"] = true, ["message/news"] = true, ["message/global"] = true }
local SHOWN = { ["text/plain"] = true, ["text/x-diff"] = true, ["text/x-patch"] = true }

---@class tw.archive.Part
---@field type string
---@field name string
---@field content string
---@field text? string # if it is to be shown
---@field offered boolean # it is listed as a download

---@class tw.archive.Message
---@field article tw.news.Article
---@field parts tw.archive.Part[]
---@field cut? true # some parts were left out

local message = {}

---@param node tw.MimePart
---@return tw.archive.Part
local function part_of(node, index)
  local name, media_type = fields.file_name(decode.name(node) or ""), node.type:lower()
  local content = node.content --[[@as string]]
  local shown = SHOWN[media_type] and #content <= MAX_SHOWN
  local extension = media_type == "text/html" and ".html" or ENCLOSED[media_type] and ".eml" or ""
  return {
    type = media_type,
    name = name ~= "" and name or "part-" .. index .. extension,
    content = content,
    text = shown and decode.text(node) or nil,
    -- The decoded text ends at a NUL.
    offered = not shown or node.attached or name ~= "" or content:find("\0", 1, true) ~= nil,
  }
end

---Each line that begins with two dashes may start a part, which costs GMime over a kilobyte.
local function count_dashed(text)
  local count, at = 0, text:find("\n--", 1, true)
  while at and count <= MAX_DASHED do
    count, at = count + 1, text:find("\n--", at + 1, true)
  end
  return count
end

---@async
---@return tw.MimePart?
local function parse(text)
  local dashed = count_dashed(text)
  if dashed > MAX_DASHED and text:lower():find("multipart", 1, true) then return { cut = true } end
  if #text > ON_THE_LOOP or dashed > DASHED_ON_THE_LOOP then
    return offload("tidewheel.core.mime", "parse", text)
  end
  return mime.parse(text)
end

---@async
---@param node? tw.MimePart
---@param found tw.archive.Message
---@param level integer # of enclosure
local function add_parts(node, found, level)
  if not node then return end
  local parts = found.parts
  found.cut = found.cut or node.cut or #parts == MAX_PARTS or nil
  if #parts == MAX_PARTS then return end
  if node.content then
    parts[#parts + 1] = part_of(node, #parts + 1)
    core.pace()
    if ENCLOSED[node.type:lower()] and level < MAX_ENCLOSED then
      local enclosed = node.content:gsub("^>?From [^\n]*\n", "") -- as from an mbox
      add_parts(parse(enclosed), found, level + 1)
    end
  end
  for _, child in ipairs(node) do
    add_parts(child, found, level)
  end
end

---@async
---@param view tw.archive.View
---@param number integer
---@return tw.archive.Message? # nil if the article is gone
function message.load(view, number)
  local text = view.store:text(view.group.name, number)
  if not text then return nil end
  local found = { article = Article.parse(text), parts = {} }
  add_parts(parse(text), found, 0)
  found.cut = found.cut or not found.parts[1] and found.article.body:find "%S" and true or nil
  return found
end

return message
