--- Gives each ready-made middleware the same form: `http.NAME(options)` is a middleware, and
--- `http.NAME(options, app)` is that app wrapped in it.
local rules = require "tidewheel.http.middleware.rules"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"

---@alias tw.ReadyMiddleware fun(options?: any, app?: tw.App): any

---A file and line, less the folder in which `require` looks, which differs from one machine or
---release to the next.
---@param caller table # from debug.getinfo
local function place_of(caller)
  local path, cut = (caller.source or ""):match "^@(.*)" or tostring(caller.short_src), 0
  for folder in package.path:gmatch "([^;?]*)%?[^;]*" do
    if path:sub(1, #folder) == folder then cut = math.max(cut, #folder) end
  end
  return ("%s:%s"):format(path:sub(cut + 1), caller.currentline)
end

---@param name string # of its rule, and in `tidewheel.http`
---@param make fun(settings: any, where: string): tw.Middleware # `where` is the caller's line
---@return tw.ReadyMiddleware
return function(name, make)
  local rule = schema.derive(rules[name], { required = true })
  return function(options, app)
    if type(app) == "string" then app = nil end -- the second result of `require`
    -- One that needs no options is a middleware itself, as in `app:use(http.request_id)`.
    if rule.default and tw.is_callable(options) and not app then
      options, app = nil, options
    end
    if options == nil and rule.kind == "record" then options = {} end
    local checked, problem = schema.try(rule, options, "http." .. name)
    if checked == nil then error(problem, 2) end
    local wrap = make(checked, place_of(debug.getinfo(2, "Sl") or {}))

    local function middleware(inner)
      if tw.is_callable(inner) then return wrap(inner) end
      error(("http.%s wraps an app, not %s"):format(name, schema.show(inner)), 2)
    end
    if app == nil then return middleware end
    return middleware(app)
  end
end
