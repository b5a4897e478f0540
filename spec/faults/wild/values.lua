--- The arguments of wild calls. No string here names a file, host or program of the machine's.
local core = require "tidewheel.core"
local files = require "spec.support.files"
local objects = require "spec.faults.wild.objects"

local values = {}

local random = math.random

local function pick(list) return list[random(#list)] end

local NUMBERS = { -1, -2, 255, 1000, 65536, 0.5, -0.5, 1e18, 1e308, -1e308, 0 / 0, 1 / 0, -1 / 0 }
for _, bits in ipairs { 15, 31, 32, 53, 62, 63 } do
  table.move({ (1 << bits) - 1, 1 << bits, -(1 << bits) }, 1, 3, #NUMBERS + 1, NUMBERS)
end

local TEXTS = {
  "",
  "\0",
  "a\0b",
  "\r\n",
  "\r\n\r\n",
  ":",
  " ",
  "%",
  "%s%n%1",
  "*[\\",
  "\255\192\128",
  "\237\160",
  "1",
  "-1",
  "1MiB",
  ".",
  "file",
  "unix:",
  "unix:socket",
  "unix:" .. ("x"):rep(200),
  "127.0.0.1:0",
  "[::1",
  "/a/:b?c=%4",
  "GET /a?b=c HTTP/1.1\r\nHost: a\r\nCookie: b=c\r\n\r\n",
  "GET /a?b=c HTTP/1.1\r\nHost",
  "Subject: =?utf-8?q?a?=\r\n b\r\n\r\n..c\r\n.\r\n",
  '{"a":[1,2.5,null]}',
  "select ?, 1",
  "*2\r\n$1\r\na\r\n:1\r\n",
  "\129\2ab",
  ("x"):rep(32),
  ("y"):rep(80),
  ("z"):rep(70000),
  ("["):rep(5000),
}

---What the bindings take as options, such as "flush".
local WORDS = {}
do
  local seen = {}
  for _, path in ipairs(files.beneath "lua/types") do
    for word in files.read(path):gmatch '"(%l+)"' do
      WORDS[#WORDS + 1], seen[word] = not seen[word] and word or nil, true
    end
  end
  table.move({ "stepped", "once", "passive", "none", "rw", "edge" }, 1, 6, #WORDS + 1, WORDS)
end

---The arguments of the call that is under way, for hostile code to pull away from under it.
values.in_use = {}

local function sabotage()
  for _, value in pairs(values.in_use) do
    if type(value) == "userdata" then objects.close(value) end
  end
  if random(8) == 1 then collectgarbage() end
end

local plain

local FUNCTIONS = {
  { "returns", function(...) return ... end },
  { "returns_junk", function() return plain(), plain(), (plain()) end },
  { "raises", function() error(plain(), 0) end },
  { "yields", function() coroutine.yield() end },
  { "waits", function() core.yield() end },
  { "closes_the_arguments", sabotage },
}

local EVENTS = "index newindex len pairs call tostring concat eq lt le close add unm"

---Each metamethod does `act` and gives junk. It soon raises, so that no loop over it is endless.
local function hostile(act)
  local meta, calls = { __name = plain() }, 0
  for event in EVENTS:gmatch "%S+" do
    meta["__" .. event] = function()
      calls = calls + 1
      if calls > 40 then error("enough", 0) end
      act()
      return (plain())
    end
  end
  return setmetatable({}, meta)
end

local function show(value)
  if type(value) ~= "string" then return tostring(value) end
  local text = ("%q")
    :format(value:sub(1, 50))
    :gsub("\n", "n")
    :gsub("[\128-\255]", function(byte) return "\\" .. byte:byte() end)
  return #value > 50 and ("%s(%d bytes)"):format(text, #value) or text
end

function plain()
  local sort, value = random(20)
  if sort <= 4 then
    value = random(0, 9)
  elseif sort <= 9 then
    value = pick(NUMBERS)
  elseif sort <= 15 then
    value = pick(TEXTS)
  elseif sort <= 17 then
    value = pick(WORDS)
  elseif sort <= 19 then
    value = sort == 18
  end
  return value, show(value)
end

local function nested(depth)
  local outer = {}
  for _ = 1, depth do
    outer = { outer }
  end
  return outer
end

local DEEP = nested(1000)

local function some_table()
  local sort = random(10)
  if sort == 1 then return {}, "{}" end
  if sort == 2 then return DEEP, "<deep table>" end
  if sort <= 5 then
    local act = pick(FUNCTIONS)
    return hostile(act[2]), ("<table whose metamethods: %s>"):format(act[1])
  end
  local made, shown = {}, {}
  for i = 1, random(3) do
    local key, key_text = i, i
    if sort > 8 then
      key, key_text = plain()
    end
    local value, text = (random(3) == 1 and values.any or plain)()
    if random(12) == 1 then
      value, text = made, "<itself>"
    end
    if key ~= nil and key == key then
      made[key], shown[#shown + 1] = value, ("[%s] = %s"):format(key_text, text)
    end
  end
  return made, "{" .. table.concat(shown, ", ") .. "}"
end

local kept = {}

---An object that is used for a few calls, so that one call can spoil it for the next.
function values.object(kind, state)
  state = state or random(3) > 1 and "live" or random(4) > 1 and "closed" or "resurrected"
  local name = ("<%s %s>"):format(state, kind)
  if kept[name] == nil or state == "live" and random(8) == 1 then
    kept[name] = objects.new(kind, state) or kept[name] or false
  end
  return kept[name], name
end

---An object of a kind whose name is in `hint`, such as "connection expected".
function values.like(hint)
  local likely = {}
  for _, kind in ipairs(objects.KINDS) do
    if hint:find(kind:match "%l+$") then likely[#likely + 1] = kind end
  end
  if hint:find "table" and random(3) > 1 then return some_table() end
  if hint:find "function" then return values.callback() end
  if hint:find "number" or hint:find "string" then return plain() end
  if likely[1] then return values.object(pick(likely)) end
  return values.any()
end

function values.callback()
  local act = pick(FUNCTIONS)
  return act[2], ("<function: %s>"):format(act[1])
end

---A value, and how to show it.
function values.any()
  local sort = random(40)
  if sort <= 26 then return plain() end
  if sort <= 33 then return some_table() end
  if sort <= 36 then return values.callback() end
  if sort == 37 then return coroutine.create(type), "<coroutine>" end
  if sort == 38 then return require("tidewheel.json").null, "json.null" end
  return values.object(pick(objects.KINDS))
end

return values
