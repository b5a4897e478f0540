-- `tls.ca` is trusted as it stands, whether or not it names a root.
local certs = require "spec.support.certs"
local files = require "spec.support.files"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local protocols = require "spec.support.protocols"
local tw = require "tidewheel"

local it = loop.wrap(it)

---The identity of `host` under that intermediate, alone and with each length of chain.
local function identities(t, host, issuer)
  local chain = { certs.intermediate(issuer), certs.ca() }
  local list = { certs.issue(host, nil, issuer) }
  for i, path in ipairs(chain) do
    list[i + 1] = { cert = t:file(files.read(list[i].cert) .. files.read(path)), key = list[1].key }
  end
  return list
end

describe("a ca that names an intermediate", function()
  for issuer, trusted in pairs { staff = true, guests = false } do
    local verb = trusted and "admits its own " or "refuses a sibling's "

    it(verb .. "clients", function(t)
      local tls = certs.server { ca = certs.intermediate "staff" }
      local listener = t:listen(http.protocol, {
        tls = tls,
        app = function(req) return 200, {}, req.conn:tls_info().peer_subject end,
      })
      for _, ann in ipairs(identities(t, "ann", issuer)) do
        local url = "https://" .. listener.address
        local result = process.curl("--cacert", certs.ca(), "-E", ann.cert, "--key", ann.key, url)
        assert.equal(trusted and "CN=ann" or "", result.stdout)
      end
    end)

    it(verb .. "servers", function(t)
      for _, identity in ipairs(identities(t, "localhost", issuer)) do
        local listener = t:listen(protocols.Echo, { tls = identity })
        local conn <close>, _, code =
          tw.connect(listener.address, { tls = { ca = certs.intermediate "staff" } })
        assert.same({ trusted, not trusted and "tls" or nil }, { conn ~= nil, code })
      end
    end)
  end
end)
