--- Ready-made replies, and raising one from deep inside an app.
local system = require "tidewheel.core.system"
local wire = require "tidewheel.core.http"

local ANY_CASE, setmetatable = wire.ANY_CASE, setmetatable

local PLAIN_TEXT = "text/plain; charset=utf-8"

local reply = {}

---Headers in any case, which also mark a reply as made by `reply.status`.
local PLAIN = {}
for name, value in pairs(ANY_CASE) do
  PLAIN[name] = value
end

---Adds the app's headers to a new table of ours, over any of the same name. Blames the app.
---@param headers tw.Headers
---@param given any
---@return tw.Headers
local function with(headers, given)
  if type(given) ~= "table" then error("the headers must be a table, after the status", 3) end
  for name, value in pairs(given) do
    headers[name] = value
  end
  return headers
end

---A plain-text reply that says only what the status means, unless given a message.
---@param status integer
---@param message? string
---@param given? tw.Headers
---@return integer status
---@return tw.Headers headers
---@return string body
function reply.status(status, message, given)
  if type(message) == "table" then error("http.status takes a message, then the headers", 2) end
  local headers = setmetatable({ ["content-type"] = PLAIN_TEXT }, PLAIN)
  if type(given) == "table" then with(headers, given) end
  return status, headers, (message or wire.reason(status)) .. "\n"
end

---The headers of a 503.
reply.TRY_LATER = { ["retry-after"] = "1" }

---Whether a reply is still as `reply.status` made it, so that its body is only a message.
---@return boolean
function reply.is_plain(headers, body)
  return getmetatable(headers) == PLAIN
    and type(body) == "string"
    and headers["content-type"] == PLAIN_TEXT
    and not headers["content-encoding"]
end

---The answer to a method that a path does not have.
---@param method string
---@param allowed string
---@return integer status, tw.Headers headers, string body
function reply.only(method, allowed)
  local status, headers, body = reply.status(method == "OPTIONS" and 204 or 405)
  headers.allow = allowed
  return status, headers, body
end

---@param markup string
---@param status? integer # 200
---@param given? tw.Headers
---@return integer status, tw.Headers headers, string body
function reply.html(markup, status, given)
  if type(status) == "table" then error("http.html takes the status, then the headers", 2) end
  local headers = setmetatable({ ["content-type"] = "text/html; charset=utf-8" }, ANY_CASE)
  return status or 200, given and with(headers, given) or headers, markup
end

local encode -- loaded when first used, as a build may lack the library

---The value often holds what a client has sent, which need not be UTF-8.
---@param value any
---@param status? integer # 200
---@param given? tw.Headers
---@return integer status
---@return tw.Headers headers
---@return string body
function reply.json(value, status, given)
  if type(status) == "table" then
    error("http.json takes the value first, then the status, then the headers", 2)
  end
  if value == nil and type(status) == "string" then
    error("http.json was given a failure: " .. status, 2) -- as by http.json(db:query(...))
  end
  encode = encode or require("tidewheel.json").encode_lossy
  local headers = setmetatable({ ["content-type"] = "application/json" }, ANY_CASE)
  return status or 200, given and with(headers, given) or headers, encode(value)
end

---@class tw.HttpFailure
---@field kind "http"
---@field status integer
---@field message? string
---@field headers? tw.Headers
---@field field? string # the part of the request that is at fault

local Failure = { __name = "tw.HttpFailure" }

---@param failure tw.HttpFailure
function Failure.__tostring(failure)
  return ("HTTP %d: %s"):format(failure.status, failure.message or wire.reason(failure.status))
end

---@return tw.HttpFailure
function reply.failure(status, message, headers, field)
  return setmetatable(
    { kind = "http", status = status, message = message, headers = headers, field = field },
    Failure
  )
end

---Ends the request with a plain-text reply. It is not logged.
---@param status integer
---@param message? string
---@param headers? tw.Headers
function reply.fail(status, message, headers)
  if type(message) == "table" then error("http.fail takes a message, then the headers", 2) end
  error(reply.failure(status, message, headers))
end

---@param err any
---@return boolean
function reply.is_failure(err) return getmetatable(err) == Failure end

---For a `<close>` variable: the body if it can be closed, or else nil.
---@param body any
---@return any
function reply.closable(body)
  local meta = getmetatable(body)
  return type(meta) == "table" and meta.__close and body or nil
end

---@class tw.FileBody
---@field file file*
---@field offset integer
---@field length integer

local FileBody = { __name = "tw.FileBody" }

---@param body tw.FileBody
function FileBody.__close(body) body.file:close() end

---@param body any
---@return boolean
function reply.is_file(body) return getmetatable(body) == FileBody end

---As `reply.file`, for a caller that knows the range to be sound.
---@param file file*
---@param offset integer
---@param length integer
---@return tw.FileBody
function reply.range(file, offset, length)
  return setmetatable({ file = file, offset = offset, length = length }, FileBody)
end

---A body that is sent straight from a file, which the server closes. A path that is not a
---readable file fails the request with 404.
---@param source string|file*
---@param offset? integer # an open file's position, or 0
---@param length? integer # the rest
---@return tw.FileBody
function reply.file(source, offset, length)
  local file = source --[[@as file*]]
  if type(source) == "string" then
    local found = not source:find "\0" and system.stat(source)
    if not found or found.kind ~= "file" then reply.fail(404) end
    file = assert(io.open(source, "rb"))
  end
  offset = offset or file:seek() or 0
  local info = assert(system.stat(file))
  length = length or info.size - offset
  if info.kind ~= "file" or offset < 0 or length < 0 or offset + length > info.size then
    file:close()
    error("a file body must be a range within a regular file", 2)
  end
  return reply.range(file, offset, length)
end

return reply
