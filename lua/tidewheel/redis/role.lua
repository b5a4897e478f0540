--- Whether a server is still the primary. A failover closes no connection, and the replica that it
--- leaves goes on answering reads and accepting PUBLISH, so the client has to ask.
local Link = require "tidewheel.redis.link"

local role = {}

---Every user may send HELLO, whose reply has the role.
role.QUESTION = Link.format "HELLO"

---@param reply any # to the question
---@return string? role # "master" or "replica"; nil before Redis 6.2
function role.named_in(reply)
  if type(reply) ~= "table" then return nil end
  for i = 1, #reply, 2 do
    if reply[i] == "role" then return reply[i + 1] end
  end
end

---Says where a server gets its messages from. A replica misses some whenever that changes.
---ROLE tells more than HELLO, but a user may be denied it.
---@async
---@param link tw.RedisLink
---@return string? source # nil if the link has failed
function role.source(link)
  local replies = link:exchange(role.QUESTION .. Link.format "ROLE", { count = 2 })
  if not replies then return nil end
  local detail = replies[2]
  if type(detail) ~= "table" or detail[1] ~= "slave" then
    return role.named_in(replies[1]) == "replica" and "a replica" or "the primary"
  end
  local state = detail[4] == "connected" and "a replica of" or "a replica that is cut off from"
  return ("%s %s:%s"):format(state, detail[2], detail[3])
end

return role
