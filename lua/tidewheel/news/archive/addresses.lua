--- The addresses that public-inbox gives a message, so that old links and tools go on working.
local downloads = require "tidewheel.news.archive.downloads"
local feeds = require "tidewheel.news.archive.feeds"
local mailboxes = require "tidewheel.news.archive.mailboxes"
local message = require "tidewheel.news.archive.message"
local pages = require "tidewheel.news.archive.pages"
local url = require "tidewheel.http.message.url"

local addresses = {}

---Where a message is shown: in the view's group if it is there, and else in any.
---@async
---@param view tw.archive.View
---@param id string # with or without its angle brackets
---@return tw.news.Place?
function addresses.place_of(view, id)
  local chosen
  for _, place in ipairs(view.store:find(id:find "^<.*>$" and id or "<" .. id .. ">") or {}) do
    if view.group and place.group == view.group.name then return place end
    chosen = chosen or view.shows(place.group) and place or nil
  end
  return chosen
end

local function escape_id(id) return (url.escape(id:match "^<(.*)>$" or id):gsub("%%40", "@")) end

---b4 makes its next request by cutting up this redirect's location, which must be a whole URL.
local function redirect(view, path, status)
  local host, top = view.req.headers.host or "", url.split(view.req):match "^.*/"
  for _ in view.top:gmatch "%.%./" do
    top = top:match "^(.*/).*/" or top
  end
  top = host:find "^[%w.:[%]_-]+$" and view.req.scheme .. "://" .. host .. top or view.top
  return url.redirect(top .. path, status)
end

local function place_in(article) return { group = article.group.name, number = article.number } end

---As in public-inbox it is an mboxrd of one message, which is what lei takes it for.
local function raw(article)
  local numbers = { article.number }
  local function next_place() return table.remove(numbers), article.group.name end
  local status, _, body = mailboxes.reply(article, "raw", next_place)
  local _, headers = downloads.raw(article)
  return headers and status, { ["content-type"] = headers and headers["content-type"] }, body
end

local function thread_mbox(article, view, extension)
  local name = ("%s-%d%s"):format(article.group.name, article.number, extension)
  return mailboxes.reply(view, name, mailboxes.thread(view, place_in(article), {}))
end

---As in public-inbox, the number chooses the part, and the name is only for the browser.
---@async
local function attachment(article, _, path)
  local section = path:match "^[%d.]+"
  local found = message.load(article, article.number)
  for index, part in ipairs(found and found.parts or {}) do
    if part.section == section then return downloads.part(article, index) end
  end
end

---What may follow an id: a pattern for both, and a page or the ending to redirect to.
---@type table[]
local ENDINGS = {
  { "^(.+)/$", pages.message },
  { "^(.+)/raw$", raw },
  { "^(.+)/[Tt]/$", pages.thread },
  { "^(.+)/t(%.mbox%.gz)$", thread_mbox },
  { "^(.+)/t(%.mbox)$", thread_mbox },
  { "^(.+)/t%.atom$", feeds.thread },
  { "^(.+)/(%d[%d.]*%-[^/]+)$", attachment },
  { "^(.+)$", "" },
  { "^(.+)/[Tt]$", "T/" },
  { "^(.+)/[Rf]/?$", "" },
  { "^[mf]/(.-)/?$", "" }, -- as in its first years
  { "^t/(.-)/?$", "T/" },
}

---An id that is pasted into an address is not escaped, so the path is tried as it was sent too.
local function spellings(view, inbox, rest)
  local path, query = url.split(view.req)
  local _, stop = path:find(inbox and "/" .. inbox .. "/" or "/", 1, true)
  local sent = stop and path:sub(stop + 1)
  return { rest, sent ~= rest and sent or nil, sent and query ~= "" and sent .. query or nil }
end

---An id may hold slashes and end with one, so each reading of the path is tried in turn.
---@async
---@param view tw.archive.View # without a group, for all of them
---@param inbox? string # the name in the address, if it has one
---@param rest string # of the path, after that and its slash
function addresses.by_id(view, inbox, rest)
  local list = spellings(view, inbox, rest)
  for index = 1, 3 do
    for _, ending in ipairs(list[index] and ENDINGS or {}) do
      local id, more = list[index]:match(ending[1])
      local place = id and addresses.place_of(view, id)
      local article = place and mailboxes.view_of(view, place)
      if place and article then
        local page = ending[2] ---@type any
        local is_here = not view.group or view.group.name == place.group
        local is_moved = inbox == nil or inbox == "r" or not is_here
        if type(page) ~= "string" and not is_moved then return page(article, view, more) end
        local tail = type(page) == "string" and page or list[index]:sub(#id + 2)
        local path = ("%s/%s/%s"):format(is_moved and place.group or inbox, escape_id(id), tail)
        return redirect(view, path, is_moved and 302 or 301)
      end
    end
  end
end

return addresses
