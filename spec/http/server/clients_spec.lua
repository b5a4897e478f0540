-- The same app through real clients.
local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local upstream = require "spec.support.upstream"

local it = loop.wrap(it)

local PAGE = [[<!doctype html><body><script>
fetch("/sum", { method: "POST", body: "[20, 22]" })
  .then((reply) => reply.json())
  .then((answer) => { document.body.textContent = "sum=" + answer.sum })
</script>]]

local app = http.router()
app:get("/", function() return 200, { ["content-type"] = "text/html" }, PAGE end)
app:post("/echo", function(req) return 200, {}, req:body() end)
app:post("/sum", function(req)
  local terms = req:json()
  return http.json { sum = terms[1] + terms[2] }
end)

describe("a real client", function()
  it("curl reuses its connection, after HEAD too", function(t)
    local url = upstream.app(t, app)
    local result = process.curl("-I", "-w", "connects=%{num_connects}\n", url, url)
    assert.matches("connects=1\n.*connects=0\n$", result.stdout)
  end)

  it("curl uploads in chunks after a 100", function(t)
    local body = bytes.noise(300000)
    local result = process.curl(
      "-v",
      "-H",
      "Transfer-Encoding: chunked",
      "-H",
      "Expect: 100-continue",
      "--data-binary",
      "@" .. t:file(body),
      upstream.app(t, app) .. "/echo"
    )
    assert.matches("< HTTP/1.1 100 Continue", result.stderr)
    bytes.assert_equal(body, result.stdout)
  end)

  it(
    "Chromium loads a page over TLS and posts JSON from it",
    function(t)
      assert.matches(
        "sum=42",
        process.chromium(
          upstream.app(t, app, { tls = certs.server() }),
          "--ignore-certificate-errors"
        )
      )
    end
  )
end)
