--- Frames: a protocol's messages, described once as data. C then reads and writes them.
local description = require "tidewheel.frame.description"
local schema = require "tidewheel.schema"

local compile, described, merge = description.compile, description.of, schema.merge

---A frame, or a string that stands for exactly those bytes.
---@alias tw.FrameLike tw.Frame|string

---A number; a frame that holds the number; the name of an earlier field that does; or `frame.rest`.
---@alias tw.FrameLength integer|tw.Frame|string

---@class tw.LengthOptions
---@field max? integer|string # the most bytes or items
---@field plus? integer # the declared length is this much more than the true one

---@class tw.frame
---@field [string] tw.Frame # u8 to u64 and i8 to i64, f32 and f64; with "le" for little-endian
local frame = {}

local MAX = schema.size()
local PLUS = schema.integer { min = -1 << 31, max = (1 << 31) - 1 }
local LENGTH_OPTIONS = schema.record { fields = { max = MAX, plus = PLUS } }
local MAX_OPTION = schema.record { fields = { max = MAX } }
local INTEGER_OPTIONS = schema.record {
  fields = {
    signed = schema.boolean(),
    little_endian = schema.boolean(),
    varint = schema.boolean(),
  },
}

---Raises at the line that describes the frame, which is the nearest one outside this file.
---@return any
local function refuse(format, ...)
  local level, source = 2, debug.getinfo(1, "S").source
  while (debug.getinfo(level, "S") or {}).source == source do
    level = level + 1
  end
  error("frame." .. format:format(...), level)
end

local function check_options(call, rule, options)
  local ok, checked = pcall(schema.check, rule, options == nil and {} or options)
  return ok and checked or refuse("%s: %s", call, checked)
end

local function check_text(call, what, text)
  if type(text) == "string" and text ~= "" then return text end
  refuse("%s: %s must be a string of one byte or more, not %s", call, what, schema.show(text))
end

---@return integer
local function check_count(call, what, count, most)
  if math.type(count) == "integer" and count >= 1 and count <= most then return count end
  return refuse("%s: %s must be from 1 to %d, not %s", call, what, most, schema.show(count))
end

---The parts in a table, which must be a list without gaps: a gap is a misspelt or unset name.
local function each_part(call, parts)
  if type(parts) ~= "table" then refuse("%s takes a list, not %s", call, schema.show(parts)) end
  local count = 0
  for key in pairs(parts) do
    if math.type(key) ~= "integer" then
      refuse("%s takes a list, since the order matters, but has the key %s", call, schema.show(key))
    end
    count = math.max(count, key)
  end
  for i = 1, count do
    if parts[i] == nil then refuse("%s: part %d is nil", call, i) end
  end
  return ipairs(parts)
end

---No bytes, and no value.
frame.nothing = compile { kind = "nothing", has = {} }

---@param value tw.FrameLike
---@return tw.Frame, tw.FrameDescription
local function check_frame(call, what, value)
  if type(value) == "string" then
    value = value == "" and frame.nothing or compile { kind = "literal", text = value, has = {} }
  end
  if not described[value] then
    refuse("%s: %s must be a frame or a string, not %s", call, what, schema.show(value))
  end
  return value, described[value]
end

---An integer of `width` bytes, or as a varint, of up to that many.
---@param width integer
---@param options? { signed: boolean?, little_endian: boolean?, varint: boolean? }
---@return tw.Frame
function frame.integer(width, options)
  options = check_options("integer", INTEGER_OPTIONS, options)
  width = check_count("integer", "the width in bytes", width, options.varint and 10 or 8)
  local kind = options.varint and "varint" or "integer"
  return compile(merge(options, { kind = kind, width = width, is_integer = true }))
end

for suffix, little_endian in pairs { [""] = false, le = true } do
  for _, width in ipairs { 1, 2, 3, 4, 8 } do
    local ending = 8 * width .. suffix
    frame["u" .. ending] = frame.integer(width, { little_endian = little_endian })
    frame["i" .. ending] = frame.integer(width, { little_endian = little_endian, signed = true })
    if width >= 4 then
      frame["f" .. ending] =
        compile { kind = "float", width = width, little_endian = little_endian }
    end
  end
end

---Seven bits to a byte, lowest first, as in MQTT and Protocol Buffers.
frame.varint = frame.integer(10, { varint = true })

---Digits, after an optional minus.
frame.decimal = compile { kind = "decimal", is_integer = true }

---All the bytes that are left of a sized part, or of the string that is being decoded.
frame.rest = compile { kind = "bytes", source = "rest", needs_end = true }

---The bytes before a delimiter, which is read too.
---@param delimiter string
---@param options? { max: integer|string? }
---@return tw.Frame
function frame.upto(delimiter, options)
  local text = check_text("upto", "the delimiter", delimiter)
  return compile { kind = "upto", text = text, max = check_options("upto", MAX_OPTION, options).max }
