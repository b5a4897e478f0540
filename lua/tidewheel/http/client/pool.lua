--- Connections that are kept for the next request. They hold no fiber, so they keep nothing
--- running. Their idle deadline serves as the wait for a response, and then as their expiry.
local tw = require "tidewheel"

local Connection = tw.Connection

local MAX_TOTAL = 1024 -- idle connections and places for them, in one worker
local FORGOTTEN = 10 * 60 * 1000 -- for a streamed response that is neither read nor closed

local hang_up, is_quiet, set_timeouts =
  Connection.hang_up, Connection.is_quiet, Connection.set_timeouts

local pool = {}

---Where requests go, and how. Equal keys may share connections.
---@class tw.Upstream
---@field key string
---@field address string
---@field tls? tw.TlsOptions
---@field max_idle integer
---@field connect_timeout number|false
---@field idle_timeout number|false
---@field limits table # for a response's body
---@field package resting tw.Timeouts
---@field package working tw.Timeouts
---@field package lent tw.Timeouts

---@type table<string, tw.Connection[]>
local idle = {} -- the latest last
local total = 0

---@param ms number|false
---@return tw.Timeouts
local function idling_for(ms) return { idle = ms and math.max(ms, 1) } end

---@param url tw.Url
---@param settings table # checked options
---@param address? string # in place of the settings' or the URL's
---@return tw.Upstream
function pool.upstream(url, settings, address)
  address = address or settings.address or url.address
  local key, tls, read_timeout = address, nil, settings.read_timeout
  if url.secure then
    local given = settings.tls or {}
    tls = { ca = given.ca, cert = given.cert, key = given.key, verify = given.verify }
    tls.host, tls.alpn = given.host or url.host, { "http/1.1" }
    key = ("%q %q %q %q %q %q"):format(address, tls.host, tls.ca, tls.cert, tls.key, tls.verify)
  end
  return {
    key = key,
    address = address,
    tls = tls,
    max_idle = settings.max_idle or MAX_TOTAL,
    connect_timeout = settings.connect_timeout,
    idle_timeout = settings.idle_timeout,
    resting = idling_for(settings.idle_timeout),
    working = idling_for(read_timeout),
    lent = idling_for(read_timeout and read_timeout < FORGOTTEN and FORGOTTEN),
    limits = {
      body_timeout = read_timeout,
      min_body_rate = 0,
      max_head = settings.max_head,
      max_chunk_line = 4096,
      lenient = true,
    },
  }
end

---Closes the older `share` of each list, and forgets those that have ended by themselves.
local function thin_out(share)
  total = 0
  for key, list in pairs(idle) do
    local kept = {}
    for i, conn in ipairs(list) do
      if i > math.ceil(#list * share) and is_quiet(conn) then
        kept[#kept + 1] = conn
      else
        hang_up(conn)
      end
    end
    idle[key] = kept[1] and kept
    total = total + (kept[1] and #kept + 1 or 0)
  end
end

function pool.close_idle() thin_out(1) end

tw.on_reclaim(pool.close_idle)

---An idle connection, if there is one that has heard nothing since.
---@param upstream tw.Upstream
---@return tw.Connection?
function pool.take(upstream)
  local list = idle[upstream.key]
  for i = list and #list or 0, 1, -1 do
    local conn = list[i]
    list[i], total = nil, total - 1
    if is_quiet(conn) then
      set_timeouts(conn, upstream.working)
      return conn
    end
    hang_up(conn)
  end
end

---@async
---@param upstream tw.Upstream
---@return tw.Connection? conn
---@return string? message
---@return string? code
function pool.dial(upstream)
  local conn, problem, code =
    tw.connect(upstream.address, { tls = upstream.tls, timeout = upstream.connect_timeout })
  if not conn then return nil, problem, code end
  set_timeouts(conn, upstream.working)
  return conn
end

---From now on the app sets the pace, so silence is no longer the server's fault.
---@param upstream tw.Upstream
---@param conn tw.Connection
function pool.lend(upstream, conn) set_timeouts(conn, upstream.lent) end

---Takes back a connection whose response has been read to its end.
---@param upstream tw.Upstream
---@param conn tw.Connection
---@param patience? number # the milliseconds after which the server will close it
function pool.give_back(upstream, conn, patience)
  local resting = upstream.resting
  if patience then
    -- A request that meets the close is lost, so we stop well before it.
    local ms = math.min(patience - 600, FORGOTTEN)
    if ms <= 0 then return hang_up(conn) end
    if ms < (upstream.idle_timeout or math.huge) then resting = idling_for(ms) end
  end
  if upstream.max_idle == 0 or not is_quiet(conn) then return hang_up(conn) end
  if total >= MAX_TOTAL then thin_out(0.5) end
  local list = idle[upstream.key]
  if not list then
    list, total = {}, total + 1
    idle[upstream.key] = list
  elseif #list >= upstream.max_idle then
    total = total - 1
    hang_up(table.remove(list, 1))
  end
  set_timeouts(conn, resting)
  list[#list + 1], total = conn, total + 1
end

return pool
