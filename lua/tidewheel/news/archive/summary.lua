--- What a list shows of an article, from its overview fields.
local charsets = require "tidewheel.news.mail.charsets"
local date = require "tidewheel.news.mail.date"
local decode = require "tidewheel.news.mail.decode"
local spooled = require "tidewheel.news.spooled"

local MAX_FIELD = 1000 -- of a subject or sender, before decoding

---Its subject, name and time are worked out when first asked for, as most lists need only some.
---@class tw.archive.Summary
---@field number integer
---@field id string
---@field references string
---@field subject string
---@field name string # of the sender
---@field time integer|false
---@field zone? integer # the sender's, in seconds east of UTC, once `time` is known
---@field written string # its Date
---@field package raw_subject string
---@field package from string
---@field package charset? string

local summary = {}

---@type table<string, fun(item: tw.archive.Summary): any>
local DERIVED = {}

function DERIVED.subject(item)
  local subject = decode.field(item.raw_subject, MAX_FIELD, item.charset)
  return subject:find "%S" and subject or "(no subject)"
end

function DERIVED.name(item)
  local name = decode.sender(item.from, MAX_FIELD, item.charset)
  return name ~= "" and name or "(no sender)"
end

function DERIVED.time(item)
  local time, zone = date.parse_zoned(item.written)
  item.zone = zone
  return time or false
end

local Summary = {}

function Summary.__index(item, key)
  local derive = DERIVED[key]
  if not derive then return nil end
  local value = derive(item)
  item[key] = value
  return value
end

---The charset of the body, which is all that tells that of a field with bare 8-bit text.
---@async
local function charset_of(view, number)
  local text = spooled.text(view.store, view.group.name, number) or ""
  return charsets.named_in(type(text) == "table" and text.head or text --[[@as string]])
end

---@return tw.archive.Summary
local function from_fields(number, fields)
  local subject_end = fields:find("\t", 1, true)
  local from_end = fields:find("\t", subject_end + 1, true)
  local date_end = fields:find("\t", from_end + 1, true)
  local id_end = fields:find("\t", date_end + 1, true)
  return setmetatable({
    number = number,
    raw_subject = fields:sub(1, subject_end - 1),
    from = fields:sub(subject_end + 1, from_end - 1),
    written = fields:sub(from_end + 1, date_end - 1),
    id = fields:sub(date_end + 1, id_end - 1),
    references = fields:sub(id_end + 1),
  }, Summary)
end

---@async
---@param view tw.archive.View
---@param numbers integer[]
---@return table<integer, tw.archive.Summary> # by number, of those that are still there
function summary.by_number(view, numbers)
  local items = {}
  for number, fields in pairs(view.store:fields(view.group.name, numbers)) do
    local item = from_fields(number, fields)
    if not (utf8.len(item.raw_subject) and utf8.len(item.from)) then
      item.charset = charset_of(view, number)
    end
    items[number] = item
  end
  return items
end

---@async
---@param view tw.archive.View
---@param number integer
---@return tw.archive.Summary? # nil if the article is gone
function summary.of(view, number) return summary.by_number(view, { number })[number] end

return summary
