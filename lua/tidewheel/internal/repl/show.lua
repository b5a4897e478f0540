--- Any value as text of bounded size. The value is read raw: only `__tostring` is ever called.
local printable = require("tidewheel.core.log").printable

local show = {}

local WIDTH = 96

---@class tw.ShowLimits
---@field depth integer
---@field entries integer # of one table
---@field values integer # in all
---@field bytes integer # of one string
---@field counted integer # keys, in all; past that, a table is just large

local FULL = { depth = 5, entries = 100, values = 1000, bytes = 4000, counted = 20000 }
local BRIEF = { depth = 2, entries = 6, values = 12, bytes = 60, counted = 100 }

local LINE = { depth = 5, entries = 20, values = 60, bytes = 100, counted = 100 }

local ESCAPES = { ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t", ['"'] = '\\"', ["\\"] = "\\\\" }

---Bytes as they would be written between double quotes.
---@param text string
---@return string
function show.escape(text) return printable((text:gsub('[\n\r\t"\\]', ESCAPES))) end

---@param text string
---@param most integer # bytes
---@return string
function show.quote(text, most)
  local rest = #text > most and ("... (%d bytes)"):format(#text) or ""
  return '"' .. show.escape(text:sub(1, most)) .. '"' .. rest
end

local function metafield(value, name)
  local metatable = debug.getmetatable(value)
  return metatable and rawget(metatable, name)
end

---What `tostring` says, even if that fails; for a function, where it is.
---@param value any
---@return string
function show.name(value)
  local source = type(value) == "function" and debug.getinfo(value, "S")
  if source and source.what ~= "C" then
    return ("function %s:%d"):format(source.short_src, source.linedefined)
  end
  local ok, text = pcall(tostring, value)
  return ok and text or ("%s: %p"):format(type(value), value)
end

local function before(a, b)
  if type(a) ~= type(b) then return type(a) < type(b) end
  return (type(a) == "number" or type(a) == "string") and a < b
end

---The first keys in order, how many of those are 1, 2, 3..., and a note of the rest.
local function first_keys(value, most, state)
  local countable = math.max(state.limits.counted - state.counted, 4 * most)
  local keys, others, count = {}, {}, 0
  while #keys < most and rawget(value, #keys + 1) ~= nil do
    keys[#keys + 1] = #keys + 1
  end
  local listed = #keys
  for key in next, value do
    count = count + 1
    if count > countable then break end
    local is_listed = math.type(key) == "integer" and key >= 1 and key <= listed
    if not is_listed and listed < most and #others < 4 * most then others[#others + 1] = key end
  end
  state.counted = state.counted + count
  table.sort(others, before)
  table.move(others, 1, math.min(#others, most - listed), listed + 1, keys)
  if count <= countable then return keys, listed, count > #keys and count - #keys .. " more" end
  local length = rawlen(value)
  return keys, listed, length >= count and length - listed .. " more" or "many more"
end

---@class tw.Showing
---@field limits tw.ShowLimits
---@field left integer
---@field counted integer
---@field open table<table, true>
---@field flat boolean

local render

local function join(parts, indent, flat, is_list)
  local line = table.concat(parts, ", ")
  if flat or (#indent + #line <= WIDTH and not line:find "\n") then return "{ " .. line .. " }" end
  local inner, lines = indent .. "  ", {}
  for _, part in ipairs(parts) do
    local last = lines[#lines]
    if is_list and last and #last + #part + 2 <= WIDTH and not part:find "{" then
      lines[#lines] = last .. " " .. part .. ","
    else
      lines[#lines + 1] = inner .. part .. ","
    end
  end
  return "{\n" .. table.concat(lines, "\n") .. "\n" .. indent .. "}"
end

---@param state tw.Showing
local function render_table(value, state, indent)
  if state.open[value] then return "<cycle>" end
  if next(value) == nil then return "{}" end
  if #indent / 2 >= state.limits.depth or state.left <= 0 then return "{...}" end
  local keys, listed, rest = first_keys(value, math.min(state.limits.entries, state.left), state)
  state.open[value], state.left = true, state.left - #keys
  local parts, inner = {}, indent .. "  "
  for i, key in ipairs(keys) do
    local is_name = type(key) == "string" and #key < WIDTH and key:find "^[%a_][%w_]*$"
    local label = i <= listed and "" or is_name and key .. " = "
    label = label or ("[%s] = "):format(render(key, state, inner))
    parts[i] = label .. render(rawget(value, key), state, inner)
  end
  if rest then parts[#parts + 1] = "... " .. rest end
  state.open[value] = nil
  return join(parts, indent, state.flat, listed == #keys)
end

---@param state tw.Showing
function render(value, state, indent)
  local kind = type(value)
  if kind == "string" then return show.quote(value, state.limits.bytes) end
  if kind == "nil" or kind == "number" or kind == "boolean" then return tostring(value) end
  if kind ~= "table" or metafield(value, "__tostring") then
    local name = show.name(value):sub(1, state.limits.bytes)
    return indent == "" and not state.flat and name or "<" .. show.escape(name) .. ">"
  end
  local class = metafield(value, "__name")
  return (type(class) == "string" and class .. " " or "") .. render_table(value, state, indent)
end

local function with(limits, value, flat)
  return render(
    value,
    { limits = limits, left = limits.values, counted = 0, open = {}, flat = flat },
    ""
  )
end

---A value whose metatable has `__view` draws itself, and may wait for that.
---@async
---@param value any
---@return string
function show.full(value)
  local view = metafield(value, "__view")
  return view and view(value) or with(FULL, value, false)
end

---One short line.
---@param value any
---@return string
function show.brief(value) return with(BRIEF, value, true) end

---One line, with room for a protocol's message.
---@param value any
---@return string
function show.line(value) return with(LINE, value, true) end

---What was raised: a message as it is, and a bare table by its contents.
---@param err any
---@return string
function show.error(err)
  local is_bare = type(err) == "table" and not metafield(err, "__tostring")
  return is_bare and show.brief(err) or show.name(err)
end

return show
