--- Selecting a group, moving about in it, and fetching articles (RFC 3977 sections 6.1 and 6.2).
local access = require "tidewheel.nntp.access"
local arguments = require "tidewheel.nntp.arguments"
local choice = require "tidewheel.nntp.choice"
local pages = require "tidewheel.nntp.pages"

local NO_SUCH_GROUP = "411 No such group"
local ZERO = ("0"):byte()

---@type table<string, tw.nntp.Command>
local commands = {}

---Rights come first, so that the answer does not tell whether a hidden group exists.
---@async
---@param conn tw.Nntp
---@return tw.news.Group? group, string status
local function look_up(conn, name)
  if not access.allows(conn, "read", name) then return nil, access.refusal(conn, NO_SUCH_GROUP) end
  local group = conn["tw.store"]:group(name)
  if not group then return nil, NO_SUCH_GROUP end
  return group, ("211 %d %d %d %s"):format(group.count, group.low, group.high, name)
end

---@param conn tw.Nntp
---@param group tw.news.Group
local function enter(conn, group)
  conn["tw.group"], conn["tw.current"] = group.name, group.count > 0 and group.low or nil
end

commands["GROUP group"] = function(conn, name)
  local group, status = look_up(conn, name)
  if group then enter(conn, group) end
  return status
end

commands["LISTGROUP [group [range]]"] = function(conn, name, range)
  local first, last = arguments.range(range or "-")
  if not (first and last) then return "501 That is not a range" end
  if not (name or conn["tw.group"]) then return choice.NO_GROUP end
  local group, status = look_up(conn, name or conn["tw.group"])
  if not group then return status end

  local store = conn["tw.store"]
  local text, rest =
    pages.of_range(store, store.numbers, group.name, first, math.min(last, group.high))
  enter(conn, group)
  return status, text, rest
end

---@param step 1|-1
---@param at_the_end string
---@return tw.nntp.Command
local function move(step, at_the_end)
  ---@async
  return function(conn)
    if not conn["tw.group"] then return choice.NO_GROUP end
    if not conn["tw.current"] then return choice.NO_CURRENT end
    local number, id = conn["tw.store"]:adjacent(conn["tw.group"], conn["tw.current"], step)
    if not number then return at_the_end end
    conn["tw.current"] = number
    return ("223 %d %s"):format(number, id)
  end
end

commands["NEXT"] = move(1, "421 There is no next article")
commands["LAST"] = move(-1, "422 There is no previous article")

---The client's own spelling saves printing the number, unless that has a leading zero.
---@param which? string
local function digits_of(number, which) return which and which:byte() ~= ZERO and which or number end

---@param part tw.news.Part
---@param code string
---@return tw.nntp.Command
local function fetch(part, code)
  ---@async
  return function(conn, which)
    local missing, group, number, _, by_id = choice.resolve(conn, which, arguments.number)
    if not (group and number) then return missing end
    local id, head, body = access.store(conn):article(group, number, part)
    if not id then return missing end
    if not by_id then conn["tw.current"] = number end

    local status = code .. " " .. (by_id and "0" or digits_of(number, which)) .. " " .. id
    if part == "article" then return status, head .. "\r\n", body end
    return status, part == "head" and head or part == "body" and body or nil
  end
end

commands["ARTICLE [number|message-id]"] = fetch("article", "220")
commands["HEAD [number|message-id]"] = fetch("head", "221")
commands["BODY [number|message-id]"] = fetch("body", "222")
commands["STAT [number|message-id]"] = fetch("stat", "223")

return commands
