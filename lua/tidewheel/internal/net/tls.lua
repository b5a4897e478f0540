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

---@type table<string, string>
local pinned = {}

---From now on the file counts as holding `text`, whatever happens to it on disk.
---@param path string
---@param text? string
function tls.pin(path, text) pinned[path] = text end

---The paths in the options, by what each is for. It passes over what their check will refuse.
---@param options any
---@return table<string, string>
function tls.files(options)
  local paths = {}
  local function add(suffix, identity)
    for _, field in ipairs(type(identity) == "table" and { "cert", "key", "ca" } or {}) do
      if type(identity[field]) == "string" then paths[field .. suffix] = identity[field] end
    end
  end
  add("", options)
  local hosts = type(options) == "table" and options.hosts
  for name, identity in pairs(type(hosts) == "table" and hosts or {}) do
    add(" " .. tostring(name), identity)
  end
  return paths
end

local FILE_KINDS = { cert = "certificate", key = "key", ca = "CA file" }

---@return string? text
---@return string? reason
local function read(path)
  if pinned[path] then return pinned[path] end
  local file <close>, problem = io.open(path, "rb")
  if file then return file:read "a" end
  return nil, problem and problem:sub(#path + 3)
end

local function create(options, server, verify, alpn)
  local pems, paths, labels = {}, tls.files(options), {}
  for label in pairs(paths) do
    labels[#labels + 1] = label
  end
  table.sort(labels) -- so that the same fault is named each time
  for _, label in ipairs(labels) do
    local path = paths[label]
    local text, reason = read(path)
    if not text then
      local kind = FILE_KINDS[label:match "%a+"]
      return nil, ("cannot use the %s %s: %s"):format(kind, path, reason), "tls"
    end
    pems[label] = { path, text }
  end

  local context, problem, code =
    core.tls_context(server, verify, alpn, pems.cert, pems.key or pems.cert, pems.ca)
  if not context then return nil, problem, code end
  for name in pairs(options.hosts or {}) do
    local cert = pems["cert " .. name]
    local added
    added, problem, code = core.tls_add_host(context, name, cert, pems["key " .. name] or cert)
    if not added then return nil, problem, code end
  end
  return context
end

---What tells one context from another, and what shows that its files have changed.
local function fingerprint(options)
  local names, versions = {}, {}
  for label, path in pairs(tls.files(options)) do
    local file = not pinned[path] and system.stat(path)
    names[#names + 1] = label .. "\0" .. path
    versions[#names] = file and ("%d %d %d"):format(file.inode, file.size, file.mtime_ns) or ""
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
  -- To OpenSSL a leading dot is any subdomain. A trailing one is not sent (RFC 6066 section 3).
  host = host and #host <= 254 and host:match "^([^.].-)%.?$"
  return host or error("tls.host must name the server", 0)
end

return tls
