--- LuaSec's `ssl.wrap` for the adapter's sockets, on Tidewheel's own TLS.
local common = require "tidewheel.compat.common"
local tcp = require "tidewheel.compat.luasocket.tcp"
local timeouts = require "tidewheel.compat.luasocket.timeouts"

---@class tw.CompatTls: tw.CompatTcp
---@field options tw.TlsOptions
---@field protocol? string
local Tls = {}
for name, method in pairs(tcp.methods) do
  Tls[name] = method
end

function Tls:sni(host) self.options.host = host end

---@async
function Tls:dohandshake()
  local stream = self.stream
  if not stream then return false, "closed" end
  if stream.conn:is_secure() then return not stream.conn:is_closed() end
  local secured, problem = stream:start_tls(self.options, timeouts.once(self))
  if secured and self.protocol == "tlsv1_3" and self:info "protocol" ~= "TLSv1.3" then
    secured, problem = nil, "unsupported protocol"
  end
  if secured then return true end
  self:close()
  return false, problem
end

-- OpenSSL shakes hands at the first read or write, and some libraries count on that.
for _, name in ipairs { "send", "receive" } do
  ---@async
  Tls[name] = function(self, ...)
    if self.stream and not self.stream.conn:is_secure() then
      local secured, problem = self:dohandshake()
      if not secured then return nil, problem end
    end
    return tcp.methods[name](self, ...)
  end
end

function Tls:info(field)
  local session = self.stream and self.stream.conn:tls_info() or {}
  local info = { protocol = session.version, cipher = session.cipher, alpn = session.alpn }
  if field then return info[field] end
  return info
end

function Tls:getalpn() return self:info "alpn" end

for _, name in ipairs { "getpeercertificate", "getpeerchain", "getpeerverification", "getfinished" } do
  Tls[name] = common.lacking("LuaSec's " .. name, 'verify = "peer" checks the chain and the name')
end

local CLASS = tcp.class("SSL connection", Tls)

local function list(value) return type(value) == "table" and value or { value } end

local function refuse(what, remedy) common.lacking("LuaSec's " .. what, remedy)() end

---@param params table # LuaSec's
---@return tw.TlsOptions
local function options_of(params)
  if params.mode ~= "client" then refuse("server mode", "give tls to tw.listen") end
  if params.password then refuse("password", "use a key file that is not encrypted") end
  if params.certificates then refuse("certificates", "give one certificate and its key") end
  if params.dane then refuse("dane", "name the authority in cafile") end
  local verify = false
  for _, flag in ipairs(list(params.verify)) do
    verify = verify or flag ~= "none"
  end
  local folder = verify and not params.cafile and params.capath
  if folder and not folder:find "^/etc/ssl/certs/?$" then
    refuse("capath", "put the authorities in one file, and name it in cafile")
  end
  return {
    verify = verify,
    ca = verify and params.cafile or nil,
    cert = params.certificate,
    key = params.key,
    alpn = params.alpn and list(params.alpn),
  }
end

---Changes LuaSec's module in place. Sockets that are not the adapter's stay with LuaSec.
---@param ssl table
return function(ssl)
  local newcontext, wrap = ssl.newcontext, ssl.wrap
  local params_of = setmetatable({}, { __mode = "k" })

  function ssl.newcontext(params)
    local context, problem = newcontext(params)
    if context then params_of[context] = params end
    return context, problem
  end

  function ssl.wrap(socket, params)
    if getmetatable(socket) ~= tcp.CLASS then return wrap(socket, params) end
    params = type(params) == "table" and params or params_of[params]
    if not params then
      error("ssl.wrap needs parameters, or a context made after the adapter was required", 2)
    end
    local secure = { options = options_of(params), protocol = params.protocol }
    secure.stream, socket.stream = socket.stream, nil
    return setmetatable(secure, CLASS)
  end
end
