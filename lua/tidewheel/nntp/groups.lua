--- Listings that range over groups (RFC 3977 sections 7.3, 7.4 and 7.6, RFC 6048).
local Article = require "tidewheel.news.mail.article"
local access = require "tidewheel.nntp.access"
local arguments = require "tidewheel.nntp.arguments"
local pages = require "tidewheel.nntp.pages"
local wildmat = require "tidewheel.core.wildmat"

local LIST_FOLLOWS = "215 List follows"
local BAD_TIME = "501 That is not a date and a time"
local BAD_WILDMAT = "501 That is not a wildmat"

---@type table<string, tw.nntp.Command>
local commands = {}

---Iterates over lists, perhaps empty ones, of the groups that match and that the client may read.
---@param conn tw.Nntp
---@param pattern string
---@return async fun(): tw.news.Group[]?
local function batches(conn, pattern)
  local store, after = conn["tw.store"], "" ---@type tw.news.Store, string?
  local is_name = Article.is_group_name(pattern) -- some readers ask for each of theirs in turn

  ---@async
  return function()
    if not after then return nil end
    local candidates, wanted = is_name and { store:group(pattern) } or store:groups(after), {}
    after = not is_name and candidates[1] and candidates[#candidates].name or nil
    for _, group in ipairs(candidates) do
      local matches = wildmat.match(pattern, group.name)
      if matches and access.allows(conn, "read", group.name) then wanted[#wanted + 1] = group end
    end
    return wanted
  end
end

---Answers with a line for each group that `describe` gives one for.
---@async
---@param conn tw.Nntp
---@param status string
---@param pattern? string
---@param describe fun(group: tw.news.Group, conn: tw.Nntp): string?
local function list(conn, status, pattern, describe)
  if pattern and not wildmat.is_valid(pattern) then return BAD_WILDMAT end
  local next_batch = batches(conn, pattern or "*")

  ---@async
  local function next_page()
    local groups, lines = next_batch(), {}
    for _, group in ipairs(groups or {}) do
      lines[#lines + 1] = describe(group, conn)
    end
    return groups and table.concat(lines)
  end
  return status, pages.begin(next_page)
end

local function posting_status(group, conn) return conn["tw.options"].posting and group.status or "n" end

local function one_line(text) return (text:gsub("%c", " ")) end

local function active(group, conn)
  return ("%s %d %d %s\r\n"):format(group.name, group.high, group.low, posting_status(group, conn))
end

local function counts(group, conn)
  local status = posting_status(group, conn)
  return ("%s %d %d %d %s\r\n"):format(group.name, group.high, group.low, group.count, status)
end

local function creation(group)
  return ("%s %d %s\r\n"):format(group.name, group.created, one_line(group.creator))
end

local function description(group)
  return ("%s\t%s\r\n"):format(group.name, one_line(group.description))
end

---@return tw.nntp.Command
local function lister(status, describe)
  ---@async
  return function(conn, pattern) return list(conn, status, pattern, describe) end
end

commands["LIST"] = lister(LIST_FOLLOWS, active)
commands["LIST ACTIVE [wildmat]"] = lister(LIST_FOLLOWS, active)
commands["LIST ACTIVE.TIMES [wildmat]"] = lister(LIST_FOLLOWS, creation)
commands["LIST COUNTS [wildmat]"] = lister(LIST_FOLLOWS, counts)
commands["LIST NEWSGROUPS [wildmat]"] = lister(LIST_FOLLOWS, description)
commands["XGTITLE [wildmat]"] = lister("282 Descriptions follow", description)

local function not_kept() return "503 That list is not kept" end
commands["LIST DISTRIB.PATS"] = not_kept
commands["LIST DISTRIBUTIONS"] = not_kept
commands["LIST MODERATORS"] = not_kept
commands["LIST MOTD"] = not_kept
commands["LIST SUBSCRIPTIONS [wildmat]"] = not_kept

commands["NEWGROUPS date time [zone] [distributions]"] = function(conn, ...)
  local since = arguments.time(...)
  if not since then return BAD_TIME end
  local function if_new(group) return group.created >= since and active(group, conn) or nil end
  return list(conn, "231 New groups follow", nil, if_new)
end

commands["NEWNEWS wildmat date time [zone] [distributions]"] = function(conn, pattern, ...)
  local since = arguments.time(...)
  if not since then return BAD_TIME end
  if not wildmat.is_valid(pattern) then return BAD_WILDMAT end
  local store, next_batch = conn["tw.store"], batches(conn, pattern)
  local groups, rest = {}, nil ---@type tw.news.Group[]?, function?

  ---A page of the group under way, or the first of the next group's, or else the next groups.
  ---@async
  local function next_page()
    local text = rest and rest()
    if text or not groups then return text end
    while groups[1] do
      local group = table.remove(groups, 1)
      local first = store:first_since(group.name, since)
      if first then
        text, rest = pages.of_range(store, store.ids, group.name, first, group.high)
        return text
      end
    end
    groups = next_batch()
    return groups and ""
  end
  return "230 New articles follow", pages.begin(next_page)
end

return commands
