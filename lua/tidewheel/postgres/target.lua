--- Where a URL leads, and connecting there. No message made here quotes the URL.
local core = require "tidewheel.core"
local lookup = require "tidewheel.core.lookup"
local schema = require "tidewheel.schema"
local waits = require "tidewheel.postgres.waits"

local found, pq = pcall(require, "tidewheel_postgres")
if not found then error("PostgreSQL needs libpq, and a build that was made with it: " .. pq, 0) end

local MALFORMED = "the URL is not of the form postgresql://user:password@host:port/database"
  .. " (with %40 for any other @, and %2F for /)"
local DEFAULTS = { client_encoding = "UTF8", fallback_application_name = "tidewheel" }

---@class tw.postgres.Target
---@field label string # for messages
---@field private options table<string, string>
---@field private servers { host: string, hostaddr: string, port: string }[]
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
  local target = setmetatable({
    label = ("postgresql://%s/%s"):format(table.concat(labels, ","), all.dbname or ""),
    options = schema.merge(DEFAULTS, options),
    -- The hosts of a service are in a file that only libpq reads.
    servers = options.service and { {} } or servers,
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
  if self.link then self.link:close() end
end

---@async
---@return tw.postgres.Link? link, string? message, string? code
local function dial(options, deadline)
  local link = pq.start(options)
  local attempt <close> = setmetatable({ link = link }, Attempt)
  local state, problem = "w", nil ---@type any, string?
  while state and state ~= true do
    if not waits.connecting(link, state, deadline) then return nil, "timed out", "timeout" end
    state, problem = link:connect()
  end
  if not state then return nil, problem, "unavailable" end
  attempt.link = nil
  return link
end

---Each address gets its share of the time that is left, so a silent one cannot use it all.
---@async
---@param deadline number
---@return tw.postgres.Link? link, string? message, string? code
function Target:connect(deadline)
  local link, problem, code
  for i, server in ipairs(self.servers) do
    local its_deadline = waits.share(deadline, #self.servers - i + 1)
    local addresses, why = addresses_of(server, its_deadline)
    if not addresses then
      problem, code = why, "unavailable"
    end
    for j, address in ipairs(addresses or {}) do
      local options = schema.merge(self.options, server, { hostaddr = address or nil })
      link, problem, code = dial(options, waits.share(its_deadline, #addresses - j + 1))
      if link then return link end
    end
  end
  return nil, problem, code
end

return Target
