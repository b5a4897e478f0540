--- Conditional requests for what is made from a whole group.
local conditions = require "tidewheel.http.message.conditions"

---Adds an ETag, and gives the status if the client's copy is current. Numbers are never used again,
---so the highest and the count between them show any change.
---@param view tw.archive.View
---@param headers tw.Headers
---@return integer? status
local function check_version(view, headers)
  local group = view.group
  local etag = ('"%x.%x.%x"'):format(group.created, group.high, group.count)
  headers.etag = "W/" .. etag
  return conditions.check(view.req, etag)
end

return check_version
