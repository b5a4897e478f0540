--- A store that speaks Redis's protocol: GET, SET, DEL, INCR, MGET, PING, PUBLISH and SUBSCRIBE.
--- Its keys and channels are one worker's. To share them among workers, use tidewheel.shared.
local frame = require "tidewheel.frame"
local tw = require "tidewheel"

local function count(mark) return frame.sequence { mark, frame.decimal, "\r\n" } end
local function line(mark) return frame.sequence { mark, frame.upto "\r\n" } end

local Integer, Status, Error = count ":", line "+", line "-ERR "
local Bulk = frame.sequence { frame.bytes(count "$"), "\r\n" }
local Words = frame.list(count "*", Bulk)
local Value = frame.nullable(Bulk, "$-1\r\n")
local Values = frame.list(count "*", Value)
local Notice = frame.sequence { "*3\r\n", Bulk, Value, Integer }

local Kv = tw.protocol "kv"
Kv.limits = { idle_timeout = false, max_frame = "16MiB" }

local values, expiries, channels = {}, {}, {}

local function get(key)
  local expiry = expiries[key]
  if expiry and expiry <= tw.now() then
    values[key], expiries[key] = nil, nil
  end
  return values[key]
end

tw.service("kv expiry", function() -- for the keys that nobody asks for again
  for key in pairs(expiries) do
    get(key)
  end
end, { every = "10s" })

local function integer(text) return text:find "^%-?%d+$" and math.tointeger(tonumber(text)) end

local commands = {}

---A command takes from `fewest` to `most` words, and returns the frame of its reply and the value.
local function command(name, fewest, most, run)
  commands[name] = { fewest = fewest, most = most, run = run }
end

local MANY, MILLISECONDS = math.maxinteger, { EX = 1000, PX = 1 }

command("PING", 1, 2, function(words) return words[2] and Bulk or Status, words[2] or "PONG" end)

command("GET", 2, 2, function(words) return Value, get(words[2]) end)

command("SET", 3, 5, function(words)
  local key, expiry = words[2], nil
  if words[4] then
    local unit, amount = MILLISECONDS[words[4]:upper()], #words == 5 and integer(words[5])
    if not (unit and amount and amount > 0) then return Error, "syntax error" end
    expiry = tw.now() + 1.0 * amount * unit
  end
  values[key], expiries[key] = words[3], expiry
  return Status, "OK"
end)

command("DEL", 2, MANY, function(words)
  local deleted = 0
  for i = 2, #words do
    if get(words[i]) then deleted = deleted + 1 end
    values[words[i]], expiries[words[i]] = nil, nil
  end
  return Integer, deleted
end)

command("INCR", 2, 2, function(words)
  local number = integer(get(words[2]) or "0")
  if not number or number == math.maxinteger then
    return Error, "value is not an integer in range"
  end
  values[words[2]] = tostring(number + 1)
  return Integer, number + 1
end)

command("MGET", 2, MANY, function(words)
  local found = {}
  for i = 2, #words do
    found[i - 1] = get(words[i]) or false
  end
  return Values, found
end)

command("PUBLISH", 3, 3, function(words)
  local message, receivers = Words:encode { "message", words[2], words[3] }, 0
  for conn in pairs(channels[words[2]] or {}) do
    if not conn:try_write(message) then conn:abort() end -- nobody waits for a slow subscriber
    receivers = receivers + 1
  end
  return Integer, receivers
end)

local function leave_channels(conn)
  for _, name in ipairs(conn.channels) do
    channels[name][conn] = nil
    if not next(channels[name]) then channels[name] = nil end
  end
end

command("SUBSCRIBE", 2, MANY, function(words, conn)
  if not conn.channels then conn:defer(leave_channels) end
  conn.channels = conn.channels or {}
  for i = 2, #words do
    local name = words[i]
    channels[name] = channels[name] or {}
    if not channels[name][conn] then table.insert(conn.channels, name) end
    channels[name][conn] = true
    conn:write_frame(Notice, { "subscribe", name, #conn.channels })
  end
  return frame.nothing
end)

---A command as a plain line, as from nc. Any other line, such as a browser's, gives nil.
local function read_inline(conn)
  local words = {}
  for word in (conn:read_line() or ""):gmatch "%S+" do
    words[#words + 1] = word
  end
  return commands[(words[1] or ""):upper()] and words
end

function Kv:event_step()
  local words, problem, code = self:read_frame(Words)
  if code == "bad_frame" and self:peek(1) ~= "*" then words = read_inline(self) end
  if not words then
    if code ~= "eof" then self:write_frame(Error, problem) end
    return self:close()
  end
  local found, length = commands[words[1]] or commands[(words[1] or ""):upper()], #words
  if not found then return self:write_frame(Error, "unknown command") end
  if length < found.fewest or length > found.most then
    return self:write_frame(Error, "wrong number of arguments")
  end
  self:write_frame(found.run(words, self))
end

return Kv
