--- What the client has to know about particular commands.
local commands = {}

local function by_name(groups)
  local all = {}
  for value, names in pairs(groups) do
    for name in names:gmatch "%S+" do
      all[name:gsub("%-%-", " ")] = value
    end
  end
  return all
end

---Commands that would change the connection under its other users, and what to do instead.
local REFUSED = by_name {
  ["use subscribe"] = "SUBSCRIBE PSUBSCRIBE SSUBSCRIBE UNSUBSCRIBE PUNSUBSCRIBE SUNSUBSCRIBE",
  ["use transaction, or EVAL"] = "MULTI EXEC DISCARD WATCH",
  ["put it in the URL"] = "AUTH SELECT HELLO",
  ["it would disturb other calls"] = [[MONITOR RESET QUIT SYNC PSYNC REPLCONF READONLY ASKING
    CLIENT--REPLY CLIENT--TRACKING CLIENT--NO-TOUCH SCRIPT--DEBUG]],
}

---@alias tw.RedisTrait "blocks"|"awaits_replicas"|"publishes"|"may_publish"

---@type table<string, tw.RedisTrait|"may_block">
local TRAITS = by_name {
  blocks = "BLPOP BRPOP BLMPOP BLMOVE BRPOPLPUSH BZPOPMIN BZPOPMAX BZMPOP",
  may_block = "XREAD XREADGROUP",
  awaits_replicas = "WAIT WAITAOF",
  publishes = "PUBLISH SPUBLISH",
  may_publish = "EVAL EVALSHA FCALL",
}

local function has_word(wanted, ...)
  for _, word in ipairs { ... } do
    if tostring(word):upper() == wanted then return true end
  end
  return false
end

---Raises for a command that cannot be sent.
---@param name any
---@return tw.RedisTrait?
function commands.check(name, ...)
  if type(name) ~= "string" then error("a Redis command begins with its name", 3) end
  name = name:upper()
  if name == "CLIENT" or name == "SCRIPT" then name = ("%s %s"):format(name, ... or ""):upper() end
  if REFUSED[name] then error(("%s cannot be sent: %s"):format(name, REFUSED[name]), 3) end
  local trait = TRAITS[name]
  if trait == "may_block" then return has_word("BLOCK", ...) and "blocks" or nil end
  return trait --[[@as tw.RedisTrait?]]
end

---@param reply any
---@return string? message
function commands.error_in(reply) return type(reply) == "table" and reply.error or nil end

local function push_at(side) return side:upper() == "LEFT" and "LPUSH" or "RPUSH" end

---Another consumer may have taken the element from the destination by now.
local MOVE_BACK = [[if redis.call("LREM", KEYS[2], ARGV[1], ARGV[3]) == 1 then
  redis.call(ARGV[2], KEYS[1], ARGV[3]) end]]

local function move_back(element, source, destination, from, to)
  local direction = to:upper() == "LEFT" and 1 or -1
  return { "EVAL", MOVE_BACK, 2, source, destination, direction, push_at(from), element }
end

local UNDO = {}

function UNDO.BLPOP(reply) return { "LPUSH", reply[1], reply[2] } end
function UNDO.BRPOP(reply) return { "RPUSH", reply[1], reply[2] } end
function UNDO.BZPOPMIN(reply) return { "ZADD", reply[1], "NX", reply[3], reply[2] } end
UNDO.BZPOPMAX = UNDO.BZPOPMIN
function UNDO.BLMOVE(reply, command) return move_back(reply, table.unpack(command, 2, 5)) end

function UNDO.BRPOPLPUSH(reply, command)
  return move_back(reply, command[2], command[3], "RIGHT", "LEFT")
end

function UNDO.BLMPOP(reply, command)
  local undo = { push_at(command[4 + math.tointeger(command[3])]), reply[1] }
  for i = #reply[2], 1, -1 do
    undo[#undo + 1] = reply[2][i]
  end
  return undo
end

function UNDO.BZMPOP(reply)
  local undo = { "ZADD", reply[1], "NX" }
  for _, pair in ipairs(reply[2]) do
    table.move({ pair[2], pair[1] }, 1, 2, #undo + 1, undo)
  end
  return undo
end

---Where a command that takes elements has its timeout, in seconds.
---@param command (string|number)[]
---@return integer? position
function commands.timeout_at(command)
  local name = tostring(command[1]):upper()
  return UNDO[name] and (name:find "MPOP$" and 2 or #command)
end

---The command that puts back what a blocking one has taken, if it has taken anything.
---@param command (string|number)[]
---@param reply any
---@return (string|number)[]?
function commands.undo(command, reply)
  local undo = UNDO[tostring(command[1]):upper()]
  return undo and reply and not commands.error_in(reply) and undo(reply, command) or nil
end

return commands
