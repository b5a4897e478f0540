--- `tw.listen` and `tw.connect`.
local Connection = require "tidewheel.internal.net.connection"
local core = require "tidewheel.core"
local names = require "tidewheel.internal.net.names"
local protocol = require "tidewheel.internal.net.protocol"
local rules = require "tidewheel.options"
local schema = require "tidewheel.schema"
local scopes = require "tidewheel.internal.fiber.scopes"
local tls = require "tidewheel.internal.net.tls"

local CONNECT = schema.record { fields = rules.CONNECT, open = true }
local CONNECT_DEFAULTS = schema.check(CONNECT, {})
local BUSY_PAUSE = 5

local net = {}

local function check_address(name, address)
  if type(address) == "string" then return end
  local text = [[bad argument #1 to '%s' (an address such as "127.0.0.1:7000" expected, got %s)]]
  error(text:format(name, type(address)), 3)
end

---@class tw.Listener
---@field address string # as bound: port 0 has become a real one
---@field port? integer
---@field class tw.Protocol # of its connections
---@field ["tw.class"] tw.Protocol
---@field is_closed fun(self: tw.Listener): boolean
---@field requeue fun(self: tw.Listener) # looks for a waiting client next turn
---@field spawn fun(self: tw.Listener, fn: function, ...): tw.Fiber # a fiber that ends with it
---@field ["tw.path"]? string # a socket file to remove
local Listener = core.listener
local stop_accepting, is_closed = Listener.close, Listener.is_closed

---Stops accepting. Open connections go on.
function Listener:close()
  if is_closed(self) then return end
  stop_accepting(self)
  if self["tw.path"] then os.remove(self["tw.path"]) end
end

Listener.abort = Listener.close
Listener.defer = Connection.defer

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
  local policy, class = protocol.bind(handler or false, options)
  local context, problem, code
  if options.tls then
    context, problem, code = tls.context(class["tw.options"].tls, true)
    if not context then return nil, problem, code end
  end
  if class["tw.options"].proxy_protocol or class["tw.is_forwarder"] then
    policy, context =
      require("tidewheel.internal.net.balancer").reception(class, policy, context), nil
  end

  return function(fd)
    local address = assert(core.bound_address(fd))
    local listener = core.listen(fd, Listener, policy, context)
    listener.address, listener.class, class.listen_address = address, class, address
    listener["tw.class"] = class
    if not address:find "^unix:" then listener.port = math.tointeger(address:match "%d+$") end
    if class.while_listening then listener:spawn(class.while_listening, class) end
    return listener
  end
end

---A listening descriptor. Of a name's addresses it takes the first IPv4 one.
---@param address string
---@return integer? fd
---@return string? message
---@return string? code
function net.bind(address)
  local numeric, problem, code = names.pick(address)
  if problem then return nil, problem, code end
  return core.bind(numeric --[[@as string]])
end

---@param address string # "host:port", "[::1]:port" or "unix:/path"
---@param handler tw.Handler
---@param options? tw.ListenOptions
---@return tw.Listener? listener
---@return string? message
---@return string? code
function net.listen(address, handler, options)
  check_address("listen", address)
  if type(options) == "string" then options = nil end -- the second result of `require`
  local serve, problem, code = net.prepare(handler, options or {})
  if not serve then return nil, problem, code end
  local fd
  fd, problem, code = net.bind(address)
  if not fd then return nil, problem, code end
  local listener = serve(fd)
  listener["tw.path"] = address:match "^unix:(.*)"
  return listener
end

---@class tw.ConnectOptions
---@field tls? tw.TlsOptions|true
---@field timeout? number|string|false # 30 s, the handshake included
---@field protocol? tw.Handler # steps the connection as a listener would
---@field limits? tw.Limits

local plain_policy = protocol.bind(nil, {}, true)

---As `tw.within`, with a message that says what was being tried.
---@async
local function within(ms, what, fn, ...)
  local result, problem, code, timeout = scopes.within(ms, fn, ...)
  return result, timeout and what .. ": timed out" or problem, code
end

---@class tw.Dial
---@field what string
---@field policy tw.Policy
---@field context? tw.TlsContext
---@field host? string
---@field conn? tw.Connection # while it is being opened
local Dial = {}

function Dial.__close(dial)
  if dial.conn then dial.conn:abort() end
end

---@async
---@param dial tw.Dial
local function open(dial, address)
  local conn, problem, code = core.connect(address, dial.policy, dial.what)
  if code == "busy" then
    core.await_sleep(BUSY_PAUSE)
    return open(dial, address)
  end
  if not conn then return nil, problem, code end
  dial.conn = conn
  local _unless_opened <close> = dial
  if dial.context then core.tls_begin(conn, dial.context, dial.host) end
  local opened
  opened, problem, code = core.await_open(conn, "connect", dial.what)
  if not opened then return nil, problem, code end
  dial.conn = nil
  return conn
end

---@async
---@param dial tw.Dial
local function try(dial, address, ms) return within(ms, dial.what, open, dial, address) end

---These say only that an address is of no use from here, so another's failure says more.
local UNTELLING = { unreachable = true, bad_address = true, io = true }

---Each address gets its share of the time that is left, so a silent one cannot use it all.
---@async
---@param dial tw.Dial
local function try_each(dial, address, ms)
  local deadline = core.now() + ms
  local addresses, why, lookup_code = within(ms, dial.what, names.expand, address)
  if not addresses then return nil, why, lookup_code end
  local problem, code
  for i, numeric in ipairs(addresses) do
    local share = math.max(deadline - core.now(), 0) / (#addresses - i + 1)
    local conn, its_problem, its_code = try(dial, numeric, share)
    if conn then
      names.dialled[conn] = address
      return conn
    end
    if not code or UNTELLING[code] or its_code == "tls" then
      problem, code = its_problem, its_code
    end
  end
  return nil, problem, code
end

---@async
---@param address string # "host:port", "[::1]:port" or "unix:/path"
---@param options? tw.ConnectOptions
---@return tw.Connection? conn
---@return string? message
---@return string? code
function net.connect(address, options)
  check_address("connect", address)
  if not core.current() then error("connect needs a fiber: call it inside tw.run", 2) end
  options = options and schema.check(CONNECT, options) or CONNECT_DEFAULTS
  local policy = (options.protocol or options.limits)
    and protocol.bind(options.protocol, options, true)

  local context, host, problem, code
  if options.tls then
    local settings = options.tls == true and {} or options.tls --[[@as tw.TlsOptions]]
    context, problem, code = tls.context(settings, false)
    if not context then return nil, problem, code end
    host = tls.host(settings, address)
  end

  local dial = setmetatable({
    what = ("cannot connect to %s"):format(address),
    policy = policy or plain_policy,
    context = context,
    host = host,
  }, Dial)
  return (names.split(address) and try_each or try)(dial, address, options.timeout or math.huge)
end

---A listener, a connection that came through one, or a datagram socket that has a handler.
---@param object any
---@return boolean
function net.is_serving(object)
  local class = getmetatable(object)
  if core.is_connection(object) then return (object["tw.origin"] or class).listen_address ~= nil end
  return class == net.Listener or class.__name == "tw.Udp" and class.event_step ~= nil
end

return net
