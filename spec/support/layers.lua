--- The rules of docs/architecture.md. Each takes a tree, which maps paths to texts, and returns a
--- sorted list of its faults.
local files = require "spec.support.files"

local layers = {}

local ARCHITECTURE = "docs/architecture.md"
local PROTOCOL_WORDS = { "http", "http1", "http2", "lmtp", "nntp", "websocket", "router" }

--- These speak other servers' languages, in which "http" is a word.
local INTERPRETERS = { "lua/tidewheel/schema/variables.lua", "lua/tidewheel/compat/" }

local LUA_PROTOCOLS = {
  "lua/tidewheel/http/",
  "lua/tidewheel/lmtp/",
  "lua/tidewheel/nntp/",
  "lua/tidewheel/websocket/",
}
local BINDINGS = { "src/lua/http/", "src/lua/mail/" }
local SCANNERS = { "src/wire/http/", "src/wire/http2/", "src/wire/websocket/" }

--- What a protocol's binding may include. A buffer is only memory, and does no I/O.
local PLAIN_C = {
  "tidewheel.h",
  "support/",
  "wire/",
  "platform/libc.h",
  "stream/buf.h",
  "lua/http/http.h",
  "lua/http/websocket.h",
}

--- What a protocol may require beside the public modules: the others, and the news store.
local SIBLINGS = {
  "tidewheel.http.",
  "tidewheel.lmtp.",
  "tidewheel.nntp.",
  "tidewheel.websocket.",
  "tidewheel.news.",
}

function layers.read_tree()
  local tree = {}
  for _, folder in ipairs { "src", "lua/tidewheel", "docs" } do
    for _, path in ipairs(files.beneath(folder)) do
      tree[path] = files.read(path)
    end
  end
  return tree
end

