--- HTTP's public names. An app is any callable from a request to `status, headers, body`.
local Server = require "tidewheel.http.server"
local net = require "tidewheel.net"
local reply = require "tidewheel.http.reply"
local schema = require "tidewheel.schema"
local units = require "tidewheel.units"

---@alias tw.Headers table<string, string|number|false|(string|number)[]>
---@alias tw.Body string|file*|tw.FileBody|(async fun(): string?)|tw.Handler|nil
---@alias tw.App (async fun(req: tw.Request): integer, tw.Headers?, tw.Body)|tw.Router
---@alias tw.Middleware fun(app: tw.App): tw.App

local http = {
  protocol = Server,
  router = require "tidewheel.http.router",
  json = reply.json,
  file = reply.file,
  fail = reply.fail,
  status = reply.status,
}

---`tw.listen` for an app.
---@param address string
---@param app tw.App
---@param options? tw.ListenOptions
---@return tw.Listener? listener
---@return string? message
---@return string? code
function http.listen(address, app, options)
  if type(options) == "string" then options = nil end -- the second result of `require`
  return net.listen(address, Server, schema.merge({ app = app }, options))
end

---Gives one app a body limit other than the listener's.
---@param size integer|string
---@param app tw.App
---@return tw.App
function http.max_body(size, app)
  local bytes, expected = units.size(size)
  if not bytes then error("max_body must be " .. expected, 2) end
  ---@async
  return function(req)
    req.max_body = bytes
    return app(req)
  end
end

return http
