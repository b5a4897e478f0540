--- Makes the global `ngx`, with what OpenResty's client libraries use. They run as they would in
--- one of its timers: with cosockets, and without a request.
local common = require "tidewheel.compat.common"
local json = require "tidewheel.json"
local log = require "tidewheel.log"
local tw = require "tidewheel"

tw.patch_stdlib() -- lua-resty-http reads bodies in coroutines of its own

---@type table<string, any>
local ngx = {
  config = { subsystem = "http", ngx_lua_version = 10023, nginx_version = 1022001, debug = false },
  null = json.null,
  re = require "tidewheel.compat.ngx.re",
  socket = require "tidewheel.compat.ngx.socket",
  time = function() return os.time() end,
  update_time = function() end, -- the time is never stale
}

for name, helper in pairs(require "tidewheel.compat.ngx.text") do
  ngx[name] = helper
end

function ngx.get_phase() return tw.current() and "timer" or "init" end

---@async
function ngx.sleep(seconds) tw.await_sleep(seconds * 1000) end

local epoch = 0

---Lua's wall clock has only whole seconds. The monotonic clock gives the fraction, and is set
---again whenever it leaves the wall clock's second.
function ngx.now()
  local elapsed, second = tw.now() / 1000, os.time()
  epoch = math.min(math.max(epoch + elapsed, second), second + 0.999) - elapsed
  return math.floor((epoch + elapsed) * 1000 + 0.5) / 1000
end

local LEVELS = { "STDERR", "EMERG", "ALERT", "CRIT", "ERR", "WARN", "NOTICE", "INFO", "DEBUG" }
for i, name in ipairs(LEVELS) do
  ngx[name] = i - 1
end

ngx.OK, ngx.ERROR, ngx.AGAIN, ngx.DONE, ngx.DECLINED = 0, -1, -2, -4, -5

-- Were one missing, a library would compare a status with nil and never find it.
local STATUSES = [[
  CONTINUE=100 SWITCHING_PROTOCOLS=101 OK=200 CREATED=201 ACCEPTED=202 NO_CONTENT=204
  PARTIAL_CONTENT=206 SPECIAL_RESPONSE=300 MOVED_PERMANENTLY=301 MOVED_TEMPORARILY=302 SEE_OTHER=303
  NOT_MODIFIED=304 TEMPORARY_REDIRECT=307 PERMANENT_REDIRECT=308 BAD_REQUEST=400 UNAUTHORIZED=401
  PAYMENT_REQUIRED=402 FORBIDDEN=403 NOT_FOUND=404 NOT_ALLOWED=405 NOT_ACCEPTABLE=406
  REQUEST_TIMEOUT=408 CONFLICT=409 GONE=410 UPGRADE_REQUIRED=426 TOO_MANY_REQUESTS=429 CLOSE=444
  ILLEGAL=451 INTERNAL_SERVER_ERROR=500 NOT_IMPLEMENTED=501 METHOD_NOT_IMPLEMENTED=501
  BAD_GATEWAY=502 SERVICE_UNAVAILABLE=503 GATEWAY_TIMEOUT=504 VERSION_NOT_SUPPORTED=505
  INSUFFICIENT_STORAGE=507]]
for name, status in STATUSES:gmatch "(%S+)=(%d+)" do
  ngx["HTTP_" .. name] = tonumber(status)
end

function ngx.log(level, ...)
  local parts = table.pack(...)
  for i = 1, parts.n do
    parts[i] = parts[i] == ngx.null and "null" or tostring(parts[i])
  end
  local ours = level <= ngx.ERR and "error"
    or level == ngx.WARN and "warn"
    or level == ngx.NOTICE and "info"
    or "debug"
  log.write(ours, table.concat(parts))
end

-- Libraries take references to these as they load, so only using one raises.
local REQUEST, REPLY = "use the request that your app is given", "return a reply from your app"

for name, remedy in pairs {
  say = REPLY,
  print = REPLY,
  flush = REPLY,
  eof = REPLY,
  send_headers = REPLY,
  cookie_time = "use http.cookie",
  today = "use os.date",
  localtime = "use os.date",
  utctime = "use os.date",
  exit = "use http.fail",
  exec = "call the other app",
  redirect = "use http.redirect",
} do
  ngx[name] = common.lacking("ngx." .. name, remedy)
end

for name, remedy in pairs {
  req = REQUEST,
  resp = REPLY,
  location = "call the other app, or use tidewheel.http.client",
  thread = "use tw.nursery",
  timer = "use tw.fiber, tw.ticker or tw.service",
  worker = "use tw.service for background work",
} do
  local function member(_, key) return common.lacking(("ngx.%s.%s"):format(name, key), remedy) end
  ngx[name] = setmetatable({}, { __index = member })
end

for name, remedy in pairs {
  var = REQUEST,
  header = REPLY,
  ctx = "use a field of the request, or tw.fiber_local",
  shared = "use tidewheel.shared",
} do
  local refuse = common.lacking("ngx." .. name, remedy)
  ngx[name] = setmetatable({}, { __index = refuse, __newindex = refuse, __pairs = refuse })
end

for name, loader in pairs(require "tidewheel.compat.ngx.modules") do
  package.preload[name] = package.preload[name] or loader
end

setmetatable(ngx, {
  __newindex = function(_, name, value)
    if name == "status" then common.lacking("ngx.status", REPLY)() end
    rawset(ngx, name, value)
  end,
})

rawset(_G, "unpack", table.unpack) -- as in Lua 5.1
rawset(_G, "ngx", ngx)

return ngx
