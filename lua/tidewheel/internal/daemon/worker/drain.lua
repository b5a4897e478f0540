--- Letting a worker's connections end. A protocol takes part through two optional methods:
--- `on_drain(reason)`, called at once, and `goodbye(reason)`, called when the connection is idle.
local Connection = require "tidewheel.internal.net.connection"
local core = require "tidewheel.core"
local hooks = require "tidewheel.internal.net.hooks"
local log = require "tidewheel.log"
local net = require "tidewheel.internal.net"

---How long a connection must have been idle, so that a request on its way is still answered.
local GRACE = { reload = 1000, stop = 250 }
local FIRST_REQUEST_GRACE = 2000
local FIRST_LOOK, LONGEST_LOOK = 2, 100
local NAMED_STRAGGLERS = 20

local drain = {}

---@type "reload"|"stop"?
local reason
local deadline = math.huge

---The classes of the connections that came through a listener.
---@type table<table, true>
local served = {}

---@type table<tw.Connection, { state: string, mark: integer?, since: number }>
local seen = setmetatable({}, { __mode = "k" })

---@type table<tw.Connection, tw.Fiber>
local dismissals = setmetatable({}, { __mode = "k" })

---@return tw.Connection[]
local function clients()
  local found = {}
  for _, object in ipairs(core.objects()) do
    local class = core.is_connection(object) and object["tw.origin"]
    if served[class] then found[#found + 1] = object end
  end
  return found
end

---A connection that changes its protocol is told again.
---@type table<tw.Connection, table>
local told = setmetatable({}, { __mode = "k" })

---@param conn tw.Connection
local function tell(conn)
  local class = getmetatable(conn)
  if told[conn] == class then return end
  told[conn] = class
  if not class.on_drain or Connection.is_closed(conn) then return end
  Connection.spawn(conn, class.on_drain, conn, reason)
end

---Stops accepting, and tells the connections. A stop may follow a reload, and hurries it.
---@param why "reload"|"stop"
---@param ms number|false
function drain.begin(why, ms)
  local first = not reason
  reason = reason == "stop" and reason or why
  deadline = math.min(deadline, core.now() + (ms or math.huge))
  if not first then return end
  hooks.begin_drain(why)
  for _, object in ipairs(core.objects()) do
    if getmetatable(object) == net.Listener then
      served[object["tw.class"]] = true
      net.Listener.close(object)
    end
  end
  for _, conn in ipairs(clients()) do
    tell(conn)
  end
end

---@return number ms # until the deadline
function drain.time_left() return deadline - core.now() end

---How long the connection may stay as it is.
---@param conn tw.Connection
---@return number ms
local function patience(conn, state)
  local class = getmetatable(conn)
  if state == "lingering" then return GRACE[reason] end
  if state == "reading" and class.goodbye then return math.huge end -- in the middle of a request
  if state == "idle" or state == "reading" then return GRACE[reason] end
  local greeted = state == "silent" and class.init ~= nil
  return (greeted or reason == "stop") and FIRST_REQUEST_GRACE or math.huge
end

---@async
---@param conn tw.Connection
local function dismiss(conn, state)
  if core.activity(conn) ~= state then return end -- input came in the meantime
  local goodbye = getmetatable(conn).goodbye
  if goodbye and state ~= "shaking_hands" then goodbye(conn, reason) end
  Connection.close(conn)
end

---@param conn tw.Connection
---@return boolean finished
local function attend(conn, now)
  -- A reload leaves alone a protocol that has no way to say goodbye: its clients go when they like.
  if reason == "reload" and not getmetatable(conn).goodbye then return false end
  local state, mark = core.activity(conn)
  if state == "busy" then return false end
  local last = seen[conn]
  if not last or last.state ~= state or last.mark ~= mark then
    last = { state = state, mark = mark, since = now }
    seen[conn] = last
  end
  if now - last.since < patience(conn, state) then return false end
  if state == "lingering" then return true end
  local under_way = dismissals[conn] and not dismissals[conn]:is_done()
  if not under_way then dismissals[conn] = Connection.spawn(conn, dismiss, conn, state) end
  return false
end

---@param stragglers tw.Connection[]
local function cut_off(stragglers)
  local names = {}
  for i, conn in ipairs(stragglers) do
    names[i] = i <= NAMED_STRAGGLERS and tostring(conn) or nil
    Connection.abort(conn)
  end
  local more = #stragglers - #names
  local list = table.concat(names, ", ") .. (more > 0 and (" and %d more"):format(more) or "")
  log.warn("the deadline for draining has passed; cutting off %s", list)
end

---Returns once every connection has ended, or been cut off at the deadline.
---@async
function drain.await()
  local pause = FIRST_LOOK
  while true do
    local now, left = core.now(), {}
    for _, conn in ipairs(clients()) do
      tell(conn)
      if not attend(conn, now) then left[#left + 1] = conn end
      core.pace()
    end
    if not left[1] then return end
    if now >= deadline then return cut_off(left) end
    -- With many connections, looking at them must not crowd out serving them.
    core.await_sleep(math.max(pause, #left / 50))
    pause = math.min(2 * pause, LONGEST_LOOK)
  end
end

return drain
