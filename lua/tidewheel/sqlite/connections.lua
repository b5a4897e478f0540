--- Like connections to a file, made as they are needed and lent to one call at a time.
local Gate = require "tidewheel.internal.sync.gate"
local binding = require "tidewheel.core.sqlite"
local core = require "tidewheel.core"
local scopes = require "tidewheel.internal.fiber.scopes"
local take_permit = require "tidewheel.internal.sql.take_permit"

local ROLLBACK_TIME = 1000

---@class tw.sqlite.Connections
---@field private path string
---@field private writes boolean
---@field private settings string # the script that each one runs first
---@field package permits tw.Gate
---@field package idle tw.sqlite.Connection[]
---@field package closed? true
local Connections = {}
Connections.__index = Connections

---@param path string
---@param writes boolean
---@param size integer
---@param settings string
---@return tw.sqlite.Connections
function Connections.new(path, writes, size, settings)
  local set = { path = path, writes = writes, settings = settings, idle = {} }
  set.permits = Gate.new(size, "sqlite")
  return setmetatable(set, Connections)
end

---One of the set's places, until it is closed.
---@class tw.sqlite.Lease
---@field connection tw.sqlite.Connection|false
---@field package set tw.sqlite.Connections
---@field package is_set_up? true
local Lease = {}

---@async
---@param connection tw.sqlite.Connection
local function roll_back(connection)
  if not core.current() then return connection:call("script", ROLLBACK_TIME, "ROLLBACK") end
  scopes.shield(ROLLBACK_TIME, connection.call, connection, "script", ROLLBACK_TIME, "ROLLBACK")
end

---@async
function Lease:__close()
  local set, connection = self.set, self.connection
  if not connection then return set.permits:release() end
  if connection:state() == "open" then pcall(roll_back, connection) end
  local is_clean = self.is_set_up and connection:state() == "idle" and not connection:take_mark()
  if is_clean and not set.closed then
    set.idle[#set.idle + 1] = connection
  else
    connection:close()
  end
  set.permits:release()
end

---Calls `use(connection, ms_left, ...)` with a connection, which goes back however that ends.
---@async
---@param ms number
---@param use async fun(connection: tw.sqlite.Connection, ms: number, ...): ...
---@return any ...
function Connections:with(ms, use, ...)
  local deadline = core.now() + ms
  -- It is made first, so that no permit is lost if memory runs out.
  local lease = setmetatable({ set = self, connection = false }, Lease)
  local acquired, refusal, why = take_permit(self.permits, deadline)
  if not acquired then return nil, refusal, why end
  local _lease <close> = lease
  local kept = table.remove(self.idle)
  local connection = kept or binding.connect(self.path, self.writes)
  lease.connection = connection
  if self.closed then return nil, "the database is closed", "closed" end
  if not kept then
    local ok, problem, code = connection:call("script", deadline - core.now(), self.settings)
    if not ok then return nil, problem, code end
    connection:take_mark()
  end
  lease.is_set_up = true
  return use(connection, deadline - core.now(), ...)
end

---Closes the idle connections now, and the others as their calls end.
function Connections:close()
  self.closed = true
  while self.idle[1] do
    table.remove(self.idle):close()
  end
end

return Connections