end

---One or more bytes of a set, which is written as in a Lua pattern: `"%a"` or `"[^ \r\n]"`.
---@param set string
---@param options? { max: integer|string? }
---@return tw.Frame
function frame.span(set, options)
  local marks, one = {}, "^" .. check_text("span", "the set", set) .. "$"
  for byte = 0, 255 do
    local ok, found = pcall(string.find, string.char(byte), one)
    marks[byte + 1] = ok and found and "\1" or "\0"
  end
  local text = table.concat(marks)
  if not (text:find "\1" and (set:find "^%[.+%]$" or set:find "^%%?.$")) then
    refuse('span: %s is not a set of bytes, such as "%%a" or "[^ ]"', schema.show(set))
  end
  return compile { kind = "span", text = text, max = check_options("span", MAX_OPTION, options).max }
end

---Starts the description of something that has a length.
---@param length tw.FrameLength
---@return tw.FrameDescription
local function measured(kind, length, options)
  local new, of_length = check_options(kind, LENGTH_OPTIONS, options), described[length] or {}
  if math.type(length) == "integer" and length >= 0 then
    new.source, new.fixed = "fixed", length
  elseif type(length) == "string" then
    new.source, new.field, new.wants = "field", length, { [length] = true }
  elseif of_length.is_integer then
    new.source, new.prefix, new.wants = "prefix", length, of_length.wants
  elseif length == frame.rest then
    new.source, new.needs_end = "rest", true
  elseif of_length.kind == "upto" and kind == "list" then
    new.source, new.text = "terminator", of_length.text
  else
    local rule =
      "a number, a frame whose value is an integer, an earlier field's name or frame.rest"
    refuse("%s: the length must be %s, not %s", kind, rule, of_length.kind or schema.show(length))
  end
  if new.plus and not (new.prefix or new.field) then
    refuse("%s: plus is for a length that the frame declares", kind)
  end
  new.kind = kind
  return new
end

---A string of bytes.
---@param length tw.FrameLength
---@param options? tw.LengthOptions
---@return tw.Frame
function frame.bytes(length, options) return compile(measured("bytes", length, options)) end

---A list of items. With `frame.upto(mark)` for its count, it ends where an item would be `mark`.
---@param count tw.FrameLength
---@param item tw.FrameLike
---@param options? tw.LengthOptions
---@return tw.Frame
function frame.list(count, item, options)
  local new, inner, of_inner =
    measured("list", count, options), check_frame("list", "the item", item)
  if of_inner.needs_end then refuse "list: frame.rest in an item would take the later items too" end
  new.inner, new.wants = inner, merge(new.wants, of_inner.wants)
  return compile(new)
end

---A frame that fills exactly so many bytes.
---@param length tw.FrameLength
---@param content tw.FrameLike
---@param options? tw.LengthOptions
---@return tw.Frame
function frame.sized(length, content, options)
  local new = measured("sized", length, options)
  local inner, of_inner = check_frame("sized", "the content", content)
  new.inner, new.has, new.is_integer = inner, of_inner.has, of_inner.is_integer
  new.wants = merge(new.wants, of_inner.wants)
  return compile(new)
end

