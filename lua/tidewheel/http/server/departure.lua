--- Noticing that an HTTP/1 client has left while its reply is quiet.
---
--- A client that has gone and one that has only finished sending both send a FIN. Only the first
--- answers a byte with a reset, which cancels the request. So we send a byte of the reply that is
--- known in advance, and only during work that is done for the reply alone: a body function, or
--- what `http.dispensable` has marked. Any other handler may be halfway through a change.
local tw = require "tidewheel"

local Connection = tw.Connection

local FIRST_PAUSE = 500 -- most replies have begun by then, and so arrive in one piece
local PAUSE = 1500
local ROUND_TRIP = 200 -- for a reset to come back
local LEAST_PATIENCE = 100 -- a client that closes sooner never meant to read the reply

local STATUS_LINE = "HTTP/1." -- how every reply begins
local MAX_ZEROS = 7 -- clients take 16 digits for a chunk's size, and the size may need 8

local departure = {}

---The replies whose bodies are being written.
---@type table<tw.Outlet|tw.Connection, tw.OwedBody>
departure.bodies = setmetatable({}, { __mode = "k" })

---Chunks are written whole, so a size comes next, and it may have leading zeros. A body without
---chunks has no such byte, unless it is an event stream: our own can be nudged into giving a
---comment, and a proxied one has a `filler` whenever a comment may be put in.
---@param conn tw.Connection
---@param body tw.OwedBody
local function probe_body(conn, body)
  local zeros, source = body.zeros or 0, type(body.source) == "table" and body.source or {}
  local nudge, filler = rawget(source, "nudge"), rawget(source, "filler")
  if body.framing == "chunks" and zeros < MAX_ZEROS then
    body.zeros = zeros + 1
    Connection.guard_end(conn)
    Connection.try_write(conn, "0")
  elseif nudge then
    nudge()
  elseif filler and not body.framing then
    Connection.try_write(conn, filler)
  end
end

---As `tw.admit`, but the wait is also cancelled if the client has left without a reset.
---@async
---@param conn tw.Connection
---@return boolean? admitted
function departure.admit(conn)
  local admitted, waited = tw.admit()
  local may_have_left = admitted and (waited or 0) >= LEAST_PATIENCE
  if not (may_have_left and Connection.is_half_closed(conn)) then return admitted end
  Connection.probe(conn, STATUS_LINE)
  tw.await_sleep(ROUND_TRIP)
  return (tw.admit())
end

---Runs from the client's FIN until the connection closes or goes on to another protocol.
---@async
---@param conn tw.Connection
function departure.watch(conn)
  local class = getmetatable(conn)
  tw.await_sleep(FIRST_PAUSE)
  while getmetatable(conn) == class do
    local body = departure.bodies[conn]
    if Connection.unsent(conn) == 0 then -- otherwise that output will bring the reset
      if body then
        probe_body(conn, body)
      elseif Connection.is_dispensable(conn) then
        Connection.probe(conn, STATUS_LINE)
      end
    end
    tw.await_sleep(PAUSE)
  end
end

return departure
