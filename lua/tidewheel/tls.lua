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

---@class tw.TlsOptions: tw.TlsIdentity
---@field ca? string # a PEM file. With one, a server demands a client certificate signed by it
---@field verify? boolean|"optional"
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

local function create(options, server, verify, alpn)
  local context, problem, code =
    core.tls_context(server, verify, alpn, options.cert, options.key or options.cert, options.ca)
  if not context then return nil, problem, code end
  for name, identity in pairs(options.hosts or {}) do
    local added
    added, problem, code =
      core.tls_add_host(context, name, identity.cert, identity.key or identity.cert)
    if not added then return nil, problem, code end
  end
  return context
end

---What tells one context from another, and what shows that its files have changed.
local function fingerprint(options)
  local names, versions = {}, {}
  local function add(label, path)
    if not path then return end
    local file = system.stat(path)
    names[#names + 1] = label .. "\0" .. path
    versions[#names] = file and ("%d %d %d"):format(file.inode, file.size, file.mtime_ns) or ""
  end
  add("cert", options.cert)
  add("key", options.key)
  add("ca", options.ca)
  for name, identity in pairs(options.hosts or {}) do
    add("cert " .. name, identity.cert)
    add("key " .. name, identity.key)
  end
  table.sort(names)
  table.sort(versions)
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

  local context, problem, code = create(options, server, verify, alpn)
  if context then cache[key] = { version = version, context = context } end
  return context, problem, code
end

---The name that a client is to verify.
---@param options tw.TlsOptions
---@param address string # as dialled
---@return string
function tls.host(options, address)
  local host = options.host
  if not host and not address:find "^unix:" then host = address:match "^%[?(.-)%]?:%d+$" end
  if not host and options.verify == false then host = "localhost" end
  if not host or host == "" or #host > 253 then error("tls.host must name the server", 0) end
  return host
end

return tls
