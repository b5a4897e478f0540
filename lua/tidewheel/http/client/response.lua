--- The response that a client's caller sees.
local misuse = require "tidewheel.http.message.misuse"
local wire = require "tidewheel.core.http"

---@class tw.Response
---@field status integer
---@field url string # that gave it, after any redirects
---@field headers table<string, string> # by lower-case name; repeats are joined
---@field body? string # unless it is streamed
---@field conn? tw.Connection # after a 101, and the caller's to close
---@field ["tw.head"] string # the status line and header lines
---@field ["tw.call"]? tw.Call # while it is streamed
---@field ["tw.max_body"] number
---@operator call: string?
local methods = {}

---@param name string
---@return string?
function methods:header(name)
  if not (self and self["tw.head"]) then misuse("response", "header") end
  return wire.field(self["tw.head"], name:lower())
end

---Each value of a header by itself, as set-cookie needs.
---@param name string
---@return string[]
function methods:header_all(name)
  if not (self and self["tw.head"]) then misuse("response", "header_all") end
  local values = wire.kept_fields(self["tw.head"], {})[name:lower()]
  return type(values) == "table" and values or { values }
end

---The next piece of a streamed body, or nil at its end.
---@async
---@return string? piece
---@return string? message # if it has failed instead
---@return string? code
function methods:read()
  if not (self and self["tw.head"]) then misuse("response", "read") end
  if not self["tw.call"] then error("read: ask for the response with stream = true", 2) end
  return self["tw.call"]:read(self["tw.max_body"])
end

---@return any value
---@return string? message
---@return string? code # "bad_json"
function methods:json()
  if not (self and self["tw.head"]) then misuse("response", "json") end
  if not self.body then error("json: the body of a streamed response must be read", 2) end
  return require("tidewheel.json").decode(self.body)
end

---Gives up on what is left of a streamed body.
function methods:close()
  if not (self and self["tw.head"]) then misuse("response", "close") end
  if self["tw.call"] then self["tw.call"]:close() end
end

local Response = { __name = "tw.Response", __close = methods.close }

function Response.__index(response, key)
  if key ~= "headers" then return methods[key] end
  response.headers = wire.fields(response["tw.head"])
  return response.headers
end

---As `read`, but a failure raises. So it can be looped over, or be the body of a reply.
---@async
---@param response tw.Response
function Response.__call(response)
  local piece, problem = methods.read(response)
  if problem then error(problem, 2) end
  return piece
end

return Response
