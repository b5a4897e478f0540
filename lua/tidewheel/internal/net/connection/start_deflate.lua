--- `conn:start_deflate`: compression in place, as in NNTP and IMAP's COMPRESS.
local Connection = require("tidewheel.core").connection

---Flushes, then compresses both directions with raw DEFLATE, inside TLS if that is in use. Unread
---input counts as compressed. Corrupt input ends the connection.
---@async
---@param conn tw.Connection
---@return true? ok
---@return string? message
---@return string? code
return function(conn)
  local deflate = require "tidewheel.core.deflate" -- here, since a build may lack zlib
  local flushed, problem, code = Connection.flush(conn)
  if not flushed then return nil, problem, code end
  return deflate.begin(conn)
end
