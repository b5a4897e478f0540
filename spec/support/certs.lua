--- Certificates from the openssl command, each made on first use.
local files = require "spec.support.files"
local process = require "spec.support.process"

local certs = {}

local folder = files.folder()
local made = {}

local REQUEST = "openssl req -x509 -config /dev/null -days 2 -nodes -newkey ec "
  .. "-pkeyopt ec_paramgen_curve:P-256"

local function make(name, subject, extension, issuer)
  if made[name] then return made[name] end
  local base = folder.path .. "/" .. name:gsub("%W", "_")
  local pair = { cert = base .. ".pem", key = base .. ".key" }
  local argv = {}
  local line = ("%s -subj /CN=%s -addext %s"):format(REQUEST, subject, extension)
    .. (" -out %s -keyout %s"):format(pair.cert, pair.key)
    .. (issuer and (" -CA %s -CAkey %s"):format(issuer.cert, issuer.key) or "")
  for word in line:gmatch "%S+" do
    argv[#argv + 1] = word
  end
  process.output(argv)
  made[name] = pair
  return pair
end

local function authority(name)
  name = name or "trusted-ca"
  return make(name, name, "basicConstraints=critical,CA:TRUE")
end

---The path of an authority's certificate; by default, the one that `issue` uses.
function certs.ca(name) return authority(name).cert end

---Makes an authority that the default one has signed, and returns the path of its certificate.
function certs.intermediate(name)
  return make(name, name, "basicConstraints=critical,CA:TRUE", authority()).cert
end

---A new `{ cert, key }` of paths for `host`, with the fields of `extra` added.
---The certificate for "localhost" also covers 127.0.0.1.
function certs.issue(host, extra, ca_name)
  local names = "subjectAltName=DNS:" .. host .. (host == "localhost" and ",IP:127.0.0.1" or "")
  local pair = make(host .. "@" .. (ca_name or ""), host, names, authority(ca_name))
  local options = { cert = pair.cert, key = pair.key }
  for key, value in pairs(extra or {}) do
    options[key] = value
  end
  return options
end

---TLS options for a server on loopback.
function certs.server(extra) return certs.issue("localhost", extra) end

---A `{ cert, key }` of paths that ran out a day ago.
function certs.expired()
  local pair = certs.server()
  local path = folder.path .. "/expired.pem"
  local sign = { "x509", "-in", pair.cert, "-key", pair.key, "-days", "1", "-out", path }
  process.output { "faketime", "-f", "-2d", "openssl", table.unpack(sign) }
  return { cert = path, key = pair.key }
end

---The path of a file for OPENSSL_CONF that makes one setting for all TLS.
function certs.policy(setting)
  local sections = "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\n"
  return folder:write(setting:gsub("%W", "_") .. ".cnf", sections .. setting .. "\n")
end

return certs
