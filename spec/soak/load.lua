--- Runs the clients, and decides whether a visit that failed had an excuse.
local clients = require "spec.soak.clients"
local peer = require "spec.support.peer"
local site = require "spec.soak.site"
local tw = require "tidewheel"

local PATIENCE = 60000 -- for one request
local GRACE = 800 -- after a reload, a connection that has been idle for 1 s may be closed

---One connection, from the client's side.
local Visit = {}
Visit.__index = Visit

---As a spec's `t:connect`.
function Visit:connect(listener, tls)
  self.peer = assert(peer.connect(listener.address))
  self.ports = ("%d>%d"):format(select(2, self.peer.socket:getsockname()), listener.port)
  if tls then assert(self.peer:start_tls(tls ~= true and tls or nil)) end
  return self.peer
end

---Calls `request` again and again at the visit's pace, until it returns true or the visit is over.
function Visit:repeatedly(request)
  for _ = 1, self.requests do
    local began = tw.now()
    local is_last = tw.with_timeout(PATIENCE, request)
    self.load.served[self.protocol] = self.load.served[self.protocol] + 1
    if is_last or self.load.resting then return end
    tw.await_sleep(math.random(2 * self.pause))
    if tw.now() - began > GRACE and self.saw_reload then return end
  end
end

---Not even a killed worker excuses a wrong answer.
function Visit:expect(expected, actual, what)
  if expected == actual then return end
  self.is_wrong = true
  error(
    ("%s: expected %q, got %q"):format(
      what,
      tostring(expected):sub(1, 40),
      tostring(actual):sub(1, 40)
    ),
    0
  )
end

---The server has said in the protocol's own way that it is leaving. That needs a reload.
function Visit:dismissed()
  self:expect(true, self.saw_reload, "a reload before the goodbye")
  self.load.dismissed = self.load.dismissed + 1
  return true
end

local Load = {}
Load.__index = Load

function Load:visit(client, tls, requests)
  local visit = { load = self, protocol = client.protocol, pause = client.pause, tls = tls }
  visit.requests, visit.saw_reload = requests, self.reloading
  visit.listener = self.server[(site.LISTENERS[client.protocol] or 1) + (tls and 1 or 0)]
  self.visits[setmetatable(visit, Visit)] = true
  local ok, failure = pcall(client.run, visit)
  self.visits[visit] = nil
  if visit.peer then visit.peer:close() end
  if ok then return end
  if tw.is_cancellation(failure) and failure.kind ~= "timeout" then error(failure, 0) end
  if visit.is_doomed and not visit.is_wrong and not tw.is_cancellation(failure) then
    self.lost = self.lost + 1
  else
    self.fail("%s%s: %s", client.name, tls and " over TLS" or "", failure)
  end
end

---Each client comes both ways. A brisk one also has a connection that stays, for what leaks on one.
local function start_clients(nursery, self)
  local function keep_visiting(client, tls, stays)
    while not self.resting do
      self:visit(client, tls, stays and math.maxinteger or math.random(client.requests))
      tw.await_sleep(math.random(2 * client.pause))
    end
  end
  for _, client in ipairs(clients) do
    for _, tls in ipairs { false, true } do
      nursery:spawn(keep_visiting, client, tls)
      if client.requests > 1 then nursery:spawn(keep_visiting, client, tls, true) end
    end
  end
end

---Applies the load while `fn` runs, then lets every client finish.
function Load:during(fn, ...)
  self.resting = false
  tw.nursery(function(nursery, ...)
    start_clients(nursery, self)
    fn(...)
    self.resting = true
  end, ...)
end

function Load:reload()
  self.reloading = true
  for visit in pairs(self.visits) do
    visit.saw_reload = true
  end
  self.server:reload()
  self.reloading = false
end

---`ports` is the set of the connections, as "client>server", that are about to lose their worker.
function Load:doom(ports)
  for visit in pairs(self.visits) do
    visit.is_doomed = visit.is_doomed or ports[visit.ports]
  end
end

---`fail(format, ...)` hears of each failure.
return function(server, fail)
  local self = { server = server, fail = fail, visits = {}, served = {}, lost = 0, dismissed = 0 }
  self.posts = {} -- by number: whether it was acknowledged
  for _, client in ipairs(clients) do
    self.served[client.protocol] = 0
  end
  return setmetatable(self, Load)
end
