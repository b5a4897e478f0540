--- Prints a page with all that follows its marker made afresh from the schema.
local config = require "tidewheel.internal.daemon.config"
local limits = require "tidewheel.internal.net.limits"
local options = require "tidewheel.options"
local protocol = require "tidewheel.internal.net.protocol"
local schema = require "tidewheel.schema"
local settings = require "tidewheel.internal.daemon.options"

local MARKER = "<!-- scripts/reference makes the rest of this page from the schema. -->\n"

local function sorted_names(fields)
  local names = {}
  for name in pairs(fields) do
    names[#names + 1] = name
  end
  table.sort(names, function(a, b) return tostring(a) < tostring(b) end)
  return names
end

local function code(value) return "`" .. schema.show(value) .. "`" end

local function type_of(rule)
  if rule.kind == "list" or rule.kind == "map" then
    return rule.kind .. " of " .. type_of(rule.of)
  end
  if rule.kind == "record" then return "table" end
  if rule.kind ~= "choice" and rule.kind ~= "either" then return rule.kind end
  local words = {}
  for i, choice in ipairs(rule.of) do
    words[i] = rule.kind == "choice" and code(choice) or type_of(choice)
  end
  return table.concat(words, ", ")
end

local function default_of(rule)
  if rule.shown or rule.required then return rule.shown or "required" end
  return (rule.default == nil or type(rule.default) == "table") and "" or code(rule.default)
end

local print_rows

---TLS has a table of its own.
local function print_inner_rows(rule, key, top)
  if rule.kind == "record" and rule.fields ~= options.TLS_SERVER.fields then
    print_rows(rule.fields, key .. ".", top)
  elseif rule.kind == "list" or rule.kind == "map" then
    print_inner_rows(rule.of, key .. (rule.kind == "list" and "[]" or "[name]"), top)
  elseif rule.kind == "either" then
    for _, choice in ipairs(rule.of) do
      print_inner_rows(choice, key, top)
    end
  end
end

---Inner keys that repeat those at the `top` of the section get one row between them.
function print_rows(fields, prefix, top)
  local repeated = {}
  for _, name in ipairs(sorted_names(fields)) do
    local rule = fields[name]
    local key = math.type(name) and ("%s[%d]"):format(prefix:gsub("%.$", ""), name)
      or prefix .. name
    if top and top[name] == rule then
      repeated[#repeated + 1] = "`" .. name .. "`"
    elseif rule[1] then
      print(("| `%s` | %s | %s | %s |"):format(key, type_of(rule), default_of(rule), rule[1]))
      print_inner_rows(rule, key, top or fields)
    end
  end
  if repeated[1] then
    print(("| `%s*` | | | As for the server: %s |"):format(prefix, table.concat(repeated, ", ")))
  end
end

local function print_section(title, introduction)
  print(
    ("\n## %s\n\n%s\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|"):format(
      title,
      introduction
    )
  )
end

local file <close> = assert(io.open((...)))
local page = file:read "a"
local _, marker_end = page:find(MARKER, 1, true)
io.write(page:sub(1, (assert(marker_end, "the page has lost its marker"))))

print_section("Settings", "At the top of the file.")
print_rows(settings.KNOWN, "")
print_section("Servers", "In each entry of `servers`, and among the options of `tw.listen`.")
print_rows(options.LISTEN, "")
print_section(
  "TLS",
  "In a server's `tls` or `starttls`. A [client's](handlers.md#tls) differ a little."
)
print_rows(options.TLS_SERVER.fields, "")
print_section("Limits", "In `limits`. A protocol may change these defaults, and add limits.")
print_rows(limits.CONNECTION, "")

for _, name in ipairs(sorted_names(config.BUILT_IN)) do
  local class = config.built_in(name)
  local declared = protocol.declared(class, "limits") or {}
  local own = limits.fields(declared)
  for limit in pairs(own) do
    if declared[limit] == nil then own[limit] = nil end
  end
  print_section(name:upper(), ('With `protocol = "%s"`.'):format(name))
  print_rows(protocol.declared(class, "schema") or {}, "")
  print_rows(own, "limits.")
end

print_section("WebSocket", "The options of [a WebSocket](websocket.md), at either end.")
print_rows(require("tidewheel.http.apps.rules").WEBSOCKET, "")
