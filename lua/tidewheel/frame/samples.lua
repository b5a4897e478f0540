--- Random frames for tests: valid ones, and ones that have been damaged.
local described = require("tidewheel.frame.description").of

local ATTEMPTS = 1000
local MOST_VALUES = 200 -- after so many in one sample, its lists stay as short as they can

local samples = {}

---@class tw.Sampler
---@field state integer
---@field values integer # made so far for this sample
---@field records { fields: table, has: table<string, true>, settled: table<string, true> }[]
local Sampler = {}
Sampler.__index = Sampler

---An integer from `least` to `most`. The generator is SplitMix64, so that a seed gives the same
---samples whatever else calls `math.random`.
---@param least integer
---@param most integer
---@return integer
function Sampler:random(least, most)
  self.state = self.state + 0x9E3779B97F4A7C15
  local bits = (self.state ~ self.state >> 30) * 0xBF58476D1CE4E5B9
  bits = (bits ~ bits >> 27) * 0x94D049BB133111EB
  bits = bits ~ bits >> 31
  local span = most - least + 1
  return span > 0 and least + (bits >> 1) % span or bits
end

---Small numbers and the extremes find more faults than the rest.
function Sampler:integer(bits, signed)
  bits = math.min(bits, 64)
  local most = -1 >> 64 - bits + ((signed or bits == 64) and 1 or 0)
  local least, kind = (signed or bits == 64) and -most - 1 or 0, self:random(1, 6)
  if kind <= 2 then return kind == 1 and least or most end
  return kind == 3 and self:random(least, most) or self:random(0, math.min(most, 5))
end

---@param frame tw.FrameDescription
function Sampler:length(frame, least)
  if frame.source == "fixed" then return frame.fixed end
  local is_long = frame.kind ~= "list" and self:random(1, 10) == 1
  local most = self.values > MOST_VALUES and least or is_long and 200 or 5
  local function choose() return self:random(least, math.min(most, frame.max or most)) end
  if not frame.field then return choose() end
  local plus = frame.plus or 0
  return self:settle(frame.field, function() return choose() + plus end) - plus
end

---The value of an earlier field. The first part that depends on the field may choose another.
function Sampler:settle(name, choose)
  for i = #self.records, 1, -1 do
    local record = self.records[i]
    if record.has[name] then
      if not record.settled[name] then record.fields[name] = choose(record.fields[name]) end
      record.settled[name] = true
      return record.fields[name]
    end
  end
end

---@param allowed? string # a mark for each byte
function Sampler:text(length, allowed)
  local bytes, readable = {}, self:random(1, 3) > 1
  while #bytes < length do
    local byte = readable and not allowed and self:random(97, 122) or self:random(0, 255)
    if not allowed or allowed:byte(byte + 1) == 1 then bytes[#bytes + 1] = string.char(byte) end
  end
  return table.concat(bytes)
end

---For each kind of frame, a function that makes a value. With `merged`, it fills the open record.
local makers = {}

function Sampler:value(frame, merged)
  self.values = self.values + 1
  return makers[described[frame].kind](self, described[frame], merged)
end

function makers.literal() return true end

function makers.nothing() end

function makers.too_deep() end

function makers.integer(sampler, frame) return sampler:integer(8 * frame.width, frame.signed) end

function makers.varint(sampler, frame) return sampler:integer(7 * frame.width, frame.signed) end

function makers.decimal(sampler) return sampler:integer(64, true) end

function makers.float(sampler) return sampler:integer(24, true) / 256 end

function makers.bytes(sampler, frame) return sampler:text(sampler:length(frame, 0)) end

makers.upto = makers.bytes

function makers.span(sampler, frame) return sampler:text(sampler:length(frame, 1), frame.text) end

function makers.sized(sampler, frame, merged) return sampler:value(frame.inner, merged) end

function makers.nullable(sampler, frame)
  return sampler:random(1, 4) > 1 and sampler:value(frame.inner)
end

function makers.list(sampler, frame)
  local items, is_deepest = {}, described[frame.inner].kind == "too_deep"
  for i = 1, is_deepest and 0 or sampler:length(frame, 0) do
    items[i] = sampler:value(frame.inner)
  end
  return items
end

function makers.sequence(sampler, frame)
  local values, count = {}, 0
  for _, part in ipairs(frame) do
    if described[part.frame].kind ~= "literal" then
      count = count + 1
      values[count] = sampler:value(part.frame)
    end
  end
  if count == 1 then return values[1] end
  return count == 0 or values
end

function makers.record(sampler, frame, merged)
  if not merged then
    table.insert(sampler.records, { fields = {}, has = frame.has, settled = {} })
  end
  local fields = sampler.records[#sampler.records].fields
  for _, part in ipairs(frame) do
    local value
    if part.frame then
      value = sampler:value(part.frame, not part.name)
    else
      value = sampler:integer(part.bits)
      if part.is_flag then value = value == 1 end
    end
    if part.name then fields[part.name] = value end
  end
  if not merged then table.remove(sampler.records) end
  return fields
end

makers.bits = makers.record

function makers.choice(sampler, frame, merged)
  local tag = sampler:settle(frame.field, function(random)
    local case = frame[sampler:random(1, frame.inner and 2 * #frame + 1 or #frame)]
    if case and type(case.tag) == type(random) then return case.tag end
    return random
  end)
  for _, case in ipairs(frame) do
    if case.tag == (tag or false) then return sampler:value(case.frame, merged) end
  end
  return frame.inner and sampler:value(frame.inner, merged)
end

---A valid frame's bytes, and the value that they were made from. A value that the frame refuses,
---such as a text that holds its own delimiter, is made again.
---@param frame tw.Frame
---@return string bytes
---@return any value
function Sampler:valid(frame)
  local problem
  for _ = 1, ATTEMPTS do
    self.values, self.records = 0, {}
    local value = self:value(frame)
    local ok, bytes = pcall(frame.encode, frame, value)
    if ok then return bytes, value end
    problem = bytes
  end
  error(("no valid sample of this frame was found: %s"):format(problem), 2)
end

---A copy of a value in which one string, number, flag or list's length is different.
---@generic T
---@param value T
---@return T
function Sampler:varied(value)
  if type(value) == "string" then return self:text(self:random(0, 5)) end
  if type(value) == "number" then return self:integer(self:random(1, 8) * 8, true) end
  if type(value) ~= "table" then return not value end
  local copy, keys = {}, {}
  for key, item in pairs(value) do
    copy[key], keys[#keys + 1] = item, key
  end
  table.sort(keys, function(a, b) return tostring(a) < tostring(b) end)
  local choice = self:random(#copy > 0 and -1 or 1, math.max(#keys, 1))
  if choice <= 0 then
    copy[#copy + 1 + choice] = choice == 0 and copy[#copy] or nil
  elseif keys[choice] then
    copy[keys[choice]] = self:varied(copy[keys[choice]])
  end
  return copy
end

---The bytes with one of them changed, left out or added, or with the end cut off. They may still be
---a valid frame.
---@param bytes string
---@return string
function Sampler:damaged(bytes)
  local at, kind = self:random(1, math.max(#bytes, 1)), self:random(1, 4)
  local before, other = bytes:sub(1, at - 1), string.char(self:integer(8))
  if kind == 1 then return before end
  return before .. (kind == 2 and "" or other) .. bytes:sub(kind == 3 and at or at + 1)
end

---@param seed integer
---@return tw.Sampler
function samples.new(seed) return setmetatable({ state = seed, values = 0, records = {} }, Sampler) end

return samples
