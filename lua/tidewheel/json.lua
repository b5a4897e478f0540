--- JSON (RFC 8259). Integers, floats, nulls and empty arrays survive a round trip.
local codec = require "tidewheel.core.json"
local core = require "tidewheel.core"

local ONE_STEP = 64 * 1024

---@class tw.Json
local json = {
  null = codec.null,
  array = codec.array,
  encode = codec.encode,
  encode_lossy = codec.encode_lossy,
  decode = codec.decode,
}

---As `decode`, but other fibers run meanwhile if the text is longer than 64 KiB.
---@async
---@param text string
---@return any value
---@return string? message
---@return "bad_json"? code
function json.decode_paced(text)
  return codec.decode_pausing(
    text,
    type(text) == "string" and #text > ONE_STEP and core.pace or nil
  )
end

return json
