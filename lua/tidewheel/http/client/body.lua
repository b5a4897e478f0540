--- Reading a response's body: as a request's is read, or up to the end of the connection.
local RequestBody = require "tidewheel.http.server.body"
local wire = require "tidewheel.core.http_client"

local PIECE = 64 * 1024

---@class tw.ResponseBody: tw.Http1Body
---@field until_close boolean
local Body = setmetatable({}, RequestBody)
Body.__index = Body

---@param conn tw.Connection
---@param length integer
---@param limits table
---@return tw.ResponseBody
function Body.new(conn, length, limits)
  local body = RequestBody.new(conn, length, false, limits) --[[@as tw.ResponseBody]]
  body.until_close = length == wire.UNTIL_CLOSE
  return setmetatable(body, Body)
end

---Only an orderly end will do: a reset, or TLS that is not closed, may have cut the body short.
---@async
---@param conn tw.Connection
local function read_or_end(conn)
  local piece, _, code = conn:read_some(PIECE)
  return piece or code == "eof" and ""
end

---Raises as a request's body does.
---@async
---@param max_body number
---@param whole? boolean
---@return string?
function Body:read(max_body, whole)
  if self.done or not self.until_close then return RequestBody.read(self, max_body, whole) end
  local piece = self:await(read_or_end)
  self.announced, self.done = self.announced + #piece, piece == ""
  if self.announced > max_body then self:fail(413) end
  return not self.done and piece or nil
end

return Body
