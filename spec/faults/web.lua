--- An app, and the exchanges with it that HTTP/1.1, HTTP/2 and the proxy have in common.
local bytes = require "spec.support.bytes"
local http = require "spec.support.http"
local sweep = require "spec.faults.sweep"
local zlib = require "zlib"

local web = { SERVER = [[{ listen = "127.0.0.1:0", protocol = "http", app = "app.lua" }]] }

local BODY, FILE = bytes.noise(40000), bytes.noise(150000)

web.FILES = {
  ["public/file.bin"] = FILE,
  ["app.lua"] = [[
local http, json = require "tidewheel.http", require "tidewheel.json"
local app = http.router()
app:post("/users/:id", function(req)
  return http.json { req.params.id, req.query.q, req.headers["x-name"], req:json().list }
end)
app:post("/echo", function(req) return 200, {}, req:body() end)
app:get("/pieces", http.gzip(function()
  local count = 0
  return 200, { ["content-type"] = "text/plain" }, function()
    count = count + 1
    return count <= 3 and tostring(count):rep(2000) or nil
  end
end))
app:get("/file.bin", http.static "public")
return app
]],
}

---The body of a reply with status 200. A server's error is a clear failure; any other misleads.
function web.body_of(response)
  assert(response.status < 500)
  sweep.expect("200", tostring(response.status))
  return response.body
end

function web.json(client)
  local request = http.post(
    "/users/7?q=a%20b",
    '{"list":[1,2.5,"x"]}',
    "X-Name: reader",
    "Content-Type: application/json"
  )
  sweep.expect('["7","a b","reader",[1,2.5,"x"]]', web.body_of(http.exchange(client, request)))
end

function web.body(client)
  sweep.expect(BODY, web.body_of(http.exchange(client, http.post("/echo", BODY))))
end

function web.file(client) sweep.expect(FILE, web.body_of(http.get(client, "/file.bin"))) end

function web.pieces(client)
  local response = http.get(client, "/pieces", "Accept-Encoding: gzip")
  local ok, text, ended = pcall(zlib.inflate(), web.body_of(response))
  if not (ok and ended) then sweep.wrong "a whole reply holds a part of a gzip stream" end
  sweep.expect(("1"):rep(2000) .. ("2"):rep(2000) .. ("3"):rep(2000), text)
end

---A case for `sweep.specs`.
function web.case(exchange, ...)
  return { server = web.SERVER, files = web.FILES, exchange = exchange, calls = { ... } }
end

return web