local function begins_with_any(text, starts)
  for _, start in ipairs(starts) do
    if text:sub(1, #start) == start then return true end
  end
  return false
end

local stripped = {} -- by text, since most of one tree is in the next

---A source file without its comments.
local function code_of(tree, path)
  local text = tree[path]
  local comment = path:find "%.lua$" and "%-%-[^\n]*" or path:find "%.[ch]$" and "/%*.-%*/" or ".+"
  stripped[text] = stripped[text] or text:gsub(comment, "")
  return stripped[text]
end

---The headers that a file includes, or the modules that it names in any way.
local function uses_of(tree, path)
  local pattern = path:find "%.lua$" and '"(tidewheel%.[%w_.]*[%w_])"' or '#include "([^"]+)"'
  return code_of(tree, path):gmatch(pattern)
end

---Calls `check(path, fault)` for each file, and gathers what it passes to `fault`.
local function gather(tree, check)
  local seen, faults = {}, {}
  for path in pairs(tree) do
    check(path, function(text)
      text = path .. " " .. text
      faults[#faults + 1], seen[text] = not seen[text] and text or nil, true
    end)
  end
  table.sort(faults)
  return faults
end

---Gives the row of the first table that a path is in. There, `{a,b}` stands for both.
local function layer_finder(tree)
  local rows, row = {}, 0
  for cell in tree[ARCHITECTURE]:match("\n| Where.-\n\n"):gmatch "\n| (`[^|]*) |" do
    row = row + 1
    for stem, names in cell:gmatch "`([%w/]*){([%w,]*)}/`" do
      for name in names:gmatch "%w+" do
        rows[stem .. name] = row
      end
    end
    for place in cell:gmatch "`([%w/.]-)/?`" do
      rows[place] = row
    end
  end
  rows["src/tidewheel.h"] = rows["src/lua"]

  local function layer_of(path)
    return rows[path] or layer_of((assert(path:match "^(.*)/", path .. " is in no layer")))
  end
  return layer_of
end

---A layer uses only those above it in the table.
function layers.upward_uses(tree)
  local layer_of = layer_finder(tree)
  return gather(tree, function(path, fault)
    for used in uses_of(tree, path) do
      local place = path:find "^src/" and "src/" .. used or "lua/" .. used:gsub("%.", "/")
      if layer_of(place) > layer_of(path) then fault("uses " .. used) end
    end
  end)
end

---No code in a layer before the news store's names a protocol.
function layers.named_protocols(tree)
  local layer_of = layer_finder(tree)
  return gather(tree, function(path, fault)
    if path:find "^docs/" or layer_of(path) >= layer_of "lua/tidewheel/news" then return end
    for _, exempt in ipairs { BINDINGS, SCANNERS, INTERPRETERS } do
      if begins_with_any(path, exempt) then return end
    end
    local code = code_of(tree, path):lower()
    for _, word in ipairs(PROTOCOL_WORDS) do
      if code:find(word, 1, true) and code:find("%f[%w]" .. word .. "%f[%W]") then
        fault("names " .. word)
      end
    end
  end)
end

---The table of exceptions, as rows of `{ paths =, uses = }`. A bare name is beside the row's first.
local function read_exceptions(tree)
  local rows = {}
  local listing = tree[ARCHITECTURE]:match "\n| File | Also uses.-\n\n"
  for names, uses in listing:gmatch "\n| (`[^|]*) | ([^|]*) |" do
    local row, folder = { paths = {}, uses = {} }, names:match "^`([^`]*/)"
    for name in names:gmatch "`([^`]+)`" do
      row.paths[name:find "/" and name or folder .. name] = true
    end
    for used in uses:gmatch "`([^`]+)`" do
      row.uses[used] = true
    end
    rows[#rows + 1] = row
  end
  return rows
end

---The modules that docs/api.md lists, and the bindings that anyone could have written.
local function public_modules(tree)
  local public = {}
  for name in tree["docs/api.md"]:gmatch "`(tidewheel[%w_.]*)`" do
    public[name] = true
  end
  for path, text in pairs(tree) do
    local binding = path:find "^src/.*%.c$"
      and text:match "\nTW_EXPORT int luaopen_tidewheel_core_([%w_]+)"
    if binding then
      local is_plain = true
      for used in uses_of(tree, path) do
        is_plain = is_plain and begins_with_any(used, PLAIN_C)
      end
      public["tidewheel.core." .. binding] = is_plain
    end
  end
  return public
end

---A built-in protocol uses only what is public, or what the table of exceptions allows it.
function layers.private_uses(tree)
  local public, exceptions, needed = public_modules(tree), read_exceptions(tree), {}
  local function is_excepted(path, used)
    for _, row in ipairs(exceptions) do
      if row.paths[path] and row.uses[used] then
        needed[path], needed[used] = true, true
        return true
      end
    end
  end

  local faults = gather(tree, function(path, fault)
    local allowed = begins_with_any(path, LUA_PROTOCOLS) and SIBLINGS
      or begins_with_any(path, BINDINGS) and PLAIN_C
    if not allowed then return end
    for used in uses_of(tree, path) do
      if not (public[used] or begins_with_any(used, allowed) or is_excepted(path, used)) then
        fault("uses " .. used)
      end
    end
  end)
  for _, row in ipairs(exceptions) do
    for _, names in pairs(row) do
      for name in pairs(names) do
        if not needed[name] then faults[#faults + 1] = name .. " is an exception no longer" end
      end
    end
  end
  return faults
end

---A key such as "tw.limits" that a built-in protocol shares with the core is in the manual.
function layers.private_keys(tree)
  local of_core = {}
  for path in pairs(tree) do
    if
      begins_with_any(path, { "src/lua/net/", "src/lua/fiber/", "lua/tidewheel/internal/net/" })
    then
      for key in code_of(tree, path):gmatch '"tw%.[%l_]+"' do
        of_core[key] = true
      end
    end
  end
  return gather(tree, function(path, fault)
    if not begins_with_any(path, LUA_PROTOCOLS) then return end
    for key in code_of(tree, path):gmatch '"tw%.[%l_]+"' do
      if of_core[key] and not tree["docs/handlers.md"]:find(key, 1, true) then
        fault("uses " .. key)
      end
    end
  end)
end

---No module puts something else in the place of one that it has required. Lua's compiler finds
---that, once those variables are constants.
function layers.swapped_modules(tree)
  return gather(tree, function(path, fault)
    if not path:find "^lua/.*%.lua$" then return end
    local _, problem =
      load((tree[path]:gsub("\nlocal ([%w_]+) = require", "\nlocal %1 <const> = require")))
    if problem then fault("replaces " .. (problem:match "const variable '(.*)'" or problem)) end
  end)
end

return layers
