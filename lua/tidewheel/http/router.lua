--- Routes: a tree of path segments, with a table in front for paths that have no parameter.
local core = require "tidewheel.core"
local reply = require "tidewheel.http.reply"
local url = require "tidewheel.http.url"
local wire = require "tidewheel.core.http"

local SLASH = ("/"):byte()
local byte, sub = string.byte, string.sub
local rawget, segment, unescape = rawget, wire.segment, wire.unescape

---@class tw.Route
---@field app tw.App
---@field names table<tw.RouteNode, string> # of its parameters, by the node that each follows

---@class tw.RouteNode
---@field literals table<string, tw.RouteNode>
---@field parameter? tw.RouteNode
---@field rest? tw.RouteNode
---@field routes table<string, tw.Route> # by method; "*" is any

---@class tw.Router
---@field package root tw.RouteNode
---@field package exact table<string, table<string, tw.Route>> # by path, then method
---@field package dispatch tw.App
---@field package entry { app: tw.App } # the first link in the chain of middleware
---@field package innermost { app: tw.App } # and the last, which leads to `dispatch`
---@field get fun(self: tw.Router, pattern: string, app: tw.App): tw.Router
---@field head fun(self: tw.Router, pattern: string, app: tw.App): tw.Router
---@field post fun(self: tw.Router, pattern: string, app: tw.App): tw.Router
---@field put fun(self: tw.Router, pattern: string, app: tw.App): tw.Router
---@field patch fun(self: tw.Router, pattern: string, app: tw.App): tw.Router
---@field delete fun(self: tw.Router, pattern: string, app: tw.App): tw.Router
---@field options fun(self: tw.Router, pattern: string, app: tw.App): tw.Router
---@operator call(tw.Request): integer
local Router = { __name = "tw.Router" }
Router.__index = Router

local function new_node() return { literals = {}, routes = {} } end

---An encoded slash must not split a segment. So a path that had escapes is matched as it was
---sent, unless a middleware has rewritten it.
---@param req tw.Request
---@return string? path
local function escaped_path(req)
  local path = url.split(req)
  return unescape(path) == req.path and path or nil
end

---@param node tw.RouteNode
---@param allowed? table<string, true> # collects the methods, if the request's is not among them
local function route_for(node, method, allowed)
  local routes = node.routes
  local route = routes[method] or (method == "HEAD" and routes.GET) or routes["*"]
  if route or not allowed then return route end
  for other in pairs(routes) do
    allowed[other] = true
  end
end

---Matches `path` from the slash at `at`. A literal wins over a parameter, and that over the rest.
---@param node tw.RouteNode
---@param escaped any # the path is still to be decoded
---@return tw.Route? route
---@return any params
local function find(node, method, allowed, path, at, escaped)
  local value, after = segment(path, at)
  if escaped then value = unescape(value) or value end

  local route, params
  local child = node.literals[value] ---@type tw.RouteNode?
  if child then
    route, params = (after and find or route_for)(child, method, allowed, path, after, escaped)
    if route then return route, params end
  end
  child = value ~= "" and node.parameter or nil
  if child then
    route, params = (after and find or route_for)(child, method, allowed, path, after, escaped)
  end
  if not route and node.rest then
    value = escaped and unescape(sub(path, at + 1)) or sub(path, at + 1)
    route = route_for(node.rest, method, allowed)
  end
  if not route then return nil end
  if not params then return route, { [route.names[node]] = value } end
  params[route.names[node]] = value
  return route, params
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

---@param router tw.Router
local function dispatcher(router)
  local root, exact = router.root, router.exact
  ---@async
  ---@param req tw.Request
  return function(req)
    local escaped = rawget(req, "escaped") and escaped_path(req)
    local path, method = escaped or req.path, req.method
    local routes = not escaped and exact[path]
    local route = routes and routes[method] or nil ---@type tw.Route?
    if route then return route.app(req) end

    if byte(path) ~= SLASH then return reply.status(method == "OPTIONS" and 204 or 404) end
    route, req.params = find(root, method, nil, path, 1, escaped)
    if route then return route.app(req) end
    local allowed = {}
    find(root, method, allowed, path, 1, escaped)
    return refuse(method, allowed)
  end
end

---Tells the app what the `*` matched, whatever the pattern calls it.
---@param app tw.App
local function mounted(app, name)
  ---@async
  return function(req)
    req.rest = req.params[name]
    return app(req)
  end
end

---In a pattern, `:name` matches one segment and a last `*name` all that is left. GET routes
---answer HEAD too.
---@param method string # "*" for any
---@param pattern string
---@param app tw.App
---@return tw.Router
function Router:route(method, pattern, app)
  if type(pattern) ~= "string" or pattern:sub(1, 1) ~= "/" or pattern:find "/%*[^/]*/" then
    error("a route's pattern must start with /, and can have * only in its last segment", 2)
  end
  if not core.is_callable(app) then error("the route " .. pattern .. " needs a function", 2) end

  local node, names = self.root, {}
  for part in pattern:gmatch "/([^/]*)" do
    local kind = ({ [":"] = "parameter", ["*"] = "rest" })[part:sub(1, 1)]
    local children, key = kind and node or node.literals, kind or part
    if kind then names[node] = part == "*" and part or part:sub(2) end
    if kind == "rest" then app = mounted(app, names[node]) end
    children[key] = children[key] or new_node()
    node = children[key]
  end
  method = method:upper()
  if node.routes[method] then error(("%s %s has a route already"):format(method, pattern), 2) end
  node.routes[method] = { app = app, names = names }
  if not next(names) then self.exact[pattern] = node.routes end
  return self
end

for _, method in ipairs { "get", "head", "post", "put", "patch", "delete", "options" } do
  rawset(Router, method, function(self, pattern, app) return self:route(method, pattern, app) end)
end

---A route whose requests become WebSockets.
---@param pattern string
---@param handler tw.WebSocketHandler
---@param options? tw.WebSocketServerOptions
---@return tw.Router
function Router:websocket(pattern, handler, options)
  return self:route("GET", pattern, require("tidewheel.websocket").app(handler, options))
end

---Wraps every route, and the 404 and 405 replies. The first middleware given is the outermost.
---@param middleware tw.Middleware
---@return tw.Router
function Router:use(middleware)
  -- Each one is called once, with an app that leads on to whatever is added after it.
  local inner = self.innermost
  local link = { app = self.dispatch }
  ---@async
  local app = middleware(function(req) return link.app(req) end)
  if not core.is_callable(app) then error("a middleware must return an app", 2) end
  inner.app, self.innermost = app, link
  return self
end

---@async
function Router:__call(req) return self.entry.app(req) end

---@return tw.Router
return function()
  local router = setmetatable({ root = new_node(), exact = {} }, Router)
  router.dispatch = dispatcher(router)
  router.entry = { app = router.dispatch }
  router.innermost = router.entry
  return router
end
