--- Routes: a tree of path segments, with a table in front for paths that have no parameter.
local misuse = require "tidewheel.http.message.misuse"
local paths = require "tidewheel.http.server.paths"
local reply = require "tidewheel.http.server.reply"
local tw = require "tidewheel"
local wire = require "tidewheel.core.http"

local find_route = wire.find_route

---A node's items, as `find_route` knows them.
local LITERALS, PARAMETER, REST, ROUTES = 1, 2, 3, 4

---What to call, and then the names of the route's parameters.
---@class tw.Route
---@field [integer] any
---@field app tw.App # as it was given
---@field pattern string
---@field folded tw.RouteNode # its router's routes, by their patterns as `paths.fold` spells them

---@class tw.RouteNode
---@field [1] table<string, tw.RouteNode>
---@field [2] tw.RouteNode|false
---@field [3] tw.RouteNode|false
---@field [4] table<string, tw.Route> # by method; "*" is any

---@class tw.Router
---@field package root tw.RouteNode
---@field package folded tw.RouteNode
---@field package exact table<string, table<string, tw.App>> # by path, then method
---@field package dispatch async fun(router: tw.Router, req: tw.Request): integer
---@field package lead_to fun(app: tw.App) # puts an app at the inner end of the chain of middleware
---@field get fun(self: tw.Router, pattern: string, ...: tw.Middleware|tw.App): tw.Router
---@field head fun(self: tw.Router, pattern: string, ...: tw.Middleware|tw.App): tw.Router
---@field post fun(self: tw.Router, pattern: string, ...: tw.Middleware|tw.App): tw.Router
---@field put fun(self: tw.Router, pattern: string, ...: tw.Middleware|tw.App): tw.Router
---@field patch fun(self: tw.Router, pattern: string, ...: tw.Middleware|tw.App): tw.Router
---@field delete fun(self: tw.Router, pattern: string, ...: tw.Middleware|tw.App): tw.Router
---@field options fun(self: tw.Router, pattern: string, ...: tw.Middleware|tw.App): tw.Router
---@operator call(tw.Request): integer
local Router = {}

---Dropping an argument could drop a guard. A string is let pass, since `require` returns one after
---the module.
local function is_more(argument) return argument ~= nil and type(argument) ~= "string" end

---The last part is the app, and those before it wrap it, the first outermost.
---@param parts table # from table.pack
---@return tw.App? app, string? complaint
local function compose(parts)
  local last = type(parts[parts.n]) == "string" and parts.n - 1 or parts.n
  local app = parts[last] ---@type any
  if not tw.is_callable(app) then return nil, "needs a function" end
  for i = last - 1, 1, -1 do
    app = tw.is_callable(parts[i]) and parts[i](app) or nil
    if not tw.is_callable(app) then
      return nil, ("has a middleware (number %d) that is not a function from app to app"):format(i)
    end
  end
  return app
end

local function new_node() return { {}, false, false, {} } end

local KINDS = { [":"] = PARAMETER, ["*"] = REST }

---The routes of a pattern, by method. Their place in the tree is made if it is missing.
---@param node tw.RouteNode
---@return table<string, tw.Route>
local function routes_at(node, pattern)
  for part in pattern:gmatch "/([^/]*)" do
    local kind = KINDS[part:sub(1, 1)]
    local children, key = kind and node or node[LITERALS], kind or part
    children[key] = children[key] or new_node()
    node = children[key]
  end
  return node[ROUTES]
end

