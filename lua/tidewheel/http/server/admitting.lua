--- Holds a request back while the worker is behind, and refuses it if the worker is overloaded.
local departure = require "tidewheel.http.server.departure"
local reply = require "tidewheel.http.server.reply"
local tw = require "tidewheel"

local admit, is_half_closed = tw.admit, tw.Connection.is_half_closed

-- A client that closes sooner has not given up: it never meant to read the reply.
local LEAST_PATIENCE = 100

---@param class tw.Http # of the listener's HTTP/1 connections
---@param app tw.App
---@return tw.App
local function admitting(class, app)
  ---@async
  return function(req)
    local admitted, waited = admit()
    if not waited then return app(req) end
    local conn = req["tw.conn"]
    local may_have_left = admitted and waited >= LEAST_PATIENCE and is_half_closed(conn)
    if may_have_left and getmetatable(conn) == class then
      departure.await_reset(conn)
      admitted = admit()
    end
    if admitted then return app(req) end
    return reply.status(503, nil, reply.TRY_LATER)
  end
end

return admitting
