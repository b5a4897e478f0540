--- What each frame was made from. C walks the compiled form, and the test kit reads this one.
local compile = require("tidewheel.core.frame").compile

---@class tw.FramePart
---@field frame? tw.Frame
---@field name? string
---@field tag? boolean|integer|string # of a case of a choice
---@field bits? integer
---@field is_flag? boolean

---@class tw.FrameDescription
---@field [integer] tw.FramePart
---@field kind string
---@field width? integer # in bytes
---@field signed? boolean
---@field little_endian? boolean
---@field text? string # a literal, delimiter, terminator or null; for a span, a mark for each byte
---@field source? "fixed"|"prefix"|"field"|"rest"|"terminator" # of its length
---@field fixed? integer # a fixed length, a record's number of fields, or a limit on nesting
---@field prefix? tw.Frame
---@field field? string # the earlier field that holds its length or its tag
---@field plus? integer
---@field max? integer
---@field inner? tw.Frame
---@field is_integer? boolean # its value is always one
---@field needs_end? boolean # it takes all that is left
---@field has? table<string, true> # the fields that it adds to a record, if it can go unnamed there
---@field wants? table<string, true> # the fields that it refers to and does not have
---@field unbound? string # one of those

local description = {}

---@type table<tw.Frame, tw.FrameDescription>
description.of = setmetatable({}, { __mode = "k" })

---@param new tw.FrameDescription
---@return tw.Frame
function description.compile(new)
  new.wants = new.wants or {}
  new.unbound = next(new.wants)
  local frame = compile(new)
  description.of[frame] = new
  return frame
end

return description
