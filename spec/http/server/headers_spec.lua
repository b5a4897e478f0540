local client = require "tidewheel.http.client"
local http = require "tidewheel.http"
local json = require "tidewheel.json"
local loop = require "spec.support.loop"
local side = require "spec.support.http"
local tw = require "tidewheel"

local it = loop.wrap(it)

describe("a table of headers", function()
  local function headers_of(t, ...)
    local headers
    local peer = side.serve(t, function(req)
      headers = req.headers
      return 204
    end)
    side.get(peer, "/", ...)
    return headers
  end

  side.both_versions(it)("answers to a name in any case", function(t)
    local long = ("Long-"):rep(20) .. "name"
    local headers = headers_of(t, "X-Tide: high", long .. ": 1")
    assert.same({ "example.org", "high", "1" }, { headers.Host, headers["X-TIDE"], headers[long] })
    assert.same({}, { headers.Absent, headers.absent, headers[1], headers[""] })
  end)

  it("keeps one entry for a name, however it is assigned", function(t)
    local headers = headers_of(t, "X-Tide: high")
    headers["X-Tide"], headers["X-New"], headers.Host = "low", "new", nil
    assert.same({ ["x-tide"] = "low", ["x-new"] = "new" }, headers)
  end)

  it("is plain data still", function(t)
    local headers = headers_of(t)
    assert.equal('{"host":"example.org"}', json.encode(headers))
    assert.same({ "host", "example.org" }, { tw.offload("_G", "next", headers) })
  end)

  it("does the same in a response, from the client, the test kit and the proxy", function(t)
    local function app() return 200, { ["x-tide"] = "high" }, "" end
    local url = "http://" .. t:own(http.listen("127.0.0.1:0", app)).address
    assert.equal("high", client.get(url).headers["X-Tide"])
    assert.equal("high", t:serve_app(app):get("/").headers["X-Tide"])

    local proxy = http.proxy(url)
    local peer = side.serve(t, function(req)
      local status, headers, body = proxy(req)
      headers["X-Tide"] = headers["X-Tide"] .. "er"
      return status, headers, body
    end)
    assert.equal("higher", side.get(peer, "/").headers["x-tide"])
  end)
end)
