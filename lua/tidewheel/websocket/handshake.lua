--- The fields of the opening handshake (RFC 6455 section 4, RFC 7692 section 7.1).
local crypto = require "tidewheel.crypto"

local GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
local LARGEST_WINDOW = 15

local handshake = { VERSION = "13" }

---Neither end may let one message refer to another. Then an idle connection needs no zlib state,
---a broadcast is compressed once, and no secret shows in the size of a later message.
handshake.DEFLATE = "permessage-deflate; server_no_context_takeover; client_no_context_takeover"

handshake.DEFLATE_OFFER = handshake.DEFLATE .. "; client_max_window_bits"

handshake.CAN_COMPRESS = pcall(require, "tidewheel.core.zlib")

---@param key string
---@return string
function handshake.accept(key) return crypto.base64(crypto.digest("sha1", key .. GUID)) end

---The items of a field's value, as a set.
---@param list? string
---@return table<string, true>
function handshake.items(list)
  local items = {}
  for item in (list or ""):gmatch "[^,%s]+" do
    items[item] = true
  end
  return items
end

---Whether a request or a response says that it switches to WebSocket.
---@param message tw.Request|tw.Response
---@param header fun(message: any, name: string): string?
---@return boolean
function handshake.upgrades(message, header)
  local function has(name, item) return handshake.items((header(message, name) or ""):lower())[item] end
  return has("upgrade", "websocket") and has("connection", "upgrade") or false
end

local function flag(value) return value == "" or nil end

local function window_bits(value)
  local digits = value:match '^=%s*"([1-9]%d?)"$' or value:match "^=%s*([1-9]%d?)$"
  local bits = tonumber(digits)
  return bits and bits >= 8 and bits <= LARGEST_WINDOW and bits or nil
end

local PARAMETERS = {
  server_no_context_takeover = flag,
  client_no_context_takeover = flag,
  server_max_window_bits = window_bits,
  client_max_window_bits = function(value) return flag(value) or window_bits(value) end,
}

---The parameters of one extension, unless it is anything but a valid permessage-deflate.
---@param extension string
---@return table<string, integer|true>?
function handshake.deflate_parameters(extension)
  local parameters ---@type table?
  for part in (extension .. ";"):gmatch "([^;]*);" do
    local name, value = (part:match "^.*%S" or ""):match "^%s*([%w_-]*)%s*(.*)"
    if not parameters then
      if name ~= "permessage-deflate" or value ~= "" then return nil end
      parameters = {}
    else
      local parsed = PARAMETERS[name] and PARAMETERS[name](value)
      if not parsed or parameters[name] then return nil end
      parameters[name] = parsed
    end
  end
  return parameters
end

---Takes the first of a client's offers that is valid.
---@param offers? string
---@return string? answer
---@return integer? window_bits # that the server must keep to
function handshake.answer_deflate(offers)
  for offer in (offers or ""):gmatch "[^,]+" do
    local parameters = handshake.deflate_parameters(offer)
    local bits = parameters and parameters.server_max_window_bits --[[@as integer?]]
    if bits then return handshake.DEFLATE .. "; server_max_window_bits=" .. bits, bits end
    if parameters then return handshake.DEFLATE, LARGEST_WINDOW end
  end
end

---Checks a server's answer to `DEFLATE_OFFER`.
---@param answer string
---@return integer? window_bits # that the client must keep to
function handshake.confirm_deflate(answer)
  local parameters = handshake.deflate_parameters(answer) or {}
  local bits = parameters.client_max_window_bits or LARGEST_WINDOW
  return parameters.server_no_context_takeover and math.tointeger(bits) or nil
end

return handshake
