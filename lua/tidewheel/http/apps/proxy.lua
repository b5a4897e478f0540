--- The reverse proxy.
local Call = require "tidewheel.http.client.call"
local fields = require "tidewheel.http.client.fields"
local log = require "tidewheel.log"
local paths = require "tidewheel.http.server.paths"
local pool = require "tidewheel.http.client.pool"
local relocate = require "tidewheel.http.apps.relocate"
local reply = require "tidewheel.http.server.reply"
local request = require "tidewheel.http.server.request"
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local tunnel = require "tidewheel.http.apps.tunnel"
local tw = require "tidewheel"
local url = require "tidewheel.http.client.url"
local wire = require "tidewheel.core.http"

local SMALL_BODY = 64 * 1024 -- is read before the upstream is troubled
local FAMILY, MAX_HOPS = "tidewheel%.", 16 -- how our names in CDN-Loop begin, and how many may
local UPGRADE = "connection: Upgrade\r\nupgrade: websocket\r\n"
local COMMENT = ":\n" -- means nothing between two lines of an event stream

local SLASH = ("/"):byte()
local byte, field, find, rawget = string.byte, wire.field, string.find, rawget
local kept_fields, kept_lines = wire.kept_fields, wire.kept_lines

---@class tw.ProxyOptions: tw.UpstreamOptions
---@field strip? string # a prefix to take off each path
---@field trust? string[] # the networks of proxies in front of this one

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
---@field upstream tw.Upstream
---@field url tw.Url
---@field base string # the URL's path, without a last slash
---@field strip? string
---@field leading_segments string # a pattern for as many as `strip` has
---@field host? string # to send in place of the client's
---@field name string # in CDN-Loop
---@field relocates boolean
---@field guards_paths boolean
---@field added string # field lines
---@field dropped table<boolean, table<string, true>> # by whether the client is trusted
---@field is_trusted? fun(peer: string): boolean
---@field introductions table<tw.Connection, string> # of those that carry one client
---@field last_warning number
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
  return self.base == "" and target or self.base .. target, authority, strips
end

---Whether the request has been here before (RFC 8586). Each worker has its own name, and a proxy
---that is made anew for each request would never see its own, so the hops are counted too.
---@param hops string
function Proxy:is_loop(hops)
  return find(hops, self.name, 1, true) or select(2, hops:gsub(FAMILY, "")) >= MAX_HOPS
end

---@param req tw.Request
---@return tw.Passage
function Proxy:passage_of(req, target, authority, stripped)
  return {
    url = self.url,
    address = self.upstream.address,
    alias = self.host and self.host:lower(),
    base = self.base,
    stripped = stripped and self.strip or "",
    target = target,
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
---@param last_lines string
function Proxy:head_of(req, target, authority, last_lines)
  local head = rawget(req, "headers") and changed_head(req.headers) or req["tw.head"]
  local client, trusted = self:introduce(req, head)
  local host = field(head, "host")
  -- The host that the request was routed by (RFC 9112 section 3.2.2).
  if authority and host == field(req["tw.head"], "host") then host = authority end
  if self.host and host and not (trusted and field(head, "x-forwarded-host")) then
    client = client .. "x-forwarded-host: " .. host .. "\r\n"
  end
  host = self.host or host or self.url.authority
  local kept, names_more = kept_lines(head, self.dropped[trusted])
  if names_more then kept = without_named(kept_lines, head, self.dropped[trusted]) end
  -- stylua: ignore
  return req.method .. " " .. target .. " HTTP/1.1\r\nhost: " .. host .. "\r\n"
    .. kept .. self.added .. client .. last_lines .. "\r\n"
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

---One a second, or an upstream that is down would fill the log.
function Proxy:warn(problem)
  local now = os.time()
  if now ~= self.last_warning then log.warn("proxy to %s: %s", self.url.origin, problem) end
  self.last_warning = now
end

---The rest of a response, taken as fast as the upstream sends it.
local Relay = { __name = "tw.Relay" }

---@async
function Relay.__call(relay)
  local piece, problem = relay.call:read(math.huge)
  if problem then error(("proxy to %s: %s"):format(relay.origin, problem), 0) end
  if piece and relay.is_events then relay.filler = piece:sub(-1) == "\n" and COMMENT end
  return piece
end

function Relay.__close(relay) relay.call:close() end

---@param head string # a response's
local function is_event_stream(head)
  return find(field(head, "content-type") or "", "^text/event%-stream")
    and not field(head, "content-encoding")
end

---@async
---@param req tw.Request
function Proxy:forward(req)
  local method, wanted = req.method, field(req["tw.head"], "upgrade")
  local upgrades = wanted
    and wanted:lower() == "websocket"
    and method == "GET"
    and request.version(req) == "1.1"
  local hops = field(req["tw.head"], "cdn-loop")
  if hops and self:is_loop(hops) then
    self:warn "the request has come back to this proxy"
    return reply.status(508)
  end
  local target, authority, stripped = self:target_of(req)
  local body, length
  if rawget(req, "tw.source") then
    body, length = body_of(req)
  end
  local last_lines = (upgrades and UPGRADE or "") .. fields.framing(method, body, length)
  local head = self:head_of(req, target, authority, last_lines)

  local _for_the_client <close> = tw.dispensable()
  local call <close> = Call.new(self.upstream)
  local status, answer, whole = call:send(method, head, body, length)
  if not status or status == 101 and not upgrades then
    self:warn(status and "it switched protocols unasked" or answer)
    return reply.status(whole == "timeout" and 504 or 502)
  end

  local headers, names_more = kept_fields(answer, HOP_BY_HOP)
  if names_more then headers = without_named(kept_fields, answer, HOP_BY_HOP) end
  headers["content-type"] = headers["content-type"] or false -- or the server would add one
  if self.relocates and relocate.is_needed(headers) then
    relocate.apply(headers, self:passage_of(req, target, authority, stripped))
  end
  if status == 101 then
    headers.connection, headers.upgrade = "Upgrade", "websocket"
    return status, headers, tunnel(req["tw.conn"], call:hand_over().conn)
  end
  if whole and (method ~= "HEAD" or headers["content-length"]) then
    return status, headers, whole
  end
  call.arrived = whole
  local relay = { call = call:hand_over(), origin = self.url.origin, spools = true }
  if is_event_stream(answer) then
    relay.is_events, relay.filler = true, COMMENT
  end
  return status, headers, setmetatable(relay, Relay)
end

---Makes an app that passes its requests on to another server.
---@param address string # a URL
---@param options? tw.ProxyOptions
---@return tw.App
return function(address, options)
  local settings = schema.check(rules.PROXY, options or {})
  local place, problem = url.parse(tostring(address))
  if not place then error("the proxy's URL cannot be used: " .. problem, 0) end
  if place.user or find(place.target, "?", 1, true) then
    error("the proxy's URL can have neither a user nor a query", 0)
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
    upstream = pool.upstream(place, settings),
    url = place,
    base = place.target:gsub("/$", ""),
    strip = strip,
    leading_segments = "^" .. (strip or ""):gsub("/[^/]*", "/+[^/?]*"),
    host = added.host == false and place.authority or added.host,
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