---Adds a part to a sequence or a record.
---@param new tw.FrameDescription
---@return tw.FrameDescription
local function append(new, part, name)
  local inner, of_inner = check_frame(new.kind, name or ("part " .. #new + 1), part)
  if new.needs_end then refuse("%s: nothing can follow frame.rest", new.kind) end
  new[#new + 1], new.needs_end = { frame = inner, name = name }, of_inner.needs_end
  for wanted in pairs(of_inner.wants) do
    new.wants[wanted] = not (new.has or {})[wanted] or nil
  end
  return of_inner
end

---Parts in order. Its value is that of its one part that is not a literal, or a list of several.
---@param parts tw.FrameLike[]
---@return tw.Frame
function frame.sequence(parts)
  local new, values = { kind = "sequence", wants = {} }, {}
  for _, part in each_part("sequence", parts) do
    local of_part = part ~= "" and append(new, part)
    if of_part and of_part.kind ~= "literal" then values[#values + 1] = of_part end
  end
  new.is_integer = #values == 1 and values[1].is_integer
  return compile(new)
end

---@param new tw.FrameDescription
local function declare(new, name)
  if new.has[name] then refuse("%s has two fields named %s", new.kind, name) end
  if new.wants[name] then
    refuse("%s: %s must come before the part that uses it", new.kind, name)
  end
  new.has[name], new.fixed = true, new.fixed + 1
end

---A part such as `{ "length", frame.u16 }`.
---@return string name, any content
local function check_named(call, index, part)
  if type(part[1]) ~= "string" or not part[1]:find "^[^\0]+$" or part[3] ~= nil then
    refuse('%s: part %d must be a name and what it holds, as in { "id", ... }', call, index)
  end
  return part[1], part[2]
end

---A table of fields. A literal has no name. Nor needs a record, a set of bits, or a choice or a
---sized part of those: their fields join this record's.
---@param parts (tw.FrameLike|{ [1]: string, [2]: tw.FrameLike })[]
---@return tw.Frame
function frame.record(parts)
  local new = { kind = "record", has = {}, wants = {}, fixed = 0 }
  for i, part in each_part("record", parts) do
    local name
    if type(part) == "table" then
      name, part = check_named("record", i, part)
    end
    local has = append(new, part, name).has
    if not (name or has) then refuse('record: part %d needs a name: { "name", ... }', i) end
    for field in pairs(name and { [name] = true } or has) do
      declare(new, field)
    end
  end
  return compile(new)
end

---In `frame.bits`, one bit whose value is a boolean.
frame.flag = setmetatable({}, { __name = "frame.flag" })

---Fields narrower than a byte, highest first: `{ "type", 4 }`, `{ "retain", frame.flag }`, or a
---bare number of bits that are ignored, and written as zero.
---@param fields (integer|{ [1]: string, [2]: integer|table })[]
---@return tw.Frame
function frame.bits(fields)
  local new, total = { kind = "bits", has = {}, wants = {}, fixed = 0 }, 0
  for i, bits in each_part("bits", fields) do
    local name
    if type(bits) == "table" then
      name, bits = check_named("bits", i, bits)
      declare(new, name)
    end
    local is_flag = bits == frame.flag
    bits = is_flag and 1
      or check_count("bits", "the width of " .. (name or ("part " .. i)), bits, 64)
    new[i], total = { name = name, bits = bits, is_flag = is_flag }, total + bits
  end
  if total % 8 ~= 0 or total == 0 or total > 64 then
    refuse("bits: the fields must fill from one to eight whole bytes, not %d bits", total)
  end
  new.width = total // 8
  return compile(new)
end

local function by_tag(a, b) return schema.show(a.tag) < schema.show(b.tag) end

---One of several frames, by the value of an earlier field.
---@param field string
---@param cases table<boolean|integer|string, tw.FrameLike>
---@param default? tw.FrameLike # without it, any other value is bad input
---@return tw.Frame
function frame.choice(field, cases, default)
  check_text("choice", "the name of the tag's field", field)
  if type(cases) ~= "table" then
    refuse("choice takes a table of cases, not %s", schema.show(cases))
  end
  local new = { kind = "choice", field = field, has = {}, wants = { [field] = true } }
  local function include(what, case)
    local inner, of_inner = check_frame("choice", what, case)
    new.has = new.has and of_inner.has and merge(new.has, of_inner.has)
    new.wants, new.needs_end = merge(new.wants, of_inner.wants), new.needs_end or of_inner.needs_end
    return inner
  end
  for tag, case in pairs(cases) do
    if type(tag) ~= "string" and type(tag) ~= "boolean" and math.type(tag) ~= "integer" then
      refuse("choice: a tag must be a string, an integer or a boolean, not %s", schema.show(tag))
    end
    new[#new + 1] = { tag = tag, frame = include("the case for " .. schema.show(tag), case) }
  end
  table.sort(new, by_tag)
  new.inner = default ~= nil and include("the default", default) or nil
  return compile(new)
end

---A part that is there only if an earlier field is neither false nor 0.
---@param field string
---@param content tw.FrameLike
---@return tw.Frame
function frame.when(field, content)
  check_text("when", "the field's name", field)
  local inner = check_frame("when", "the content", content)
  return frame.choice(field, { [false] = frame.nothing, [0] = frame.nothing }, inner)
end

---A frame in whose place the bytes `null` may stand. Those are read as `false`.
---@param content tw.FrameLike
---@param null string
---@return tw.Frame
function frame.nullable(content, null)
  local inner, of_inner = check_frame("nullable", "the content", content)
  local new = { kind = "nullable", inner = inner, text = check_text("nullable", "the null", null) }
  new.wants, new.needs_end = of_inner.wants, of_inner.needs_end
  return compile(new)
end

---A frame that contains itself, up to `depth` times over. `describe` is given the inner frame.
---@param depth integer
---@param describe fun(inner: tw.Frame): tw.Frame
---@return tw.Frame
function frame.nested(depth, describe)
  depth = check_count("nested", "the depth", depth, 200)
  if type(describe) ~= "function" then
    refuse("nested takes a function after the depth, not %s", schema.show(describe))
  end
  local made = compile { kind = "too_deep", fixed = depth }
  for _ = 1, depth do
    made = check_frame("nested", "what the function returns", describe(made))
  end
  return made
end

return frame
