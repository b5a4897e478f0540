--- The reverse proxy.
local Backends = require "tidewheel.http.apps.backends"
local Call = require "tidewheel.http.client.call"
local fields = require "tidewheel.http.client.fields"
local log = require "tidewheel.log"
local paths = require "tidewheel.http.server.paths"
local relocate = require "tidewheel.http.apps.relocate"
local reply = require "tidewheel.http.server.reply"
local request = require "tidewheel.http.server.request"
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local tunnel = require "tidewheel.http.apps.tunnel"
local tw = require "tidewheel"
local url = require "tidewheel.http.client.url"
local wire = require "tidewheel.core.http"

local SMALL_BODY = 64 * 1024 -- is read whole before it is passed on
local FAMILY, MAX_HOPS = "tidewheel%.", 16 -- how our names in CDN-Loop begin, and how many may
local UPGRADE = "connection: Upgrade\r\nupgrade: websocket\r\n"
local COMMENT = ":\n" -- means nothing between two lines of an event stream

local SLASH = ("/"):byte()
local byte, field, find, rawget = string.byte, wire.field, string.find, rawget
local kept_fields, kept_lines, now = wire.kept_fields, wire.kept_lines, tw.now

---@class tw.ProxyOptions: tw.UpstreamOptions
---@field strip? string # a prefix to take off each path
---@field trust? string[] # the networks of proxies in front of this one
---@field max_requests? integer # in flight to each backend
---@field lookup_interval? number|string|false

local function set_of(names, base)
  local set = schema.merge(base)
  for name in names:lower():gmatch "[^%s,]+" do
    set[name] = true
  end
  return set
end

---RFC 9110 section 7.6.1.
local HOP_BY_HOP = set_of [[connection keep-alive proxy-connection te trailer transfer-encoding
  upgrade http2-settings proxy-authenticate proxy-authorization]]

---We write these ourselves. CGI would take a Proxy field for the proxy that it should use.
local REWRITTEN =
  set_of("host content-length expect proxy x-forwarded-for x-forwarded-proto", HOP_BY_HOP)

---What only a proxy may say. Some frameworks serve the last two in place of the target.
local CLAIMS = [[forwarded x-real-ip x-forwarded-host x-forwarded-port x-forwarded-prefix
  x-forwarded-scheme x-forwarded-protocol x-forwarded-ssl x-forwarded-uri x-original-url
  x-rewrite-url]]

---What `keep` gives once the fields that the head's Connection field names are dropped too.
local function without_named(keep, head, dropped)
  return (keep(head, set_of(field(head, "connection"), dropped)))
end

---@class tw.Proxy
---@field backends tw.Backends
---@field strip? string
---@field leading_segments string # a pattern for as many as `strip` has
---@field host? string|false # to send in place of the client's; false for the backend's
---@field name string # in CDN-Loop
---@field relocates boolean
---@field guards_paths boolean
---@field added string # field lines
---@field dropped table<boolean, table<string, true>> # by whether the client is trusted
---@field is_trusted? fun(peer: string): boolean
---@field introductions table<tw.Connection, string> # of those that carry one client
local Proxy = {}
Proxy.__index = Proxy

