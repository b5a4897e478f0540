--- A proxy's backends: which one takes a request, which are left out, and who has to wait.
local log = require "tidewheel.log"
local metrics = require "tidewheel.metrics"
local pool = require "tidewheel.http.client.pool"
local tw = require "tidewheel"

local FIRST_PAUSE, LONGEST_PAUSE = 1000, 8000 -- for which a backend that fails is left out
local LOOKUP_PATIENCE = 250 -- after this a request goes on with the addresses that are known

local now = tw.now

local BY_BACKEND = { labels = { "backend" } }
local seconds = metrics.histogram(
  "tidewheel_http_backend_seconds",
  "Time until a backend began its response.",
  BY_BACKEND
)
local failures = metrics.counter(
  "tidewheel_http_backend_failures_total",
  "Requests that a backend failed to answer.",
  BY_BACKEND
)
local refusals = metrics.counter(
  "tidewheel_http_backend_refusals_total",
  "Requests that found no room at any backend in time."
)

---One server. A request counts as in flight while it waits for that server, and not while it waits
---for its own client, so that slow clients cannot use up the cap. Closing it ends one such wait.
---@class tw.Backend
---@field name string # its address, in logs and metrics
---@field url tw.Url
---@field base string # the URL's path, without a last slash
---@field upstream tw.Upstream
---@field busy integer # requests in flight
---@field left_out number|false # until when
---@field package pause number # how long it was last left out for
---@field package group tw.Backends
---@field package seconds tw.Histogram
local Backend = { __name = "tw.Backend" }
Backend.__index = Backend

---@return tw.Backend # to close when the wait ends
function Backend:enter()
  self.busy = self.busy + 1
  return self
end

---While requests wait, the place stays taken until one of them runs, or a newcomer would take it.
function Backend:__close()
  local group = self.group
  group.is_stuck = false
  if group.waiting == 0 or group.gate:waiting() == 0 then
    self.busy = self.busy - 1
  else
    table.insert(group.promised, self)
    group.gate:release()
  end
end

local Excuse = {}

function Excuse.__close(excuse) excuse.backend:enter() end

---A request's body, whose waits for the client do not count as time in flight.
---@param read async fun(): string?
---@return async fun(): string?
function Backend:excusing(read)
  local excuse = setmetatable({ backend = self }, Excuse)
  ---@async
  return function()
    self:__close()
    local _excuse <close> = excuse
    return read()
  end
end

---@param started number
function Backend:answered(started)
  self.seconds:observe((now() - started) / 1000)
  if not self.left_out then return end
  self.left_out, self.pause = false, 0
  log.sparingly("info", "back " .. self.name, "proxy to %s: it answers again", self.url.origin)
end

---Requests that fail together count once, so only a failed trial makes the pause longer.
---@param problem string
function Backend:failed(problem)
  failures:with(self.name):add()
  log.sparingly("warn", "proxy " .. self.name, "proxy to %s: %s", self.url.origin, problem)
  self.pause = math.max(self.pause, FIRST_PAUSE)
  self.left_out = now() + self.pause
end

---A URL, and the backends that it stands for at present.
---@class tw.BackendSource
---@field url tw.Url
---@field backends tw.Backend[]
---@field is_named boolean
---@field addresses? string # as they were last found

---@class tw.Backends
---@field list tw.Backend[]
---@field package sources tw.BackendSource[]
---@field package settings table
---@field package turn integer # where the next search begins, so that equals take turns
---@field package waiting integer
---@field package gate tw.Gate # has a permit only as it passes to a waiter
---@field package promised tw.Backend[] # the places that those permits stand for
---@field package is_stuck boolean # a request has waited in vain, and none has ended since
---@field package next_lookup number|false
---@field package lookup? tw.Fiber
local Backends = {}
Backends.__index = Backends

---@param group tw.Backends
---@param url tw.Url
---@param address? string # one of those that the URL's name has
---@return tw.Backend
local function new_backend(group, url, address)
  local upstream = pool.upstream(url, group.settings, address)
  return setmetatable({
    name = upstream.address,
    url = url,
    base = url.target:gsub("/$", ""),
    upstream = upstream,
    busy = 0,
    left_out = false,
    pause = 0,
    group = group,
    seconds = seconds:with(upstream.address),
  }, Backend)
end

