--- HTTP's public names. An app is any callable from a request to `status, headers, body`.
local Server = require "tidewheel.http.server"
local reply = require "tidewheel.http.server.reply"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"

---@alias tw.Headers table<string, string|number|false|(string|number)[]>
---@alias tw.Body string|file*|tw.FileBody|(async fun(): string?)|tw.Handler|nil
---@alias tw.App (async fun(req: tw.Request): integer, tw.Headers?, tw.Body)|tw.Router
---@alias tw.Middleware fun(app: tw.App): tw.App

---@class tw.http
---@field static fun(root: string, options?: table): tw.App
---@field archive fun(store: string|tw.news.Store, options?: table): tw.App
---@field health fun(check?: async fun(): any): tw.App
---@field hosts fun(by_name: table<string, tw.App>): tw.App
---@field redirect fun(location: string, status?: integer): integer, tw.Headers, string
---@field escape fun(text: string|number): string
---@field cookie fun(name: string, value: string|number|false, options?: table): string
---@field gzip tw.Middleware
---@field gunzip tw.Middleware
---@field allow tw.ReadyMiddleware
---@field basic_auth tw.ReadyMiddleware
---@field bearer_auth tw.ReadyMiddleware
---@field cors tw.ReadyMiddleware
---@field errors tw.ReadyMiddleware
---@field headers tw.ReadyMiddleware
---@field rate_limit tw.ReadyMiddleware
---@field request_id tw.ReadyMiddleware
---@field same_origin tw.ReadyMiddleware
---@field sessions tw.ReadyMiddleware
---@field validate tw.ReadyMiddleware
---@field events fun(produce: tw.Producer, options?: table): integer, tw.Headers, tw.Body
---@field template fun(source: string, name?: string): fun(values?: table): string
---@field proxy fun(url: string, options?: tw.ProxyOptions): tw.App
---@field command async fun(argv: (string|number)[], options?: tw.ChildOptions): tw.Body
---@field websocket fun(handler: tw.WebSocketHandler, options?: tw.WebSocketServerOptions): tw.App
local http = {
  protocol = Server,
  router = require "tidewheel.http.apps.router",
  json = reply.json,
  html = reply.html,
  file = reply.file,
  fail = reply.fail,
  status = reply.status,
  dispensable = tw.dispensable,
}

---Loaded when first used: a module, or one of its fields.
local LAZY = {
  static = { "tidewheel.http.apps.static" },
  archive = { "tidewheel.news.archive" },
  health = { "tidewheel.http.apps.health" },
  hosts = { "tidewheel.http.apps.hosts" },
  redirect = { "tidewheel.http.message.url", "redirect" },
  escape = { "tidewheel.http.message.url", "escape" },
  cookie = { "tidewheel.http.message.cookies" },
  gzip = { "tidewheel.http.middleware.gzip", "replies" },
  gunzip = { "tidewheel.http.middleware.gzip", "requests" },
  allow = { "tidewheel.http.middleware.allow" },
  basic_auth = { "tidewheel.http.middleware.auth", "basic" },
  bearer_auth = { "tidewheel.http.middleware.auth", "bearer" },
  cors = { "tidewheel.http.middleware.cors" },
  errors = { "tidewheel.http.middleware.errors" },
  headers = { "tidewheel.http.middleware.headers" },
  rate_limit = { "tidewheel.http.middleware.rate_limit" },
  request_id = { "tidewheel.http.middleware.request_id" },
  same_origin = { "tidewheel.http.middleware.same_origin" },
  sessions = { "tidewheel.http.middleware.sessions" },
  validate = { "tidewheel.http.middleware.validate" },
  events = { "tidewheel.http.apps.events" },
  template = { "tidewheel.http.apps.template" },
  proxy = { "tidewheel.http.apps.proxy" },
  command = { "tidewheel.http.apps.command" },
  websocket = { "tidewheel.websocket.server" },
}

setmetatable(http, {
  __index = function(_, name)
    if not LAZY[name] then return nil end
    local module, field = require(LAZY[name][1]), LAZY[name][2]
    http[name] = field and module[field] or module
    return http[name]
  end,
})

---`tw.listen` for an app.
---@param address string
---@param app tw.App
---@param options? tw.ListenOptions
---@return tw.Listener? listener
---@return string? message
---@return string? code
function http.listen(address, app, options)
  if type(options) == "string" then options = nil end -- the second result of `require`
  return tw.listen(address, Server, schema.merge({ app = app }, options))
end

---Gives one app a body limit other than the listener's. Without an app, it is a middleware.
---@param size integer|string
---@param app? tw.App
---@return any
function http.max_body(size, app)
  local bytes = schema.check(schema.size { required = true }, size, "max_body")
  if not app then
    return function(inner) return http.max_body(bytes, inner) end
  end
  ---@async
  return function(req)
    req.max_body = bytes
    return app(req)
  end
end

return http