---@param req tw.Request
---@return string target
---@return string? authority # that a target in absolute form has named
---@return boolean? stripped
function Proxy:target_of(req)
  local given = rawget(req, "target")
  local target, authority = given or wire.target(req["tw.head"]), nil
  if given and find(given, "[%c ]") then error("req.target is not encoded", 0) end
  if byte(target) ~= SLASH then
    if target == "*" then return target end
    authority, target = target:match "^%a+://([^/?]*)", target:gsub("^%a+://[^/?]*/?", "/")
  end
  if self.guards_paths and rawget(req, "tw.mount") then paths.refuse_lookalike(req) end
  if req["tw.escaped"] then
    local path, query = target:match "^([^?]*)(.*)"
    target = paths.pin(req, path, self.guards_paths) .. query
  end
  local prefix = self.strip and target:match(self.leading_segments)
  local strips = prefix
    and (prefix == self.strip or wire.unescape((prefix:gsub("//+", "/"))) == self.strip)
  if strips then target = target:sub(#prefix + 1):gsub("^/*", "/", 1) end
  return target, authority, strips
end

---Whether the request has been here before (RFC 8586). Each worker has its own name, and a proxy
---that is made anew for each request would never see its own, so the hops are counted too.
---@param hops string
function Proxy:is_loop(hops)
  return find(hops, self.name, 1, true) or select(2, hops:gsub(FAMILY, "")) >= MAX_HOPS
end

---@param req tw.Request
---@param backend tw.Backend
---@return tw.Passage
function Proxy:passage_of(req, backend)
  local target, authority, stripped = self:target_of(req)
  return {
    url = backend.url,
    address = backend.upstream.address,
    alias = self.host == false and backend.url.authority or self.host and self.host:lower(),
    base = backend.base,
    stripped = stripped and self.strip or "",
    target = backend.base .. target,
    host = req.host:match "^%[(.*)%]$" or req.host,
    authority = (authority or field(req["tw.head"], "host") or ""):lower(),
    secure = req.scheme == "https",
  }
end

local function forwarded(address, scheme)
  return ("x-forwarded-for: %s\r\nx-forwarded-proto: %s\r\n"):format(address, scheme)
end

---The lines that say who the client is.
---@param req tw.Request
---@return string lines, boolean trusted
function Proxy:introduce(req, head)
  local is_plain = not (rawget(req, "peer") or rawget(req, "scheme")) -- nothing has set them
  local known = is_plain and self.introductions[req["tw.conn"]]
  if known then return known, false end
  local address = req.peer:match "^%[?(.-)%]?:%d*$"
  if not (self.is_trusted and self.is_trusted(req.peer)) then
    local lines = forwarded(address, req.scheme)
    if is_plain then self.introductions[req["tw.conn"]] = lines end
    return lines, false
  end
  local earlier, scheme = field(head, "x-forwarded-for"), field(head, "x-forwarded-proto")
  return forwarded(earlier and earlier .. ", " .. address or address, scheme or req.scheme), true
end

---A middleware may have set fields that vouch for the client. The client must neither remove one by
---naming it in Connection, nor send a second under a name that many servers read as the same.
---@param headers tw.Headers
---@return string head
local function changed_head(headers)
  headers = fields.normalize(headers)
  headers.connection = nil
  for name in pairs(headers) do
    if find(name, "_", 1, true) and headers[name:gsub("_", "-")] ~= nil then headers[name] = nil end
  end
  return "\n" .. fields.format(headers) .. "\r\n"
end

---The request's head, as the upstream is to see it.
---@param req tw.Request
---@param backend tw.Backend
---@param last_lines string
function Proxy:head_of(req, backend, target, authority, last_lines)
  local head = rawget(req, "headers") and changed_head(req.headers) or req["tw.head"]
  local client, trusted = self:introduce(req, head)
  local host = field(head, "host")
  -- The host that the request was routed by (RFC 9112 section 3.2.2).
  if authority and host == field(req["tw.head"], "host") then host = authority end
  local alias = self.host == false and backend.url.authority or self.host
  if alias and host and not (trusted and field(head, "x-forwarded-host")) then
    client = client .. "x-forwarded-host: " .. host .. "\r\n"
  end
  host = alias or host or backend.url.authority
  local kept, names_more = kept_lines(head, self.dropped[trusted])
  if names_more then kept = without_named(kept_lines, head, self.dropped[trusted]) end
  -- stylua: ignore
  return req.method .. " " .. (target == "*" and "" or backend.base) .. target
    .. " HTTP/1.1\r\nhost: " .. host .. "\r\n" .. kept .. self.added .. client .. last_lines .. "\r\n"
end

---@async
---@param req tw.Request
---@return string|function|nil body
---@return integer? length
local function body_of(req)
  local length = math.tointeger(tonumber(request.header(req, "content-length")))
  if rawget(req, "tw.body") or length and length <= SMALL_BODY then return request.body(req) end
  if length and length > req.max_body then reply.fail(413) end
  ---@async
  return function() return request.read(req) end, length
end

---@param problem string
function Proxy:warn(problem)
  log.sparingly("warn", self.name, "proxy to %s: %s", self.backends.list[1].url.origin, problem)
end

---The rest of a response, taken as fast as the upstream sends it.
local Relay = { __name = "tw.Relay" }

---An event stream is silent by design, so it does not count as a request in flight.
---@async
function Relay.__call(relay)
  local _in_flight <close> = not relay.is_events and relay.backend:enter() or nil
  local piece, problem = relay.call:read(math.huge)
  if problem then error(("proxy to %s: %s"):format(relay.backend.url.origin, problem), 0) end
  if piece and relay.is_events then relay.filler = piece:sub(-1) == "\n" and COMMENT end
  return piece
end

function Relay.__close(relay) relay.call:close() end

---@param head string # a response's
local function is_event_stream(head)
  return find(field(head, "content-type") or "", "^text/event%-stream")
    and not field(head, "content-encoding")
end

---The client's reply, from the head of a backend's response and its body, if that has all come.
---@param req tw.Request
---@param backend tw.Backend
---@param call tw.Call
function Proxy:reply_of(req, backend, call, status, answer, whole)
  local headers, names_more = kept_fields(answer, HOP_BY_HOP)
  if names_more then headers = without_named(kept_fields, answer, HOP_BY_HOP) end
  headers["content-type"] = headers["content-type"] or false -- or the server would add one
  if self.relocates and relocate.is_needed(headers) then
    relocate.apply(headers, self:passage_of(req, backend))
  end
  if status == 101 then
    headers.connection, headers.upgrade = "Upgrade", "websocket"
    return status, headers, tunnel(req["tw.conn"], call:hand_over().conn)
  end
  if whole and (req.method ~= "HEAD" or headers["content-length"]) then
    return status, headers, whole
  end
  call.arrived = whole
  local relay = { call = call:hand_over(), backend = backend, spools = true }
  if is_event_stream(answer) then
    relay.is_events, relay.filler = true, COMMENT
  end
  return status, headers, setmetatable(relay, Relay)
end

---As `call:send`. Where another backend could still be asked, a small body is awaited too, so that
---a backend that stops between the head and the body fails nothing.
---@async
---@param call tw.Call
---@param backend tw.Backend
function Proxy:ask(call, backend, method, head, body, length)
  local started = now()
  local status, answer, whole =
    call:send(method, head, type(body) == "function" and backend:excusing(body) or body, length)
  if not status then return nil, answer, whole end
  local is_small = not whole and call.length > 0 and call.length <= SMALL_BODY
  if is_small and self.backends.list[2] and call:may_repeat(method, body) then
    local all, problem, code = call:read_all(SMALL_BODY)
    if not all then return nil, problem, code end
    whole = all
  end
  backend:answered(started)
  return status, answer, whole
end

---@param req tw.Request
local function wants_websocket(req, wanted)
  return wanted:lower() == "websocket" and req.method == "GET" and request.version(req) == "1.1"
end

---@async
---@param req tw.Request
function Proxy:forward(req)
  local method, wanted = req.method, field(req["tw.head"], "upgrade")
  local upgrades = wanted and wants_websocket(req, wanted)
  local hops = field(req["tw.head"], "cdn-loop")
  if hops and self:is_loop(hops) then
    self:warn "the request has come back to this proxy"
    return reply.status(508)
  end
  local target, authority = self:target_of(req)
  local body, length
  if rawget(req, "tw.source") then
    body, length = body_of(req)
  end
  local last_lines = (upgrades and UPGRADE or "") .. fields.framing(method, body, length)

  local _for_the_client <close> = tw.dispensable()
  local tried, failure
  repeat
    local backend <close>, is_full = self.backends:take(tried)
    if is_full then return reply.status(503, nil, reply.TRY_LATER) end
    if not backend then break end
    req["tw.backend"] = backend.name
    local head = self:head_of(req, backend, target, authority, last_lines)
    local call <close> = Call.new(backend.upstream)
    local status, answer, whole = self:ask(call, backend, method, head, body, length)
    if status == 101 and not upgrades then
      self:warn "it switched protocols unasked"
      return reply.status(502)
    end
    if status then return self:reply_of(req, backend, call, status, answer, whole) end
    backend:failed(answer)
    tried, failure = tried or {}, whole
    tried[backend] = true
  until not call:may_repeat(method, body)
  return reply.status(failure == "timeout" and 504 or 502)
end

---Makes an app that passes its requests on to another server, or shares them among several.
---@param address string|string[] # URLs
---@param options? tw.ProxyOptions
---@return tw.App
return function(address, options)
  local settings = schema.check(rules.PROXY, options or {})
  local urls = schema.check(rules.BACKENDS, address, "the proxy's URL")
  if type(urls) == "string" then urls = { urls } end
  if urls[2] and settings.address then
    error("the proxy's address stands for one server: leave it out, or give one URL", 0)
  end
  for i, text in ipairs(urls) do
    urls[i] = url.parse(text)
  end

  local added, dropped = settings.headers or {}, schema.merge(REWRITTEN)
  if added["content-length"] then error("headers cannot set content-length", 0) end
  fields.format { host = added.host }
  for name in pairs(added) do
    dropped[name] = true
  end
  local strip = settings.strip and settings.strip:gsub("/$", "")
  -- The address keeps two servers apart even if both have given math.random the same seed.
  local name = ("tidewheel.%x"):format(math.random(0) ~ tonumber(("%p"):format(settings)))
  local mark = added["cdn-loop"] == false and "" or "cdn-loop: " .. name .. "\r\n"
  local proxy = setmetatable({
    backends = Backends.new(urls, settings),
    strip = strip,
    leading_segments = "^" .. (strip or ""):gsub("/[^/]*", "/+[^/?]*"),
    host = added.host,
    added = fields.format(schema.merge(added, { host = false })) .. mark,
    name = name,
    relocates = settings.relocate,
    guards_paths = settings.guard_paths,
    dropped = { [true] = dropped, [false] = set_of(CLAIMS, dropped) },
    is_trusted = settings.trust and tw.networks(settings.trust),
    introductions = setmetatable({}, { __mode = "k" }),
  }, Proxy)
  ---@async
  return function(req) return proxy:forward(req) end
end
