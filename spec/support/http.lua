--- A strict HTTP/1.1 client over a peer, and a way to serve an app to it.
local http2 = require "spec.support.http2"
local tidewheel_http = require "tidewheel.http"

local http = {}

---Serves `app` on an ephemeral port for the length of the spec: peer, listener.
function http.serve(t, app, options)
  if t.http2 then return http2.serve(t, app, options) end
  local listener = t:own(tidewheel_http.listen("127.0.0.1:0", app, options))
  return t:connect(listener, options and options.tls and true), listener
end

---As `serve`, with a healthy client that keeps asking the same listener for a path of its own, over
---HTTP/1.1: peer, healthy client, listener.
function http.serve_watched(t, app, options)
  local client, listener = http.serve(t, function(req)
    if req.path == "/healthy" then return 200 end
    return app(req)
  end, options)
  local exchange = require("spec.support.bystander").http "/healthy"
  return client, t:bystander(listener, exchange, { tls = options and options.tls }), listener
end

---Turns an `it` from spec.support.loop into one that runs its body again with `t.http2` set. Then
---`serve` gives an HTTP/2 client, which the functions here take as they do a peer.
function http.both_versions(it)
  return function(name, body)
    it(name, body)
    it(name .. " (HTTP/2) #optional", function(t)
      t.http2 = true
      body(t)
    end)
  end
end

---The text of a request head. `line` is "METHOD target"; the rest are field lines.
function http.head(line, ...)
  return table.concat({ line .. " HTTP/1.1", "Host: example.org", ... }, "\r\n") .. "\r\n\r\n"
end

---The text of a request with a Content-Length body.
function http.post(target, body, ...)
  return http.head("POST " .. target, "Content-Length: " .. #body, ...) .. body
end

---Reads a response head: { status, reason, headers }. Repeated fields are joined by LF.
function http.read_head(client)
  if client.in_turn then return client:in_turn(client.head) end
  local line = assert(client:read_line(), "the input ended before a response")
  local status, reason = line:match "^HTTP/1%.[01] (%d%d%d) (.*)$"
  assert(status, "not a status line: " .. line)
  local response = { status = tonumber(status), reason = reason, headers = {} }
  while true do
    line = assert(client:read_line(), "the input ended inside a response head")
    if line == "" then return response end
    local name, value = line:match "^([%w%p]-): ?([^\r\n\0]*)$"
    name = assert(name, "not a field line: " .. line):lower()
    response.headers[name] = response.headers[name] and response.headers[name] .. "\n" .. value
      or value
  end
end

local function read_chunks(client)
  local pieces = {}
  repeat
    local line = assert(client:read_line(), "the input ended before the last chunk")
    local size = tonumber(assert(line:match "^%x+$", "not a chunk size: " .. line), 16)
    pieces[#pieces + 1] = client:read(size)
    assert(client:read(2) == "\r\n", "a chunk does not end in CRLF")
  until size == 0
  return table.concat(pieces)
end

---Reads a whole response: its head, and `body`.
function http.read(client)
  if client.in_turn then return client:in_turn(client.response) end
  local response = http.read_head(client)
  local length, coding = response.headers["content-length"], response.headers["transfer-encoding"]
  assert(not (length and coding), "both Content-Length and Transfer-Encoding")
  if response.status < 200 or response.status == 204 or response.status == 304 then
    response.body = ""
  elseif coding then
    assert(coding == "chunked", "unknown transfer coding: " .. coding)
    response.body = read_chunks(client)
  elseif length then
    response.body = client:read(tonumber((assert(length:match "^%d+$", "bad length: " .. length))))
  else
    response.body = client:read_all()
  end
  return response
end

---Sends `text` and reads the response.
function http.exchange(client, text)
  assert(client:write(text))
  return http.read(client)
end

function http.get(client, target, ...)
  return http.exchange(client, http.head("GET " .. target, ...))
end

return http
