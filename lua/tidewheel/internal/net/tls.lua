--- TLS options, checked and turned into contexts that connections share.
local core = require "tidewheel.core"
local rules = require "tidewheel.options"
local schema = require "tidewheel.schema"
local system = require "tidewheel.core.system"

local SERVER = schema.derive(rules.TLS_SERVER, { required = true })
local CLIENT = schema.derive(rules.TLS_CLIENT, { required = true })

local tls = {}

---@class tw.TlsIdentity
---@field cert? string # a PEM file: the certificate, then its chain
---@field key? string # a PEM file; `cert` if absent
---@field pending? boolean # a server does without `cert` while that file's folder is empty

---@class tw.TlsOptions: tw.TlsIdentity
---@field ca? string # a PEM file. With one, a server demands a client certificate signed by it
---@field verify? boolean|"optional"
---@field min_version? "1.2"|"1.3"
---@field alpn? string[] # best first
---@field hosts? table<string, tw.TlsIdentity> # a server's further certificates, by name
---@field host? string # the name that a client sends and verifies
---@field mode? "server"|"client" # for start_tls

local function verification(options, server)
  if options.verify == false or (server and not options.ca) then return "none" end
  return options.verify == "optional" and "optional" or "required"
end

local function alpn_list(names)
  local list = ""
  for _, name in ipairs(names or {}) do
    list = list .. ("s1"):pack(name)
  end
  return list
end

---Stands for the text of a certificate that has yet to be issued.
local PENDING = "\0pending"

local FILE_KINDS = { cert = "certificate", key = "key", ca = "CA file" }

---@type table<string, tw.Pem|false> # false for a pending certificate
local pinned = {}

---The names in `hosts`, sorted so that the same fault is named each time.
local function host_names(options)
  local names = {}
  for name in pairs(options.hosts or {}) do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

local function folder_of(path) return path:match "^(.*/)" or "./" end

---Only an empty folder counts. So a mistyped folder is an error at once, and a mistyped file name
---is one as soon as the certificate has come.
---@param identity tw.TlsIdentity
local function is_pending(identity)
  if identity.pending ~= true or type(identity.cert) ~= "string" then return false end
  local list = require("tidewheel.core.disk").list
  local ok, is_empty = pcall(function()
    for _ in list(folder_of(identity.cert)) do -- luacheck: ignore 512
      return false
    end
    return true
  end)
  return ok and is_empty
end

local function pin_identity(identity, read)
  if type(identity) ~= "table" then return end
  for _, field in ipairs { "ca", "cert", "key" } do
    local path = identity[field]
    if type(path) == "string" and pinned[path] == nil then
      local text = read(path, field == "cert" and is_pending(identity) and PENDING or nil)
      pinned[path] = text and text ~= PENDING and core.tls_pem(path, text)
    end
    if field == "cert" and pinned[path] == false then return end -- so its key is not there either
  end
end

---From now on the files in the options count as holding what `read` gives, whatever happens to them
---on disk. It passes over what the check of the options will refuse.
---@param options any
---@param read fun(path: string, otherwise?: string): string?
---@param expiries tw.Expiries # gets each certificate's
function tls.pin(options, read, expiries)
  local function pin(identity)
    pin_identity(identity, read)
    local pem = type(identity) == "table" and pinned[identity.cert]
    local left = pem and core.tls_seconds_left(pem)
    if left then expiries[identity.cert] = os.time() + left end
    if pem == false and type(identity) == "table" then expiries[identity.cert] = false end
  end
  pin(options)
  local hosts = type(options) == "table" and options.hosts
  for _, identity in pairs(type(hosts) == "table" and hosts or {}) do
    pin(identity)
  end
end

---@return tw.Pem? pem # nil too if the options name no such file
---@return string? problem
local function load(identity, field)
  local path = identity[field]
  if not path or pinned[path] then return pinned[path] or nil end
  local file <close>, reason = io.open(path, "rb")
  local text
  if file then
    text, reason = file:read "a"
  end
  if text then return core.tls_pem(path, text) end
  local problem = ("cannot use the %s %s: %s"):format(
    FILE_KINDS[field],
    path,
    file and reason or tostring(reason):sub(#path + 3)
  )
  if field ~= "cert" or not identity.pending then return nil, problem end
  return nil,
    ("%s (pending allows that only while %s is an empty folder)"):format(problem, folder_of(path))
end

---@return tw.Pem? cert # nil too if it is pending
---@return tw.Pem? key
---@return string? problem
local function load_pair(identity)
  local known = pinned[identity.cert]
  if identity.pending and known == false or not known and is_pending(identity) then return end
  local cert, problem = load(identity, "cert")
  if not cert then return nil, nil, problem end
  local key
  key, problem = load(identity, "key")
  return cert, key or cert, problem
end

local function add_host(context, name, identity)
  local cert, key, problem = load_pair(identity)
  if problem or not (cert and key) then return problem end
  return (select(2, core.tls_add_host(context, name, cert, key)))
end

---@return tw.TlsContext? context
---@return string? problem
local function create(options, server, verify, alpn)
  local ca, bad_ca = load(options, "ca")
  local cert, key, problem = load_pair(options)
  if bad_ca or problem then return nil, bad_ca or problem end
  local context
  context, problem = core.tls_context(server, verify, alpn, options.min_version, cert, key, ca)
  for _, name in ipairs(host_names(options)) do
    problem = problem or add_host(context, name, options.hosts[name])
  end
  return not problem and context or nil, problem
end

---What tells one context from another, and what shows that its files have changed.
local function fingerprint(options)
  local names, versions = {}, {}
  local function add(name, identity)
    names[#names + 1] = identity.pending and name .. "?" or name
    for field in pairs(FILE_KINDS) do
      local path = identity[field]
      local file = path and pinned[path] == nil and system.stat(path)
      names[#names + 1] = path or ""
      versions[#versions + 1] = file and ("%d %d %d"):format(file.inode, file.size, file.mtime_ns)
        or nil
    end
  end
  add(options.min_version or "", options)
  for _, name in ipairs(host_names(options)) do
    add(name, options.hosts[name])
  end
  return table.concat(names, "\0"), table.concat(versions, "\0")
end

---@type table<string, { version: string, context: tw.TlsContext }>
local cache = {}

---Equal options give the same context, which is what lets sessions resume. Raises on a mistake in
---the options; a file that cannot be used is an expected failure.
---@param options tw.TlsOptions
---@param server boolean
---@return tw.TlsContext? context
---@return string? message
---@return string? code
function tls.context(options, server)
  options = schema.check(server and SERVER or CLIENT, options, "tls")
  local verify, alpn = verification(options, server), alpn_list(options.alpn)
  local files, version = fingerprint(options)
  local key = table.concat({ tostring(server), verify, alpn, files }, "\0")
  if cache[key] and cache[key].version == version then return cache[key].context end

  local context, problem = create(options, server, verify, alpn)
  if not context then return nil, problem, "tls" end
  cache[key] = { version = version, context = context }
  return context
end

---The name that a client is to verify.
---@param options tw.TlsOptions
---@param address string # as dialled
---@return string
function tls.host(options, address)
  local host = options.host
  if not host and not address:find "^unix:" then host = address:match "^%[?(.-)%]?:%d+$" end
  if not host and options.verify == false then host = "localhost" end
  -- To OpenSSL a leading dot is any subdomain. A trailing one is not sent (RFC 6066 section 3).
  host = host and #host <= 254 and host:match "^([^.].-)%.?$"
  return host or error("tls.host must name the server", 0)
end

return tls
