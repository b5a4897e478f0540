--- Taking a request's address and scheme from the headers of the proxies that are believed.
local ip = require "tidewheel.core.ip"
local reply = require "tidewheel.http.server.reply"
local request = require "tidewheel.http.server.request"
local tw = require "tidewheel"

---For a client that the proxy does not name. It must not pass for the proxy, which may have rights.
local UNKNOWN = "0.0.0.0:0"

local MAX_NODE = 128 -- matching a longer one could take quadratic time
local SCHEMES = { http = "http", https = "https" }

---A node (RFC 7239 section 6) or a bare address, as `conn:peer()` would give it.
---@param node string
---@return string
local function peer_of(node)
  if #node > MAX_NODE then return UNKNOWN end
  local host, port = node:match "^([%d.]+):?(%w*)$"
  if not host or node:find ":.*:" then
    host, port = node:match "^%[([%x:.]+)%]:?([%w_.-]*)$"
    host = host or node:match "^[%x:.]+$"
  end
  if not (host and ip.parse(host)) then return UNKNOWN end
  port = port and port:find "^%d%d?%d?%d?%d?$" and tonumber(port) or 0
  return (host:find ":" and "[%s]:%d" or "%s:%d"):format(host:lower(), port <= 65535 and port or 0)
end

---Each of these takes one hop of its header apart: the client, and perhaps the scheme.
local function plain_hop(element) return element:match "^%s*(%S+)%s*$" or "" end

local function standard_hop(element)
  element = ";" .. element:lower():gsub("%s", "")
  return element:match ";for=([^;]*)" or "", element:match ";proto=([^;]*)"
end

local function without_separators(text) return (text:gsub("[,;=]", "")) end

---Quotes are paired from the right, since a client chooses all that stands left of its proxy's hop.
local function unquote(field)
  local reversed = field:gsub('\\[\\"]', ""):reverse()
  return reversed:gsub('"([^"]*)"', without_separators):reverse()
end

---The nearest hop that is not one of the proxies, or else the farthest.
---@return string? peer
---@return string? scheme
local function find_client(field, read_hop, is_proxy)
  local peer, node, scheme
  for reversed in field:reverse():gmatch "[^,]+" do
    node, scheme = read_hop(reversed:reverse())
    peer = peer_of(node)
    if not is_proxy(peer) then break end
  end
  return peer, scheme
end

---A proxy's connections are not the client's, so the client's requests under way are counted.
---@param app tw.App
---@param limit integer
---@return tw.App
local function limit_clients(app, limit)
  local counts = {}
  local Place = {}
  function Place:__close()
    counts[self.host] = counts[self.host] > 1 and counts[self.host] - 1 or nil
  end

  ---@async
  return function(req)
    local host = req.peer:match "^(.*):"
    if (counts[host] or 0) >= limit then return reply.status(429) end
    local _place <close> = setmetatable({ host = host }, Place)
    counts[host] = (counts[host] or 0) + 1
    return app(req)
  end
end

---Wraps a listener's app, and tells the listener which connections carry many clients.
---@param class tw.Http
---@param options { from: string[], header: string }
local function believe_forwarded(class, options)
  local is_proxy, app, limit =
    tw.networks(options.from), class["tw.app"], class["tw.limits"].max_per_address
  local header = options.header:lower()
  local standard, limited = header == "forwarded", limit and limit_clients(app, limit) or app
  local believed = setmetatable({}, { __mode = "k" })
  class["tw.is_forwarder"] = limit and is_proxy or nil

  ---@async
  class["tw.app"] = function(req)
    local conn = req["tw.conn"]
    if believed[conn] == nil then believed[conn] = is_proxy(conn:peer()) end
    if not believed[conn] then return app(req) end

    local field = request.header(req, header) or ""
    local peer, scheme
    if standard then
      peer, scheme = find_client(unquote(field), standard_hop, is_proxy)
    else
      peer = find_client(field, plain_hop, is_proxy)
      scheme = (request.header(req, "x-forwarded-proto") or ""):lower():match "^.*%f[%a](%a+)$"
    end
    req.scheme = SCHEMES[scheme]
    if not peer then return app(req) end
    req.peer, req["tw.forwarded_for"] = peer, peer
    return limited(req)
  end
end

return believe_forwarded
