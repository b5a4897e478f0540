--- What every HTTP version tells the access log.
local core = require "tidewheel.core"
local files = require "tidewheel.core.log"
local wire = require "tidewheel.core.http"

local CLIENT_LEFT = 499 -- as in nginx

local NO_BODY = wire.HEAD_ONLY | wire.SWITCHED

local access = {}

---A request as the error log names it.
---@param req tw.Request
---@return string
function access.describe(req) return req.method .. " " .. files.mask(req.target) end

---Logs a request once its reply is queued. `req.user`, if the app has set it, is the user.
---@param req tw.Request
---@param started number # from `tw.now()`
---@param status? integer
---@param sent? integer # the reply's flags; nil if the connection was lost first
---@param length? any # of the body
function access.record(req, started, status, sent, length)
  local conn = req.conn --[[@as tw.Protocol]]
  local file = conn.access_log
  if not file then return end
  local bytes = sent and sent & NO_BODY == 0 and length or 0
  file:write_http(conn, req.head, sent and status or CLIENT_LEFT, bytes, started, req)
end

---Logs what was refused before it became a request.
---@param conn tw.Protocol
---@param status integer
---@param sent? integer
---@param length? any
function access.refusal(conn, status, sent, length)
  local file = conn.access_log
  if file then file:write(conn, nil, status, sent and length or 0, core.now()) end
end

return access
