local certs = require "spec.support.certs"
local client_side = require "spec.support.http"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local tw = require "tidewheel"
local websocket = require "spec.support.websocket"

local it = loop.wrap(it)

local function answer(t, options, request, listener_options)
  local app = http.router():websocket("/", websocket.echo, options)
  return client_side.exchange(client_side.serve(t, app, listener_options), request)
end

local function ask(t, options, ...) return answer(t, options, websocket.request("/", ...)) end

describe("the WebSocket handshake", function()
  it("proves that the key was read", function(t)
    local response = ask(t)
    assert.same(
      { 101, websocket.ACCEPT },
      { response.status, response.headers["sec-websocket-accept"] }
    )
  end)

  it("tells a plain request, or another version, what is needed", function(t)
    local request = websocket.request "/"
    for _, other in ipairs {
      client_side.head "GET /",
      request:gsub("Version: 13", "Version: 8"),
      request:gsub("keep%-alive, Upgrade", "keep-alive"),
      (request:gsub("HTTP/1.1", "HTTP/1.0")),
    } do
      local response = answer(t, nil, other)
      assert.same({ 426, "13" }, { response.status, response.headers["sec-websocket-version"] })
    end
    assert.equal(400, answer(t, nil, (request:gsub(websocket.KEY, "c2hvcnQ="))).status)
  end)

  it("lets in only the server's own pages", function(t)
    for origin, status in pairs {
      ["http://example.org"] = 101,
      ["HTTPS://Example.org:443"] = 101,
      ["http://example.org:8080"] = 403,
      ["http://example.org.example.net"] = 403,
      ["http://example.org@example.net"] = 403,
      ["null"] = 403,
      [""] = 403,
    } do
      assert.same({ origin, status }, { origin, ask(t, nil, "Origin: " .. origin).status })
    end
    local from_clear = websocket.request("/", "Origin: http://example.org")
    assert.equal(403, answer(t, nil, from_clear, { tls = certs.server() }).status)
  end)

  it("lets in the origins that it is given", function(t)
    local options = { origins = { "https://App.example.net/" } }
    assert.equal(101, ask(t, options, "Origin: https://app.example.net").status)
    assert.equal(101, ask(t, options, "Origin: http://example.org").status)
    assert.equal(403, ask(t, options, "Origin: http://app.example.net").status)
    assert.equal(101, ask(t, { origins = "*" }, "Origin: null").status)
  end)

  it("picks the server's best subprotocol, or none", function(t)
    local function agreed(offer)
      local response = ask(t, { protocols = { "v2", "v1" } }, "Sec-WebSocket-Protocol: " .. offer)
      return response.headers["sec-websocket-protocol"]
    end
    assert.same({ "v2", "v1" }, { agreed "v1, v2", agreed "v0,v1", agreed "V2" })
  end)

  it("takes the first valid offer of compression", function(t)
    local function agreed(offer, options)
      local response = ask(t, options, "Sec-WebSocket-Extensions: " .. offer)
      return response.headers["sec-websocket-extensions"]
    end
    local plain = "permessage-deflate; server_no_context_takeover; client_no_context_takeover"
    assert.equal(plain, agreed "x-other, permessage-deflate; client_max_window_bits")
    assert.equal(plain, agreed "permessage-deflate; server_max_window_bits=7, permessage-deflate")
    assert.equal(
      plain .. "; server_max_window_bits=10",
      agreed 'permessage-deflate;server_max_window_bits="10"'
    )
    assert.is_nil(agreed "permessage-deflate; unknown")
    assert.is_nil(agreed "permessage-deflate; server_max_window_bits")
    assert.is_nil(agreed "permessage-deflate; client_max_window_bits; client_max_window_bits")
    assert.is_nil(agreed("permessage-deflate", { compress = false }))
  end)

  it("stays as ws.request, with whatever middleware has added", function(t)
    local function seen(amend)
      local sockets = tw.channel(1)
      local accept = http.websocket { init = function(ws) sockets:put(ws) end }
      local function app(req)
        local status, headers, handler = accept(req)
        amend(req)
        return status, headers, handler
      end
      client_side.exchange(
        client_side.serve(t, app),
        websocket.request("/a%20b?c=d", "X-Tide: ebb")
      )
      return (sockets:get())
    end
    local ws = seen(function() end)
    ws.own = 1
    local req = ws.request
    assert.same(
      { "GET", "/a b", "d", "ebb" },
      { req.method, req.path, req.query.c, req:header "x-tide" }
    )
    assert.equal(req, ws.request)
    assert.equal("ann", seen(function(asked) asked.user = "ann" end).request.user)
    assert.equal("/new", seen(function(asked) asked.path = "/new" end).request.path)
    ws = seen(function() end)
    ws.request = nil
    assert.is_nil(ws.request)
  end)

  it("names a mistake in the route", function()
    assert.matches("handler must be", loop.raised(http.websocket, {}))
    assert.matches("max_message", loop.raised(http.websocket, print, { max_size = 1 }))
    assert.matches(
      "must be an origin",
      loop.raised(http.websocket, print, { origins = { "example.org" } })
    )
  end)
end)
