--- Conditional GET and HEAD (RFC 9110 section 13).
local time_in = require("tidewheel.http.message.fields").time

local conditions = {}

local function lists(field, etag, strong)
  if field == etag or field == "*" then return true end
  for weak, tag in field:gmatch '(/?)("[^"]*")' do
    if tag == etag and not (strong and weak ~= "") then return true end
  end
  return false
end

---The status that the request's conditions call for in place of the content, if any.
---@param req tw.Request
---@param etag string # with its quotes
---@param modified? integer # Unix time
---@return 304|412|nil
function conditions.check(req, etag, modified)
  local headers = req.headers
  if headers["if-match"] then
    if not lists(headers["if-match"], etag, true) then return 412 end
  elseif modified and modified > (time_in(headers["if-unmodified-since"]) or modified) then
    return 412
  end
  if headers["if-none-match"] then return lists(headers["if-none-match"], etag) and 304 or nil end
  -- Not "no later than": a file that is put back to an older version has changed too.
  return modified and modified == time_in(headers["if-modified-since"]) and 304 or nil
end

---False if the client's part is of another version, so that it needs the whole.
---@param req tw.Request
---@param etag string
---@param modified? integer # if a date can tell the versions apart
---@return boolean
function conditions.allow_range(req, etag, modified)
  local field = req.headers["if-range"]
  if not field or field:find '"' then return not field or field == etag end
  return modified ~= nil and time_in(field) == modified
end

return conditions
