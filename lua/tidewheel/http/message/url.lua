--- Putting text into URLs, and sending a client to one.
local reply = require "tidewheel.http.server.reply"
local wire = require "tidewheel.core.http"

local url = { escape = wire.escape }

local function percent(char) return ("%%%02X"):format(char:byte()) end

---The path of a request as it was sent, and its query with the "?", or "".
---@param req tw.Request
---@return string path, string query
function url.split(req) return req.target:gsub("^%a+://[^/?]*", ""):match "^([^?]*)(.*)" end

---Spaces and letters beyond ASCII are escaped. A control character is an error, as in any header.
---@param location string
---@param status? integer # 303, which has the client use GET
---@param given? tw.Headers
---@return integer status, tw.Headers headers, string body
function url.redirect(location, status, given)
  if type(location) ~= "string" then error("a redirect's location must be a string", 2) end
  if type(status) == "table" then error("http.redirect takes the status, then the headers", 2) end
  local code, headers, body = reply.status(status or 303, nil, given)
  headers.location = location:gsub("[ \128-\255]", percent)
  return code, headers, body
end

---Redirects to the same path with a slash. The location is relative, so whatever the path holds
---it names no other host, and a proxy's prefix is kept.
---@param req tw.Request
---@return integer status, tw.Headers headers, string body
function url.add_slash(req)
  local path, query = url.split(req)
  return url.redirect("./" .. path:match "^.*/(.*)" .. "/" .. query, 301)
end

return url
