--- `http.hosts`: an app that picks another by the request's host name.
local reply = require "tidewheel.http.server.reply"
local tw = require "tidewheel"

local MAX_NAME = 253

local function is_pattern(name)
  return name == "*" or name:find "^%[[%x:.]+%]$" or name:gsub("^%*%.", ""):find "^[%w_][%w._-]*$"
end

---A name wins over the longest `"*.suffix"`, and that over `"*"`.
---@param by_name table<string, tw.App>
---@param extra? nil # is refused
---@return tw.App
return function(by_name, extra)
  if extra then error('hosts takes one table: put the app for any other host under "*"', 2) end
  local apps = {}
  for name, app in pairs(by_name) do
    if type(name) ~= "string" or not is_pattern(name) then
      error(('hosts: "%s" is not a name without a port, "*.name" or "*"'):format(name), 0)
    end
    if not tw.is_callable(app) then error(("hosts: %s needs an app"):format(name), 0) end
    local host = name:lower():gsub("%.$", "")
    if apps[host] then
      error(
        ("hosts: %s is named twice (case and a last dot do not count): keep one"):format(host),
        0
      )
    end
    apps[host] = app
  end

  local function find(host)
    if apps[host] or #host > MAX_NAME then return apps[host] end
    for dot in host:gmatch "()%." do
      local app = apps["*" .. host:sub(dot)]
      if app then return app end
    end
  end

  ---@async
  return function(req)
    local app = find(req.host) or apps["*"]
    if not app then return reply.status(421) end
    return app(req)
  end
end
