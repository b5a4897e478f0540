--- holds.lua CALL BYTES prints the longest time, in microseconds, for which one call on that much
--- input keeps another fiber from running. A server and its client share the loop, so both count.
local client = require "tidewheel.http.client"
local crypto = require "tidewheel.crypto"
local frame = require "tidewheel.frame"
local http = require "tidewheel.http"
local json = require "tidewheel.json"
local schema = require "tidewheel.schema"
local sqlite = require "tidewheel.sqlite"
local tw = require "tidewheel"
local websocket = require "tidewheel.websocket"

local name, size = arg[1], math.tointeger(arg[2])

local ROW_BYTES = 64 -- as JSON

local function make_rows()
  local rows = {}
  for i = 1, size // ROW_BYTES do
    rows[i] = { id = 100000 + i, port = ("Quay <%d> & co"):format(i), height = i / 8 + 0.01 }
  end
  return rows
end

local function make_text() return json.encode(make_rows()) end

local function serve(app)
  local server = assert(http.listen("127.0.0.1:0", http.max_body(size * 4, app)))
  return "://" .. server.address .. "/"
end

local function request(app, options)
  local url = "http" .. serve(app)
  return function() assert(assert(client.post(url, options)).status == 200) end
end

local function bind(fn, ...)
  local given = table.pack(...)
  return function() return assert(fn(table.unpack(given, 1, given.n))) end
end

local function sent_as(content_type, body)
  return { headers = { ["content-type"] = content_type }, body = body }
end

local Rows = frame.list(
  frame.u32,
  frame.record { { "id", frame.u32 }, { "port", frame.bytes(frame.u8) }, { "height", frame.f64 } }
)

---Each prepares its input, and returns the call to time.
local calls = {}

function calls.json_encode() return bind(json.encode, make_rows()) end
function calls.json_decode() return bind(json.decode, make_text()) end
function calls.digest() return bind(crypto.digest, "sha256", make_text()) end
function calls.base64() return bind(crypto.from_base64, crypto.base64(make_text())) end
function calls.seal() return bind(crypto.seal, crypto.token(), make_text()) end
function calls.frame_encode() return bind(Rows.encode, Rows, make_rows()) end
function calls.frame_decode() return bind(Rows.decode, Rows, Rows:encode(make_rows())) end
function calls.offload() return bind(tw.offload, "table", "unpack", { make_rows() }) end

function calls.json_request()
  local options = sent_as("application/json", make_text())
  return request(function(req) return http.json(#req:json()) end, options)
end

function calls.json_response()
  local text = make_text()
  local url = "http" .. serve(function() return 200, nil, text end)
  return function() assert(assert(client.get(url)):json()) end
end

function calls.form()
  local options = sent_as("application/x-www-form-urlencoded", "a=" .. http.escape(make_text()))
  return request(function(req) return http.json(#req:form({ max_text = size * 4 }).a) end, options)
end

function calls.upload()
  local head = '--b\r\ncontent-disposition: form-data; name="a"; filename="a"\r\n\r\n'
  local options = sent_as("multipart/form-data; boundary=b", head .. make_text() .. "\r\n--b--\r\n")
  return request(function(req) return http.json(req:form().a.size) end, options)
end

function calls.gzip()
  local text = make_text()
  return request(
    http.gzip(function() return http.html(text) end),
    { headers = { ["accept-encoding"] = "gzip" } }
  )
end

function calls.template()
  local page =
    http.template "<% for _, row in ipairs(rows) do %><p><%= row.id %> <%= row.port %><% end %>"
  return bind(page, { rows = make_rows() })
end

function calls.schema()
  local fields = { id = schema.integer(), port = schema.string(), height = schema.number() }
  return bind(schema.accept, schema.list { of = schema.record { fields = fields } }, make_rows())
end

function calls.websocket()
  local options, text = { max_message = size * 2, max_spool = size * 2 }, make_text()
  local url = "ws" .. serve(http.websocket(function(ws) ws:send(ws:receive()) end, options))
  return function()
    local ws <close> = assert(websocket.connect(url, options))
    assert(ws:send(text))
    assert(ws:receive() == text)
  end
end

function calls.sqlite()
  local db = assert(sqlite.open ":memory:")
  local sql = [[WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $1)
    SELECT i AS id, 'Quay <' || i || '> & co' AS port, i / 8.0 AS height FROM n]]
  return function()
    local _db <close> = db
    assert(db:query(sql, size // ROW_BYTES))
  end
end

tw.run(function()
  local call, longest = calls[name](), 0
  collectgarbage()
  local last = tw.now()
  local timed = tw.fiber(call)
  repeat
    tw.await_sleep(0)
    local now = tw.now()
    longest, last = math.max(longest, now - last), now
  until timed:is_done()
  timed:await()
  print(longest * 1000)
  os.exit(true) -- the servers are still listening
end)
