--- Writing a request's header fields.
local wire = require "tidewheel.core.http_client"

local fields = {}

local function line(name, value)
  if type(value) ~= "string" and type(value) ~= "number" then
    error(("request header '%s' is a %s value"):format(name, type(value)), 0)
  elseif
    not wire.is_field_value(value --[[@as string]])
  then
    error(("request header '%s' has a control character in its value"):format(name), 0)
  end
  return name .. ": " .. value .. "\r\n"
end

---A copy of a table of headers, by lower-case name. Raises on a name that is not one.
---@param headers tw.Headers
---@return tw.Headers
function fields.normalize(headers)
  local lower = {}
  for name, value in pairs(headers) do
    if type(name) ~= "string" or not wire.is_token(name) then
      error("a request header's name must be a string of letters, digits and dashes", 0)
    end
    lower[name:lower()] = value
  end
  return lower
end

---The lines of headers that have been normalized. Raises on a value that cannot be sent.
---@param headers tw.Headers
---@return string
function fields.format(headers)
  local lines = {}
  for name, value in pairs(headers) do
    if type(value) == "table" then
      for _, item in ipairs(value) do
        lines[#lines + 1] = line(name, item)
      end
    elseif value then
      lines[#lines + 1] = line(name, value)
    end
  end
  return table.concat(lines)
end

local EXPECTS_BODY = { POST = true, PUT = true, PATCH = true }

---The line that frames a request's body, if it needs one (RFC 9110 section 8.6).
---@param method string
---@param body? string|function
---@param length? integer # of a function
---@return string
function fields.framing(method, body, length)
  if not body then return EXPECTS_BODY[method] and "content-length: 0\r\n" or "" end
  length = type(body) == "string" and #body or length
  return length and "content-length: " .. length .. "\r\n" or "transfer-encoding: chunked\r\n"
end

return fields
