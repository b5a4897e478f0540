--- The editor at the other end of standard input and output, and the Debug Adapter Protocol's
--- messages to and from it.
local frame = require "tidewheel.frame"
local json = require "tidewheel.json"
local tw = require "tidewheel"

local MAX_HEADER, MAX_BODY = 64 * 1024, 16 * 1024 * 1024

local Header = frame.upto "\r\n\r\n"

---@class tw.DapRequest
---@field seq integer
---@field command string
---@field arguments table

---@class tw.Editor
---@field private input tw.Connection
---@field private output tw.Connection
---@field private seq integer
local Editor = {}
Editor.__index = Editor

local function adopt(fd)
  local conn, problem = tw.adopt(fd, { limits = { send_timeout = false } })
  return conn or error("an editor is expected on standard input and output: " .. problem, 0)
end

---@return tw.Editor
function Editor.open() return setmetatable({ input = adopt(0), output = adopt(1), seq = 0 }, Editor) end

function Editor:__close()
  self.input:close()
  self.output:close()
end

---Never waits. An editor that has stopped reading is taken to have gone.
function Editor:send(message)
  self.seq = self.seq + 1
  message.seq = self.seq
  local body = json.encode_lossy(message)
  if not self.output:try_write("Content-Length: ", #body, "\r\n\r\n", body) then
    self.input:close()
  end
end

---@param name string
---@param body? table
function Editor:event(name, body) self:send { type = "event", event = name, body = body } end

---@param text string
---@param category? "console"|"important"|"stdout"|"stderr"
function Editor:print(text, category)
  self:event("output", { output = text, category = category or "console" })
end

---@param request tw.DapRequest
---@param ok boolean
---@param outcome any # the body, or the error
function Editor:respond(request, ok, outcome)
  local response = { type = "response", request_seq = request.seq, command = request.command }
  response.success, response.body = ok, outcome
  if not ok then
    response.message = tostring(outcome)
    local shown = { id = 1, format = "{text}", variables = { text = response.message } }
    response.body = { error = shown }
  end
  self:send(response)
end

---A null stands for an argument that is left out.
local function without_nulls(value)
  for key, item in pairs(type(value) == "table" and value or {}) do
    value[key] = without_nulls(item)
  end
  if value == json.null then return nil end
  return value
end

---The last length counts, since what comes before it may be left from a malformed message.
---@async
---@return string|false|nil body # false for a malformed message, nil at the end of input
---@return string? problem
function Editor:read_body()
  local header, _, code = self.input:read_frame(Header, MAX_HEADER)
  if code == "too_long" then
    self.input:read(MAX_HEADER // 2)
    return false, "a header must end with an empty line"
  end
  if not header then return nil end
  local length = math.tointeger(tonumber(header:lower():match ".*content%-length: *(%d+)"))
  if not length or length > MAX_BODY then
    return false, "a header must give a Content-Length of up to 16 MiB"
  end
  return (self.input:read(length))
end

---The next request. A malformed message is answered with an error, and passed over.
---@async
---@return tw.DapRequest?
function Editor:receive()
  while true do
    local body, problem = self:read_body()
    if body == nil then return nil end
    local message
    if body then
      message, problem = json.decode(body)
    end
    message = type(message) == "table" and without_nulls(message) or {}
    local request = {
      seq = math.type(message.seq) == "integer" and message.seq or 0,
      command = type(message.command) == "string" and message.command or "",
      arguments = message.arguments or {},
    }
    local is_request = message.type == "request" and request.seq == message.seq
    if is_request and type(request.arguments) == "table" then return request end
    if message.type ~= "response" then
      problem = problem
        or 'a message must have the type "request", a seq, and arguments as an object'
      self:respond(request, false, "malformed message: " .. problem)
    end
  end
end

return Editor
