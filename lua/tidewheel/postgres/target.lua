--- Where a URL leads, and connecting there. No message made here quotes the URL.
local core = require "tidewheel.core"
local lookup = require "tidewheel.core.lookup"
local pq = require "tidewheel.core.postgres"
local schema = require "tidewheel.schema"
local waits = require "tidewheel.postgres.waits"

local MALFORMED = "the URL is not of the form postgresql://user:password@host:port/database"
  .. " (with %40 for any other @, and %2F for /)"
local DEFAULTS = { client_encoding = "UTF8", fallback_application_name = "tidewheel" }

---@class tw.postgres.Target
---@field label string # for messages
---@field private options table<string, string>
---@field private servers { host: string, hostaddr: string, port: string }[]
---@field private connect_timeout number
---@field private prefers_standby boolean
local Target = {}
Target.__index = Target

local function items(list)
  local all = {}
  for item in (list or ""):gmatch "[^,]*" do
    all[#all + 1] = item
  end
  return all
end

---A password with a bare @ or / would be taken for a host or a database, and so get into messages.
local function is_well_formed(url)
  local rest = url:match "^postgresql://(.*)" or url:match "^postgres://(.*)"
  return rest and not rest:find "[@/].*@" and not rest:find "\0"
end

---@param url string
---@return tw.postgres.Target? target, string? message, string? code
function Target.parse(url)
  local options, defaults = pq.parse(url)
  if not (options and is_well_formed(url)) then return nil, MALFORMED, "bad_address" end
  local all = schema.merge(defaults, options)
  local hosts, addresses, ports = items(all.host), items(all.hostaddr), items(all.port)
  local servers, labels = {}, {}
  for i = 1, math.max(#hosts, #addresses) do
    local server = { host = hosts[i] or "", hostaddr = addresses[i] or "" }
    server.port = ports[i] or ports[1]
    if server.port:find "%D" then return nil, MALFORMED, "bad_address" end
    local name = server.host ~= "" and server.host or server.hostaddr
    servers[i], labels[i] = server, name .. (server.port ~= "" and ":" .. server.port or "")
  end
  local connect_seconds = tonumber(all.connect_timeout) or 0
  local target = setmetatable({
    label = ("postgresql://%s/%s"):format(table.concat(labels, ","), all.dbname or ""),
    options = schema.merge(DEFAULTS, options),
    -- The hosts of a service are in a file that only libpq reads.
    servers = options.service and { {} } or servers,
    -- libpq leaves these two to a caller that does its own waiting and gives it one host at a time.
    connect_timeout = connect_seconds > 0 and connect_seconds * 1000 or math.huge,
    prefers_standby = all.target_session_attrs == "prefer-standby",
  }, Target)
  return target
end

---libpq would look a name up on the loop, so it is given each address in turn.
---@async
---@return string[]|false[]|nil addresses, string? message
local function addresses_of(server, deadline)
  if server.hostaddr ~= "" or not server.host:find "^[^/@]" then return { false } end
  if not core.current() then return lookup.hosts(server.host, true) end
  local in_time, addresses, problem = waits.before(deadline, lookup.hosts, server.host)
  return addresses, in_time and problem or "looking up the name timed out"
end

local Attempt = {}

function Attempt:__close()
  if self.pgconn then self.pgconn:close() end
end

---@async
---@return tw.postgres.Pgconn? pgconn, string? message, string? code
local function dial(options, deadline)
  local pgconn = pq.start(options)
  local attempt <close> = setmetatable({ pgconn = pgconn }, Attempt)
  local state, problem = "w", nil ---@type any, string?
  while state and state ~= true do
    if not waits.connecting(pgconn, state, deadline) then return nil, "timed out", "timeout" end
    state, problem = pgconn:connect()
  end
  if not state then return nil, problem, "unavailable" end
  attempt.pgconn = nil
  return pgconn
end

---Each address gets its share of the time that is left, so a silent one cannot use it all.
---@async
---@private
---@param problems string[] # gains one for each failure
---@return tw.postgres.Pgconn? pgconn, string? code
function Target:try_each(deadline, wanted, problems)
  local pgconn, problem, code
  for i, server in ipairs(self.servers) do
    local its_deadline = waits.share(deadline, #self.servers - i + 1)
    local addresses, why = addresses_of(server, its_deadline)
    if not addresses then
      problems[#problems + 1], code = why, "unavailable"
    end
    for j, address in ipairs(addresses or {}) do
      local choices = { hostaddr = address or nil, target_session_attrs = wanted }
      local share = waits.share(its_deadline, #addresses - j + 1)
      local options = schema.merge(self.options, server, choices)
      pgconn, problem, code = dial(options, math.min(share, core.now() + self.connect_timeout))
      if pgconn then return pgconn end
      problems[#problems + 1] = problem
    end
  end
  return nil, code
end

---The message has every host's failure, since the last need not be the one that matters.
---@async
---@param deadline number
---@return tw.postgres.Pgconn? pgconn, string? message, string? code
function Target:connect(deadline)
  local standby = self.prefers_standby and self:try_each(waits.share(deadline, 2), "standby", {})
  if standby then return standby end
  local problems = {}
  local pgconn, code = self:try_each(deadline, self.prefers_standby and "any" or nil, problems)
  return pgconn, table.concat(problems, " "), code
end

return Target
