--- Lua data as bytes, for the links between our processes. Unlike JSON it carries any string, and
--- marks the places of the descriptors that travel beside it.
local message = {}

local MAX_DEPTH = 32

local Descriptor = { __name = "tw.PassedDescriptor" }

---Marks a descriptor to be sent. The receiver finds the number of its own copy in that place.
---@param fd integer
---@return table
function message.descriptor(fd) return setmetatable({ fd = fd }, Descriptor) end

local function encode(value, out, fds, depth)
  local kind = math.type(value) or type(value)
  if kind == "string" then
    out[#out + 1] = ("<c1s4"):pack("s", value)
  elseif kind == "integer" then
    out[#out + 1] = ("<c1i8"):pack("i", value)
  elseif kind == "float" then
    out[#out + 1] = ("<c1d"):pack("f", value)
  elseif kind == "boolean" or kind == "nil" then
    out[#out + 1] = value and "+" or value == false and "-" or "0"
  elseif getmetatable(value) == Descriptor then
    out[#out + 1], fds[#fds + 1] = "d", value.fd
  elseif kind == "table" and depth < MAX_DEPTH then
    out[#out + 1] = "{"
    for key, item in pairs(value) do
      encode(key, out, fds, depth + 1)
      encode(item, out, fds, depth + 1)
    end
    out[#out + 1] = "0"
  else
    error(("a message cannot hold %s"):format(kind == "table" and "a cycle" or "a " .. kind), 0)
  end
end

---@param value any # strings, numbers, booleans, descriptors and tables of them
---@return string bytes
---@return integer[] descriptors
function message.encode(value)
  local out, fds = {}, {}
  encode(value, out, fds, 0)
  return table.concat(out), fds
end

local FORMATS = { s = "<s4", i = "<i8", f = "<d" }

---@return any value
---@return integer next
local function decode(bytes, at, fds, depth)
  local tag = bytes:sub(at, at)
  at = at + 1
  if FORMATS[tag] then return FORMATS[tag]:unpack(bytes, at) end
  if tag == "+" or tag == "-" then return tag == "+", at end
  if tag == "0" then return nil, at end
  if tag == "d" then return assert(table.remove(fds, 1), "a descriptor is missing"), at end
  assert(tag == "{" and depth < MAX_DEPTH, "not a message")
  local result = {}
  while true do
    local key
    key, at = decode(bytes, at, fds, depth + 1)
    if key == nil then return result, at end
    result[key], at = decode(bytes, at, fds, depth + 1)
  end
end

---Raises on anything that `encode` did not make.
---@param bytes string
---@param fds integer[] # those that the message uses are taken out
---@return any
function message.decode(bytes, fds) return (decode(bytes, 1, fds, 0)) end

return message
