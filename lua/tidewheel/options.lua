--- The options of listeners, outgoing connections and TLS, whatever the protocol.
local schema = require "tidewheel.schema"
local variables = require "tidewheel.schema.variables"

local options = {}

local IDENTITY = {
  cert = schema.path {
    "A PEM file: the certificate, then its chain",
    required = true,
    mistaken = { "certificate", "certfile", "crt" },
  },
  key = schema.path {
    "A PEM file with the private key",
    shown = "`cert`",
    mistaken = { "keyfile", "private_key" },
  },
  pending = schema.boolean {
    "[Start without `cert`](certificates.md#before-the-first-certificate) while its folder is empty",
    shown = "`false`",
  },
}

local function protocol_name(name)
  return #name >= 1 and #name <= 255 and name or nil, "must be 1 to 255 bytes long"
end

local TLS = schema.merge(IDENTITY, {
  ca = schema.path "A PEM file of roots or intermediates. Clients need a certificate from one",
  verify = schema.choice {
    '`"optional"` only asks for the client\'s certificate',
    of = { true, false, "optional" },
    shown = "`true` with `ca`",
  },
  hosts = schema.map {
    'Further certificates, chosen by SNI: `["*.example.org"] = { cert =, key = }`',
    of = schema.record { fields = IDENTITY },
  },
  min_version = schema.choice {
    "The oldest version of TLS that is spoken",
    of = { "1.2", "1.3" },
    default = "1.2",
    mistaken = { "protocols", "ssl_protocols", "version", "minimum_version" },
  },
  alpn = schema.list { "Protocol names, best first", of = schema.string { check = protocol_name } },
  mode = schema.choice { of = { "server", "client" } },
})

options.TLS_SERVER = schema.record {
  "Speak TLS from the first byte: see [TLS](#tls)",
  fields = TLS,
  mistaken = { "ssl", "https", "tls_cert", "cert", "certificate", "ssl_certificate" },
  check = function(tls) return (tls.ca or not tls.verify) and tls or nil, "has verify but no ca" end,
}

options.TLS_CLIENT = schema.record {
  fields = schema.merge(TLS, {
    cert = schema.path(),
    verify = schema.boolean(),
    host = schema.string(),
  }),
  mistaken = options.TLS_SERVER.mistaken,
  check = function(tls)
    if tls.pending then return nil, "has pending, which is only for a server" end
    return (tls.cert or not tls.key) and tls or nil, "has a key but no cert"
  end,
}

---For a protocol that upgrades in place to put in its schema.
options.STARTTLS = schema.derive(options.TLS_SERVER, {
  "Offer to upgrade with these [TLS](#tls) options",
  mistaken = { "startssl" },
})

local function check_address(address)
  local port = tonumber(address:match "^.*:(%d+)$")
  if address:find "^unix:." or address:find "^systemd:." or (port and port <= 65535) then
    return address
  end
  return nil, ('must be "host:port", "[::1]:port" or "unix:/path", not "%s"'):format(address)
end

options.ADDRESS = schema.string { check = check_address }

local function check_network(text)
  local ok = pcall(require("tidewheel.internal.net.networks").matcher, text)
  return ok and text or nil, 'must be an IP address, a network such as "192.0.2.0/24", or "unix:"'
end

options.NETWORK = schema.string { check = check_network }

options.PROXIES = schema.list {
  of = options.NETWORK,
  check = function(list) return list[1] and list or nil, "must name at least one address" end,
}

---`listen` and `protocol` are the configuration's, which has dealt with them by now.
---@type tw.Fields
options.LISTEN = {
  listen = schema.string {
    '`"host:port"`, `"[::1]:port"`, `"unix:/path"` or `"systemd:NAME"`',
    shown = "required",
  },
  protocol = schema.any { "A built-in protocol's name, or code", shown = "required" },
  tls = options.TLS_SERVER,
  proxy_protocol = schema.derive(options.PROXIES, {
    "The addresses whose connections begin with a [PROXY header](cluster.md#the-proxy-protocol)",
  }),
  limits = schema.table "This server's [limits](#limits)",
  access_log = schema.path {
    'The [access log](observing.md#access-logs): a file, `"stdout"` or `"stderr"`',
    check = variables.refuse "name one file",
  },
  access_log_format = schema.choice {
    "The form of its lines",
    of = { "text", "json" },
    shown = "`log_format`",
  },
}

---@type tw.Fields
options.CONNECT = {
  protocol = schema.any(),
  tls = schema.either {
    of = { schema.boolean(), options.TLS_CLIENT },
    mistaken = options.TLS_SERVER.mistaken,
  },
  timeout = schema.duration { default = "30s" },
  limits = schema.table(),
}

return options