local function refuse(method, allowed)
  if not next(allowed) then return reply.status(404) end
  allowed.HEAD, allowed.OPTIONS = allowed.HEAD or allowed.GET, true
  local methods = {}
  for name in pairs(allowed) do
    methods[#methods + 1] = name
  end
  table.sort(methods)
  return reply.only(method, table.concat(methods, ", "))
end

local function dispatcher(root, exact)
  ---@async
  ---@param req tw.Request
  return function(_, req)
    local escaped, method = req["tw.escaped"], req.method
    local app ---@type any
    if escaped then
      app, req.params = paths.route(root, req) ---@type any, any
    else
      local apps = exact[req.path]
      app = apps and apps[method]
      if app then return app(req) end
      app, req.params = find_route(root, req.path, false, method)
    end
    if app then return app(req) end
    if method == "OPTIONS" and req.path == "*" then return reply.status(204) end
    local allowed = {}
    paths.route(root, req, allowed)
    return refuse(method, allowed)
  end
end

---Tells the app what the `*` matched, whatever the pattern calls it, and tells a proxy the route.
---@param route tw.Route
local function mounted(route)
  local app, name = route.app, route[#route]
  ---@async
  return function(req)
    req.rest = req.params[name]
    req["tw.mount"] = { route, rawget(req, "path"), rawget(req, "tw.mount") }
    return app(req)
  end
end

---In a pattern, `:name` matches one segment and a last `*name` all that is left. GET routes
---answer HEAD too.
---@param method string # "*" for any
---@param pattern string
---@param ... tw.Middleware|tw.App # any middleware for this route alone, and then its app
---@return tw.Router
function Router:route(method, pattern, ...)
  if type(self) ~= "table" then misuse("app", "route") end
  if type(method) ~= "string" then error("a route's method must be a string", 2) end
  if type(pattern) ~= "string" or pattern:sub(1, 1) ~= "/" or pattern:find "/%*[^/]*/" then
    error("a route's pattern must start with /, and can have * only in its last segment", 2)
  elseif select(2, pattern:gsub("/", "")) > wire.MAX_SEGMENTS then
    error(("a route's pattern can have at most %d segments"):format(wire.MAX_SEGMENTS), 2)
  end
  local app, complaint = compose(table.pack(...))
  if not app then error(("the route %s %s"):format(pattern, complaint), 2) end

  ---@type tw.Route
  local route = { app, app = app, pattern = pattern, folded = self.folded }
  for sign, name in pattern:gmatch "/([:*])([^/]*)" do
    route[#route + 1] = sign .. name == "*" and "*" or name
    if sign == "*" then route[1] = mounted(route) end
  end
  method = method:upper()
  local routes = routes_at(self.root, pattern)
  if routes[method] then error(("%s %s has a route already"):format(method, pattern), 2) end
  routes[method] = route
  local folded = pattern:find "/%*" and pattern:lower() or paths.fold(pattern)
  routes_at(self.folded, folded)[method] = route
  if not route[2] then
    self.exact[pattern] = self.exact[pattern] or {}
    self.exact[pattern][method] = app
  end
  return self
end

for _, method in ipairs { "get", "head", "post", "put", "patch", "delete", "options" } do
  rawset(Router, method, function(self, pattern, ...)
    if type(self) ~= "table" then misuse("app", method) end
    return self:route(method, pattern, ...)
  end)
end

---A route whose requests become WebSockets.
---@param pattern string
---@param handler tw.WebSocketHandler
---@param options? tw.WebSocketServerOptions
---@return tw.Router
function Router:websocket(pattern, handler, options)
  if type(self) ~= "table" then misuse("app", "websocket") end
  return self:route("GET", pattern, require("tidewheel.websocket").app(handler, options))
end

---Wraps every route, and the 404 and 405 replies. The first middleware given is the outermost.
---@param middleware tw.Middleware
---@param extra? any # is refused
---@return tw.Router
function Router:use(middleware, extra)
  if type(self) ~= "table" or not self.lead_to then misuse("app", "use") end
  if is_more(extra) then error("use takes one middleware, and it wraps every route", 2) end
  -- Each one is called once, with an app that leads on to whatever is added after it.
  local dispatch, following = self.dispatch, nil
  ---@async
  local app = middleware(function(req)
    if following then return following(req) end
    return dispatch(self, req)
  end)
  if not tw.is_callable(app) then error("a middleware must return an app", 2) end
  self.lead_to(app)
  self.lead_to = function(added) following = added end
  return self
end

---Each router has a metatable of its own, so that calling one without middleware is one call.
---@param options? any # is refused
---@return tw.Router
return function(options)
  if type(options) == "table" then error("http.router takes no options", 2) end
  local router = { root = new_node(), folded = new_node(), exact = {} }
  router.dispatch = dispatcher(router.root, router.exact)
  local meta = { __name = "tw.Router", __index = Router, __call = router.dispatch }
  meta.__not_a_protocol = "a router is an HTTP app, not a protocol: serve it with http.listen"
  function router.lead_to(app)
    ---@async
    function meta.__call(_, req) return app(req) end
  end
  return setmetatable(router, meta)
end