---@param group tw.Backends
local function gather(group)
  local list = {}
  for _, source in ipairs(group.sources) do
    table.move(source.backends, 1, #source.backends, #list + 1, list)
  end
  group.list = list
end

---A name with one address, or one of each family, is one server. It is dialled by name.
---@param hosts string[]
local function is_one_server(hosts)
  return not hosts[2] or not hosts[3] and not hosts[1]:find ":" ~= not hosts[2]:find ":"
end

---@param group tw.Backends
---@param source tw.BackendSource
---@param hosts string[] # what its name stands for now
local function follow(group, source, hosts)
  table.sort(hosts)
  local url, addresses, earlier = source.url, table.concat(hosts, " "), source.addresses
  source.addresses = addresses
  if addresses == earlier or not earlier and is_one_server(hosts) then return end
  if is_one_server(hosts) then
    local backend = new_backend(group, url)
    backend.upstream.key = backend.upstream.key .. " " .. addresses -- no old connection is reused
    source.backends = { backend }
    return
  end
  local known, port = {}, url.address:match "%d+$"
  for _, backend in ipairs(source.backends) do
    known[backend.name] = backend
  end
  source.backends = {}
  for i, host in ipairs(hosts) do
    local address = (host:find ":" and "[%s]:%s" or "%s:%s"):format(host, port)
    source.backends[i] = known[address] or new_backend(group, url, address)
  end
end

---A name that cannot be looked up keeps the addresses that it had.
---@async
---@param group tw.Backends
local function look_up(group)
  for _, source in ipairs(group.sources) do
    local hosts = source.is_named and tw.resolve(source.url.host)
    if hosts then follow(group, source, hosts) end
    gather(group)
  end
  group.lookup = nil
end

---Requests set off the lookups, so a proxy that is not used keeps nothing running.
---@async
---@param group tw.Backends
---@param is_retry any # it has met a failure, which a lookup that is under way may explain
local function refresh(group, is_retry)
  local starts = not group.lookup and now() >= group.next_lookup
  if starts then
    group.next_lookup = now() + group.settings.lookup_interval
    group.lookup = tw.fiber(look_up, group)
  end
  local lookup = group.lookup
  if lookup and (starts or is_retry) then tw.within(LOOKUP_PATIENCE, lookup.await, lookup) end
end

---The least busy of those that have not been tried. One that is left out gets one request when its
---pause is over, or any that no other is left to take.
---@param group tw.Backends
---@param tried? table<tw.Backend, true>
---@return tw.Backend?
local function choose(group, tried)
  local list, turn = group.list, group.turn
  local count = #list
  local best, spare
  for i = turn, turn + count - 1 do
    local backend = list[i % count + 1]
    if not (tried and tried[backend]) then
      if backend.left_out and now() < backend.left_out then
        if not spare or backend.busy < spare.busy then spare = backend end
      elseif backend.left_out and backend.busy < group.settings.max_requests then
        backend.pause = math.min(backend.pause * 2, LONGEST_PAUSE)
        backend.left_out = now() + backend.pause
        return backend
      elseif not best or backend.busy < best.busy then
        best, group.turn = backend, i % count + 1
      end
    end
  end
  return best or spare
end

---@param group tw.Backends
local function free_promised(group)
  local backend = table.remove(group.promised)
  backend.busy = backend.busy - 1
end

local Waiting = {}

---One that is cancelled just as its turn comes leaves a permit behind, if nobody else waits.
function Waiting.__close(waiting)
  local group = waiting.group
  group.waiting = group.waiting - 1
  while group.gate:try_acquire() do
    free_promised(group)
  end
end

---@async
---@param group tw.Backends
---@return tw.Backend?
local function await_room(group, tried)
  group.waiting = group.waiting + 1
  local _waiting <close> = setmetatable({ group = group }, Waiting)
  while group.gate:acquire() do
    free_promised(group)
    local backend = choose(group, tried)
    if not backend or backend.busy < group.settings.max_requests then return backend end
  end
end

---@return nil, true
local function refuse()
  refusals:add()
  return nil, true
end

---The backend for a request, which is in flight until that value is closed.
---@async
---@param tried? table<tw.Backend, true>
---@return tw.Backend? backend
---@return boolean? is_full # or else all have been tried
function Backends:take(tried)
  if self.next_lookup then refresh(self, tried) end
  local backend = choose(self, tried)
  if not backend then return nil end
  local settings = self.settings
  if backend.busy >= settings.max_requests then
    if self.is_stuck then return refuse() end
    local room, _, code = tw.within(settings.queue_timeout or nil, await_room, self, tried)
    if code then
      self.is_stuck = true
      return refuse()
    end
    if not room then return nil, true end -- the gate has counted it
    backend = room
  end
  backend.busy = backend.busy + 1
  return backend
end

---@param urls tw.Url[]
---@param settings table # the proxy's checked options
---@return tw.Backends
function Backends.new(urls, settings)
  settings.max_requests = settings.max_requests or math.huge
  local group = setmetatable({
    sources = {},
    settings = settings,
    turn = 0,
    waiting = 0,
    gate = tw.gate(0, "proxy"),
    promised = {},
    is_stuck = false,
    next_lookup = false,
  }, Backends)
  for i, url in ipairs(urls) do
    local is_named = not (settings.address or url.host:find "^[%d.]+$" or url.host:find ":")
    group.sources[i] = { url = url, backends = { new_backend(group, url) }, is_named = is_named }
    if is_named and settings.lookup_interval then group.next_lookup = 0 end
  end
  gather(group)
  return group
end

return Backends
