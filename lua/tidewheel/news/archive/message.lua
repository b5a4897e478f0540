--- A whole message, decoded: its text to show and its parts to download.
local charsets = require "tidewheel.news.mail.charsets"
local decode = require "tidewheel.news.mail.decode"
local fields = require "tidewheel.http.message.fields"
local mail = require "tidewheel.core.mail"
local parts_of = require "tidewheel.news.mail.parts"
local spooled = require "tidewheel.news.spooled"
local tw = require "tidewheel"

local MAX_FIELD = 16 * 1024 -- of a list of recipients, say

---@class tw.archive.Message: tw.news.Parts
---@field head string
---@field source string|tw.news.Spooled

local message = {}

---@async
---@return tw.news.Parts
local function named_parts(text)
  local found = parts_of(text, true)
  for index, part in ipairs(found.parts) do
    local name = part.name ~= "" and fields.file_name(part.name) or ""
    local extension = part.type == "text/html" and ".html" or part.fields and ".eml" or ""
    part.name = name ~= "" and name or "part-" .. index .. extension
  end
  return found
end

---@async
---@param large tw.news.Spooled
local function shared_parts(large)
  local shared = large.shared
  shared.turn = shared.turn or tw.mutex()
  local _turn <close> = shared.turn:guard()
  shared.parts = shared.parts or named_parts(large)
  return shared.parts
end

---@async
---@param view tw.archive.View
---@param number integer
---@return tw.archive.Message? # nil if the article is gone
function message.load(view, number)
  local text = spooled.text(view.store, view.group.name, number)
  if not text then return nil end
  local is_large = type(text) == "table"
  local found = is_large and shared_parts(text --[[@as table]]) or named_parts(text)
  local head, body = mail.split(is_large and text.head or text --[[@as string]])
  local is_unread = not found.parts[1] and (is_large or body:find "%S" ~= nil)
  local cut = found.cut or is_unread or nil
  return { head = head, parts = found.parts, file = found.file, cut = cut, source = text }
end

---@param found tw.archive.Message
---@param name string
---@return string? # as it was sent, up to a limit
function message.raw_field(found, name)
  local value = mail.get(found.head, name)
  return value and value:sub(1, MAX_FIELD)
end

---The fields that stand above a message on its own page, as names and decoded values.
---@param found tw.archive.Message
---@return string[][]
function message.fields(found)
  local shown, charset = {}, charsets.named_in(found.head)
  for _, name in ipairs { "From", "To", "Cc", "Date", "Message-ID" } do
    local value = mail.get(found.head, name)
    if value and name ~= "Message-ID" then value = decode.field(value, MAX_FIELD, charset) end
    shown[#shown + 1] = value and { name, value }
  end
  return shown
end

return message
