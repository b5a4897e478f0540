--- Routes: a tree of path segments, with a table in front for paths that have no parameter.
local core = require "tidewheel.core"
local reply = require "tidewheel.http.reply"
local wire = require "tidewheel.core.http"

local rawget = rawget

---@class tw.Route
---@field app tw.App
---@field names string[] # of its parameters, in order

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

---@return string[]
local function split(path)
  local segments = {}
  for segment in path:gmatch "/([^/]*)" do
    segments[#segments + 1] = segment
  end
  return segments
end

---An encoded slash must not split a segment, so the path is then taken from the target again,
---unless a middleware has rewritten it.
---@param req tw.Request
---@return string[]? segments # nil if the decoded path will do
local function escaped_segments(req)
  local path = req.target:gsub("^%a+://[^/?]*", ""):match "^[^?]*"
  if not path:find "%%2[Ff]" or wire.unescape(path) ~= req.path then return nil end
  local segments = split(path)
  for i, segment in ipairs(segments) do
    segments[i] = wire.unescape(segment)
  end
  return segments
end

---@param routes table<string, tw.Route>
local function route_for(routes, method)
  return routes[method] or (method == "HEAD" and routes.GET) or routes["*"]
end

---A literal wins over a parameter, and that over the rest. Methods that matched the path but not
---the request are gathered in `search.allowed`.
---@param node tw.RouteNode
---@param search { method: string, segments: string[], allowed?: table, [integer]: string }
---@return tw.Route?
local function find(node, search, depth, captured)
  local segment = search.segments[depth]
  if not segment then
    local route = route_for(node.routes, search.method)
    if route then return route end
    for method in pairs(node.routes) do
      search.allowed = search.allowed or {}
      search.allowed[method] = true
    end
    return nil
  end

  local literal = node.literals[segment]
  local route = literal and find(literal, search, depth + 1, captured)
  if not route and node.parameter and segment ~= "" then
    search[captured + 1] = segment
    route = find(node.parameter, search, depth + 1, captured + 1)
  end
  if not route and node.rest then
    search[captured + 1] = table.concat(search.segments, "/", depth)
    route = find(node.rest, search, #search.segments + 1, captured + 1)
  end
  return route
end

local function refuse(method, allowed)
  if not allowed then return reply.status(404) end
  allowed.HEAD, allowed.OPTIONS = allowed.HEAD or allowed.GET, true
  local methods = {}
  for name in pairs(allowed) do
    methods[#methods + 1] = name
  end
  table.sort(methods)
  local status, headers, body = reply.status(method == "OPTIONS" and 204 or 405)
  headers.allow = table.concat(methods, ", ")
  return status, headers, body
end

---@async
---@param root tw.RouteNode
---@param req tw.Request
local function search_tree(root, req, segments)
  local search = { method = req.method, segments = segments }
  local route = find(root, search, 1, 0)
  if not route then return refuse(req.method, search.allowed) end
  local params = {}
  for i, name in ipairs(route.names) do
    params[name] = search[i]
  end
  req.params = params
  return route.app(req)
end

---@param router tw.Router
local function dispatcher(router)
  local root, exact = router.root, router.exact
  ---@async
  ---@param req tw.Request
  return function(req)
    local segments = rawget(req, "escaped") and escaped_segments(req)
    local routes = not segments and exact[req.path]
    local route = routes and routes[req.method]
    if route then return route.app(req) end
    return search_tree(root, req, segments or split(req.path))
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
  for _, segment in ipairs(split(pattern)) do
    local kind = ({ [":"] = "parameter", ["*"] = "rest" })[segment:sub(1, 1)]
    local children, key = kind and node or node.literals, kind or segment
    if kind then names[#names + 1] = segment == "*" and segment or segment:sub(2) end
    children[key] = children[key] or new_node()
    node = children[key]
  end
  method = method:upper()
  if node.routes[method] then error(("%s %s has a route already"):format(method, pattern), 2) end
  node.routes[method] = { app = app, names = names }
  if #names == 0 then self.exact[pattern] = node.routes end
  return self
end

for _, method in ipairs { "get", "head", "post", "put", "patch", "delete", "options" } do
  rawset(Router, method, function(self, pattern, app) return self:route(method, pattern, app) end)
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
