local bystander = require "spec.support.bystander"
local bytes = require "spec.support.bytes"
local client_of = require "spec.support.http"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"
local zlib = require "zlib"

local it, get = loop.wrap(it), client_of.get

local TEXT, ACCEPT = ("High water. "):rep(100), "Accept-Encoding: gzip"

local function pack(text) return (zlib.deflate(9, 31)(text, "finish")) end

local function answering(t, ...)
  local answer = table.pack(...)
  return client_of.serve(t, http.gzip(function() return table.unpack(answer, 1, 3) end))
end

describe("gzip for replies", function()
  it("is not held up by a long media type, such as an upstream may send", function(t)
    local client = answering(t, 200, { ["content-type"] = ("a"):rep(60000) .. "/json" }, TEXT)
    client:write(client_of.head("GET /", ACCEPT))
    assert.equal("gzip", client_of.read_head(client).headers["content-encoding"])
  end)

  it("is read by curl, from any kind of body", function(t)
    local large, most = bytes.noise(300000), bytes.noise(1 << 20)
    local function once()
      local left = { large }
      return function() return table.remove(left) end
    end
    for expected, body in pairs {
      [TEXT] = TEXT,
      [large .. "s"] = large .. "s",
      [large] = once(),
      [most] = most,
      [most .. "s"] = most .. "s",
      [most .. "f"] = http.file(t:file(most .. "f")),
      [TEXT .. "f"] = http.file(t:file(TEXT .. "f")),
      [large .. "f"] = http.file(t:file(large .. "f")),
    } do
      local _, listener = answering(t, 200, { ["Content-Length"] = #expected }, body)
      local result = process.curl("--compressed", "-v", listener.address)
      assert.matches("< content%-encoding: gzip", result.stderr)
      bytes.assert_equal(expected, result.stdout)
    end
  end)

  it("lets other fibers run between two long bodies", function(t)
    local text, go, turn, turns = TEXT:rep(100), tw.future(), 0, {}
    local waiting = 0
    local app = http.gzip(function()
      waiting = waiting + 1
      if waiting == 3 then go:resolve() end
      go:await()
      return 200, {}, text
    end)
    local _, listener = client_of.serve(t, function(req)
      local status, headers, body = app(req)
      turns[#turns + 1] = turn
      return status, headers, body
    end)
    local clients = { t:connect(listener), t:connect(listener), t:connect(listener) }
    for _, client in ipairs(clients) do
      client:write(client_of.head("GET /", ACCEPT))
    end
    go:await()
    while #turns < 3 do
      turn = turn + 1
      tw.yield()
    end
    assert.is_true(turns[1] < turns[2] and turns[2] < turns[3])
  end)

  it("varies, marks the ETag and leaves the app's table alone", function(t)
    local headers = { ETag = '"1"', Vary = { "cookie" }, ["content-type"] = "image/svg+xml" }
    local client = answering(t, 200, headers, TEXT)
    local packed, plain = get(client, "/", ACCEPT), get(client, "/", ACCEPT .. ";q=0")
    assert.same(
      { '"1+gzip"', "cookie, accept-encoding" },
      { packed.headers.etag, packed.headers.vary }
    )
    assert.same(
      { '"1"', "cookie, accept-encoding", TEXT },
      { plain.headers.etag, plain.headers.vary, plain.body }
    )
  end)

  it("passes over what would gain nothing or must not change", function(t)
    for _, case in ipairs {
      { 200, {}, ("x"):rep(255) },
      { 206, {}, TEXT },
      { 200, { ["content-type"] = "image/png" }, TEXT },
      { 200, { ["Content-Encoding"] = "br" }, TEXT },
      { 200, { ["cache-control"] = "public, No-Transform" }, TEXT },
    } do
      assert.equal(case[3], get(answering(t, table.unpack(case)), "/", ACCEPT).body)
    end
  end)

  it("begins at 256 bytes", function(t)
    local response = get(answering(t, 200, {}, ("x"):rep(256)), "/", ACCEPT)
    assert.equal(("x"):rep(256), (zlib.inflate()(response.body)))
  end)

  it("never makes a body that breaks its length look complete", function(t)
    for _, length in ipairs { #TEXT - 1, #TEXT + 1 } do
      for _, body in ipairs { TEXT, TEXT:gmatch ".+" } do
        local client = answering(t, 200, { ["content-length"] = length }, body)
        local complete, response = pcall(get, client, "/", ACCEPT)
        assert.is_true(not complete or response.status == 500)
      end
    end
    assert.equal(4, #t:logged "content%-length")
    t:expect_log "content%-length"
  end)

  it("sends each piece as it comes, and closes the body when the client leaves", function(t)
    local pieces, closed = tw.channel(1), tw.event()
    local body = setmetatable({}, {
      __call = function() return pieces:get() end,
      __close = function() closed:send() end,
    })
    local client = answering(t, 200, {}, body)
    pieces:put "first"
    client:write(client_of.head("GET /", ACCEPT))
    client_of.read_head(client)
    assert.equal("first", (zlib.inflate()(client:read(tonumber(client:read_line(), 16)))))
    client:reset()
    closed:wait()
  end)
end)

describe("gzip for requests", function()
  local seen
  local app = http.gunzip(function(req)
    local pieces = {}
    seen = 0
    for piece in req.read, req do
      pieces[#pieces + 1], seen = piece, seen + #piece
    end
    return 200, {}, table.concat(pieces)
  end)

  local function send(t, body, coding)
    local field = "Content-Encoding: " .. (coding or "gzip")
    local response = client_of.exchange(client_of.serve(t, app), client_of.post("/", body, field))
    return response.status == 200 and response.body or response.status
  end

  it("inflates every member, up to the body limit", function(t)
    assert.equal("onetwo", send(t, pack "one" .. pack "" .. pack "two", "GZIP"))
    local most = bytes.noise(1 << 19) .. ("x"):rep(1 << 19)
    bytes.assert_equal(most, send(t, pack(most)))
    assert.equal(413, send(t, pack(most .. "x")))
  end)

  it("refuses data that is damaged, cut short or in another coding", function(t)
    assert.equal(400, send(t, pack(TEXT):sub(1, -2)))
    assert.equal(400, send(t, pack(TEXT) .. "junk"))
    assert.equal(415, send(t, TEXT, "br"))
  end)

  it("stops a bomb from curl at the limit, and serves others meanwhile", function(t)
    local bomb, healthy, served_at = t:file(pack(("\0"):rep(10 << 20)):rep(90)), nil, nil
    local inflating = http.gunzip(function(req)
      if req.method == "GET" then return 200, {}, "" end
      seen = 0
      tw.fiber(function()
        healthy:check()
        served_at = seen
      end)
      for piece in req.read, req do
        seen = seen + #piece
      end
    end)
    local _, listener = client_of.serve(t, http.max_body("64MiB", inflating))
    healthy = t:bystander(listener, bystander.http())
    local coding = "Content-Encoding: gzip"
    local result = process.curl("-H", coding, "-T", bomb, "-w", "%{http_code}", listener.address)
    assert.matches("413$", result.stdout)
    assert.is_true(seen > 63 << 20 and seen <= 64 << 20)
    assert.is_true(served_at < seen)
  end)
end)
