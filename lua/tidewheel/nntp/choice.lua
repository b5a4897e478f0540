--- The three ways to name articles: by message-id, by number or range, and by saying nothing.
local Article = require "tidewheel.news.mail.article"
local access = require "tidewheel.nntp.access"

local choice = {
  NO_GROUP = "412 No group is selected",
  NO_CURRENT = "420 There is no current article",
  NO_NUMBER = "423 No article has such a number",
  NO_ID = "430 No article has that message-id",
}

---Lists may each keep their own text under one id, so the selected group's comes first.
---@async
---@param conn tw.Nntp
---@return tw.news.Place?
local function readable_place(conn, id)
  local readable
  for _, place in ipairs(conn["tw.store"]:find(id) or {}) do
    if place.group == conn["tw.group"] then return place end
    readable = readable or access.allows(conn, "read", place.group) and place or nil
  end
  return readable
end

---Says where to look, and what to answer if nothing is there or there is nowhere to look.
---@async
---@param conn tw.Nntp
---@param which? string # the command's argument
---@param parse fun(text: string): integer?, integer? # reads a number, or a range
---@return string missing
---@return string? group, integer? first, integer? last
---@return boolean? by_id
function choice.resolve(conn, which, parse)
  local group = conn["tw.group"]
  if not which then
    local current = conn["tw.current"]
    if not group then return choice.NO_GROUP end
    return choice.NO_CURRENT, current and group, current, current
  end

  local first, last = parse(which)
  if first then return group and choice.NO_NUMBER or choice.NO_GROUP, group, first, last end

  if not Article.is_message_id(which) then
    return "501 That is neither a number nor a message-id"
  end
  local place = readable_place(conn, which)
  if not place then return choice.NO_ID end
  return choice.NO_ID, place.group, place.number, place.number, true
end

return choice
