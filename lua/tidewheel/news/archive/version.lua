--- What tells one state of a group from another, for all that is made from the whole of it.
local conditions = require "tidewheel.http.message.conditions"

local version = {}

---Numbers are never used again, so the highest and the count between them show any change.
---@param group tw.news.Group
---@return string
function version.of(group) return ("%x.%x.%x"):format(group.created, group.high, group.count) end

---Adds an ETag, and gives the status if the client's copy is current.
---@param view tw.archive.View
---@param headers tw.Headers
---@return integer? status
function version.check(view, headers)
  local etag = '"' .. version.of(view.group) .. '"'
  headers.etag = "W/" .. etag
  return conditions.check(view.req, etag)
end

return version
