--- Mboxes of articles from any groups: the results of a search, and threads that span groups.
local downloads = require "tidewheel.news.archive.downloads"
local gzip = require "tidewheel.http.middleware.gzip"
local mbox = require "tidewheel.news.mail.mbox"
local tw = require "tidewheel"

---Gives a number and its group, or nil at the end.
---@alias tw.archive.NextPlace async fun(): integer?, string?

local mailboxes = {}

---The view of one article. An archive's pages take it as they would a request's own.
---@param view tw.archive.View
---@param place tw.news.Place
---@return tw.archive.View? # nil if its group is hidden or gone
function mailboxes.view_of(view, place)
  local group = view.group ---@type tw.news.Group|false|nil
  if not group or group.name ~= place.group then
    view.known = view.known or {}
    group = view.known[place.group] or view.shows(place.group) and view.store:group(place.group)
    view.known[place.group] = group
  end
  return group and setmetatable({ group = group, number = place.number }, { __index = view }) or nil
end

---Iterates over a thread. Without a group of its own, `view` follows crossposts into the threads of
---other groups, since the patches of a series often go to different lists.
---@param view tw.archive.View
---@param start tw.news.Place
---@param taken table<string, true> # the threads to leave out; it gains these
---@return tw.archive.NextPlace
function mailboxes.thread(view, start, taken)
  local waiting, ids, next_number, group = { start }, {}, function() end, ""
  ---@async
  local function enter(place)
    local first = view.store:thread(place.group, place.number, 1, 1, 1)[1]
    local name = first and place.group .. ":" .. first
    local article = name and not taken[name] and mailboxes.view_of(view, place)
    if not article then return end
    taken[name], group, next_number = true, place.group, downloads.thread_numbers(article)
  end
  ---@async
  local function is_new(number)
    local id = view.store:article(group, number, "stat")
    if not id or ids[id] then return false end
    ids[id] = true
    for _, place in ipairs(view.store:find(id) or {}) do
      waiting[#waiting + 1] = place.group ~= group and place or nil
    end
    return true
  end
  ---@async
  return function()
    while true do
      local number = next_number()
      if number and (view.group or is_new(number)) then return number, group end
      if not number and not waiting[1] then return nil end
      if not number then
        next_number = function() end
        enter(table.remove(waiting))
      end
      tw.pace()
    end
  end
end

---@param view tw.archive.View
---@param name string # of the file, which is gzipped if this ends in ".gz"
---@param next_place tw.archive.NextPlace
function mailboxes.reply(view, name, next_place)
  local pieces = mbox.pieces(view.store, nil, next_place)
  if not name:find "%.gz$" then return 200, downloads.as_file(name, "application/mbox"), pieces end
  return 200, downloads.as_file(name, "application/gzip"), gzip.body(pieces)
end

return mailboxes
