--- `tw.listen` and `tw.connect`.
local core = require "tidewheel.core"
local errors = require "tidewheel.errors"
local protocol = require "tidewheel.protocol"
local rules = require "tidewheel.options"
local schema = require "tidewheel.schema"
local scopes = require "tidewheel.scopes"
local tls = require "tidewheel.tls"

local CONNECT = schema.record { fields = rules.CONNECT, open = true }

local net = {}

---@class tw.Listener
---@field address string # as bound: port 0 has become a real one
---@field port? integer
---@field class tw.Protocol # of its connections
---@field package path? string # a socket file to remove
local Listener = {}

---Stops accepting. Open connections go on.
function Listener:close()
  if core.close_listener(self) and self.path then os.remove(self.path) end
end

Listener.abort = Listener.close
net.Listener = Listener

---@class tw.ListenOptions
---@field tls? tw.TlsOptions
---@field limits? tw.Limits
---@field [string] any # the protocol's own

---Does all of `tw.listen` that needs no socket: checks the options and loads the keys.
---@param handler tw.Handler
---@param options tw.ListenOptions
---@return (fun(fd: integer): tw.Listener)? serve # takes over a listening descriptor
---@return string? message
---@return string? code
function net.prepare(handler, options)
  local profile, class = protocol.bind(handler or false, options)
  local context, problem, code
  if options.tls then
    context, problem, code = tls.context(options.tls, true)
    if not context then return nil, problem, code end
  end

  return function(fd)
    local address = assert(core.bound_address(fd))
    local listener = core.listen(fd, Listener, profile, context)
    listener.address, listener.class, class.listen_address = address, class, address
    if not address:find "^unix:" then listener.port = math.tointeger(address:match "%d+$") end
    return listener
  end
end

---@param address string # "host:port", "[::1]:port" or "unix:/path"
---@param handler tw.Handler
---@param options? tw.ListenOptions
---@return tw.Listener? listener
---@return string? message
---@return string? code
function net.listen(address, handler, options)
  if type(options) == "string" then options = nil end -- the second result of `require`
  local serve, problem, code = net.prepare(handler, options or {})
  if not serve then return nil, problem, code end
  local fd
  fd, problem, code = core.bind(address)
  if not fd then return nil, problem, code end
  local listener = serve(fd)
  listener.path = address:match "^unix:(.*)"
  return listener
end

---@class tw.ConnectOptions
---@field tls? tw.TlsOptions|true
---@field timeout? number|string|false # 30 s, the handshake included
---@field protocol? tw.Handler # steps the connection as a listener would
---@field limits? tw.Limits

local plain_profile = protocol.bind(nil, {}, true)

---@async
---@param conn tw.Connection
local function await_open(conn, timeout, what)
  local ok, opened, problem, code =
    pcall(scopes.with_timeout, timeout or nil, core.await_open, conn, "connect", what)
  if ok and opened then return conn end
  conn:abort()
  if ok then return nil, problem, code end
  if core.interrupted() or not errors.is_cancellation(opened) then error(opened, 0) end
  return nil, what .. ": timed out", "timeout"
end

---@async
---@param address string # "host:port", "[::1]:port" or "unix:/path"
---@param options? tw.ConnectOptions
---@return tw.Connection? conn
---@return string? message
---@return string? code
function net.connect(address, options)
  options = schema.check(CONNECT, options or {}) --[[@as tw.ConnectOptions]]
  local profile = (options.protocol or options.limits)
    and protocol.bind(options.protocol, options, true)

  local context, host, problem, code
  if options.tls then
    local settings = options.tls == true and {} or options.tls --[[@as tw.TlsOptions]]
    context, problem, code = tls.context(settings, false)
    if not context then return nil, problem, code end
    host = tls.host(settings, address)
  end

  local conn
  conn, problem, code = core.connect(address, profile or plain_profile)
  if not conn then return nil, problem, code end
  if context then core.tls_begin(conn, context, host) end
  return await_open(conn, options.timeout, "cannot connect to " .. address)
end

return net
