--- A message's parts, decoded. The archive shows their text, and search indexes the same text.
local core = require "tidewheel.core"
local decode = require "tidewheel.news.mail.decode"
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
---@field name string # as its sender gave it, or ""
---@field is_message? boolean
---@field content string
---@field text? string # if it is to be shown
---@field offered boolean # it is listed as a download

---@param node tw.MimePart
---@return tw.archive.Part
local function part_of(node)
  local name, media_type = decode.name(node) or "", node.type:lower()
  local content = node.content --[[@as string]]
  local shown = SHOWN[media_type] and #content <= MAX_SHOWN
  return {
    type = media_type,
    name = name,
    is_message = ENCLOSED[media_type],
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
local function parse(text, may_wait)
  local dashed = count_dashed(text)
  if dashed > MAX_DASHED and text:lower():find("multipart", 1, true) then return { cut = true } end
  if may_wait and (#text > ON_THE_LOOP or dashed > DASHED_ON_THE_LOOP) then
    return offload("tidewheel.core.mime", "parse", text)
  end
  return mime.parse(text)
end

---@async
---@param node? tw.MimePart
---@param found table
---@param level integer # of enclosure
local function add_parts(node, found, level, may_wait)
  if not node then return end
  local parts = found.parts
  found.cut = found.cut or node.cut or #parts == MAX_PARTS or nil
  if #parts == MAX_PARTS then return end
  if node.content then
    parts[#parts + 1] = part_of(node)
    if may_wait then core.pace() end
    if ENCLOSED[node.type:lower()] and level < MAX_ENCLOSED then
      local enclosed = node.content:gsub("^>?From [^\n]*\n", "") -- as from an mbox
      add_parts(parse(enclosed, may_wait), found, level + 1, may_wait)
    end
  end
  for _, child in ipairs(node) do
    add_parts(child, found, level, may_wait)
  end
end

---@async
---@param text string # a message
---@param may_wait? boolean # so that a large one does not hold the loop
---@return { parts: tw.archive.Part[], cut: true? }
return function(text, may_wait)
  local found = { parts = {} }
  add_parts(parse(text, may_wait), found, 0, may_wait)
  return found
end
