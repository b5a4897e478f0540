--- One HTTP/1.1 request and its response, for tests. It raises on a response that is cut short.
local encode_form = require "tidewheel.testing.encode_form"
local wire = require "tidewheel.core.http"

local http = {}

---@class tw.TestRequest
---@field headers? table<string, string|number>
---@field body? string
---@field json? any # sent as the body, with its content-type
---@field form? table<string, any> # the same; a value may be a list, or a tw.TestUpload
---@field tls? tw.TlsOptions

---@class tw.TestUpload
---@field filename string
---@field content string
---@field type? string

---@class tw.TestResponse
---@field status integer
---@field headers table<string, string> # by lower-case name; a repeated one is joined
---@field cookies string[] # the set-cookie lines, which cannot be joined
---@field body string
local Response = { __name = "tw.TestResponse" }
Response.__index = Response

---@return any
function Response:json()
  local value, problem = require("tidewheel.json").decode(self.body)
  if problem then error(problem, 2) end
  return value
end

---@param request tw.TestRequest
---@return string? body, string? media_type
local function body_of(request)
  if request.form then return encode_form(request.form) end
  if request.json == nil then return request.body end
  return require("tidewheel.json").encode(request.json), "application/json"
end

---@param request tw.TestRequest
---@param jar? tw.TestJar
local function format_request(method, target, request, jar)
  local headers = { host = "localhost", connection = "close", cookie = jar and jar:header() }
  local body, media_type = body_of(request)
  headers["content-type"] = media_type
  headers["content-length"] = body and #body
  for name, value in pairs(request.headers or {}) do
    headers[name:lower()] = tostring(value)
  end
  local lines = { ("%s %s HTTP/1.1"):format(method, target) }
  for name, value in pairs(headers) do
    lines[#lines + 1] = name .. ": " .. value
  end
  if table.concat(lines):find "[\r\n]" then
    error("a request's head cannot hold a line break", 0)
  end
  return table.concat(lines, "\r\n") .. "\r\n\r\n", body or ""
end

local function need(bytes, problem)
  return bytes or error("the response was cut short: " .. problem, 0)
end

---@async
---@param client tw.Connection
---@return tw.TestResponse
local function read_head(client)
  local status = tonumber(need(client:read_line()):match "^HTTP/1%.1 (%d%d%d)")
  local headers, cookies = setmetatable({}, wire.ANY_CASE), {}
  local line = need(client:read_line())
  while line ~= "" do
    local name, value = line:match "^([^:]*):%s*(.*)$"
    name = name:lower()
    headers[name] = headers[name] and headers[name] .. ", " .. value or value
    if name == "set-cookie" then cookies[#cookies + 1] = value end
    line = need(client:read_line())
  end
  if status < 200 and status ~= 101 then return read_head(client) end
  return setmetatable(
    { status = status, headers = headers, cookies = cookies, body = "" },
    Response
  )
end

---@async
---@param client tw.Connection
---@return string
function http.read_to_end(client)
  local pieces = {}
  repeat
    local piece = client:read_some()
    pieces[#pieces + 1] = piece
  until not piece
  return table.concat(pieces)
end

---@async
---@param client tw.Connection
local function read_body(client, headers)
  local length, pieces = headers["content-length"], {}
  if length then return need(client:read(math.tointeger(length) or 0)) end
  while headers["transfer-encoding"] == "chunked" do
    local size = tonumber(need(client:read_line()), 16)
    if size == 0 then return table.concat(pieces) end
    pieces[#pieces + 1] = need(client:read(size))
    need(client:read_line())
  end
  return http.read_to_end(client)
end

---@async
---@param client tw.Connection
---@param method string
---@param target string
---@param request tw.TestRequest
---@param jar? tw.TestJar
---@return tw.TestResponse
function http.exchange(client, method, target, request, jar)
  client:write(format_request(method, target, request, jar))
  local response = read_head(client)
  if jar then jar:keep(response.cookies) end
  local status = response.status
  if method ~= "HEAD" and status ~= 101 and status ~= 204 and status ~= 304 then
    response.body = read_body(client, response.headers)
  end
  return response
end

return http
