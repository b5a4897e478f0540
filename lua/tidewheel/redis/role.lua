--- Whether a server is still the primary. A failover closes no connection, and the replica that it
--- leaves goes on answering reads and accepting PUBLISH, so the client has to ask.
local Session = require "tidewheel.redis.session"
local core = require "tidewheel.core"
local error_in = require("tidewheel.redis.commands").error_in

local role = {}

local ROLE, HELLO = Session.format "ROLE", Session.format "HELLO"

---@param reply any # to ROLE or HELLO
---@return boolean
function role.is_replica(reply)
  if type(reply) ~= "table" or reply[1] == "master" then return false end
  for i = 1, #reply, 2 do
    if reply[i] == "role" then return reply[i + 1] == "replica" end
  end
  return reply[1] == "slave"
end

---As `Session.open`, and finds out how to ask. ROLE is cheaper and tells more, but a user may be
---denied it. Every user may send HELLO.
---@async
---@param target tw.RedisTarget
---@param options { tls: any, timeout: number }
---@return tw.RedisSession? session, string? message, string? code
function role.open(target, options)
  local deadline = core.now() + options.timeout
  local session, problem, code = Session.open(target, options)
  if not session then return nil, problem, code end
  local ok, replies = pcall(session.exchange, session, ROLE .. HELLO, { count = 2 }, deadline)
  if not ok then
    session:close()
    error(replies, 0)
  end
  if not replies then return nil, session.problem, session.code end
  local is_denied = error_in(replies[1])
  session.question, session.first_answer =
    is_denied and HELLO or ROLE, replies[is_denied and 2 or 1]
  return session
end

---Says where a server gets its messages from. A replica misses some whenever that changes.
---@param reply any # to ROLE or HELLO
---@return string
function role.source(reply)
  if not role.is_replica(reply) then return "the primary" end
  if reply[1] ~= "slave" then return "a replica" end
  local state = reply[4] == "connected" and "a replica of" or "a replica that is cut off from"
  return ("%s %s:%s"):format(state, reply[2], reply[3])
end

return role
