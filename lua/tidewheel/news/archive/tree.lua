--- A thread in reading order: each reply under its parent, and a patch series in its own order.
local core = require "tidewheel.core"
local summary = require "tidewheel.news.archive.summary"

local MAX_MESSAGES = 5000 -- that are put in order together; a longer thread is several such trees
local MAX_FOR_TITLE = 200
local STEP = 128 -- summaries that are read without giving others a turn

---@class tw.archive.Node: tw.archive.Summary
---@field parent? tw.archive.Node # the nearest of its ancestors that is there
---@field replies? tw.archive.Node[]
---@field depth integer

---@class tw.archive.Tree
---@field nodes tw.archive.Node[] # in reading order
---@field position integer # of the article that was asked for
---@field earlier? integer # an article in the tree before this one
---@field later? integer # and the first in the tree after it

local tree = {}

---A subject without what replying and a list's software add to it. A patch's tag stays.
---@param subject string
---@return string
function tree.topic(subject)
  local at = 1
  subject = subject:lower()
  while true do
    local word, after = subject:match("^%s*(%a%a%a?)%s?[%[%d%]]*:()", at)
    local is_prefix = word and (" re aw sv vs fw fwd odp "):find(" " .. word .. " ", 1, true)
    local tag, after_tag = subject:match("^%s*%[([^%]%d]*)%]()", at)
    local is_list_tag = tag and not tag:find "patch" and not tag:find "rfc"
    if not (is_prefix or is_list_tag) then return (subject:sub(at):gsub("%s+", "")) end
    at = is_prefix and after or after_tag
  end
end

---From "[PATCH v2 03/12]": what the patches of one series have in common, and the 3.
---@return string? series, integer? place
local function series_of(node)
  local before, place, total = node.subject:match "^(%[[^:/]-)%f[%d](%d%d?%d?%d?)/(%d+)[^%]]*%]"
  if not before then return nil end
  return before .. total .. node.name, tonumber(place, 10)
end

---Siblings stay as they came, except that a series is together, where its first patch came.
---@param siblings tw.archive.Node[]
local function sort(siblings)
  if not siblings[2] then return end
  local starts, ranks = {}, {}
  for index, node in ipairs(siblings) do
    local series, place = series_of(node)
    if series then starts[series] = starts[series] or index end
    ranks[node] = (starts[series] or index) << 32 | (place or 0) << 16 | index
    core.pace()
  end
  table.sort(siblings, function(a, b) return ranks[a] < ranks[b] end)
end

---Follows the links towards a node's root, and shortens them for the next search.
local function root_of(above, node)
  while above[node] do
    above[node] = above[above[node]] or above[node]
    node = above[node]
  end
  return node
end

---@async
---@return tw.archive.Node[] roots
local function link(nodes)
  local by_id, above, roots = {}, {}, {}
  for _, node in ipairs(nodes) do
    by_id[node.id] = node
  end
  for _, node in ipairs(nodes) do
    local parent = by_id[node.references:match "^.*(<[^<>]+>)"]
    for id in (parent and "" or node.references):gmatch "<[^<>]+>" do
      parent = by_id[id] or parent
    end
    if parent and root_of(above, parent) ~= node then -- or the references go round in a circle
      node.parent, above[node], parent.replies = parent, parent, parent.replies or {}
    end
    table.insert(node.parent and parent.replies or roots, node)
    core.pace()
  end
  return roots
end

---@async
---@param view tw.archive.View
---@param numbers integer[]
---@return tw.archive.Node[]
local function in_order(view, numbers)
  local nodes = {}
  for first = 1, #numbers, STEP do
    local some = table.move(numbers, first, first + STEP - 1, 1, {})
    local items = summary.by_number(view, some)
    for _, number in ipairs(some) do
      nodes[#nodes + 1] = items[number]
    end
    core.pace()
  end
  local ordered, waiting = {}, {}
  local function add_waiting(siblings, depth)
    sort(siblings)
    for index = #siblings, 1, -1 do
      waiting[#waiting + 1], siblings[index].depth = siblings[index], depth
    end
  end
  add_waiting(link(nodes), 0)
  while waiting[1] do
    local node = table.remove(waiting)
    ordered[#ordered + 1] = node
    if node.replies then add_waiting(node.replies, node.depth + 1) end
  end
  return ordered
end

---@async
---@param view tw.archive.View # with a number
---@return tw.archive.Tree? # nil if the article is gone
function tree.of(view)
  local found, numbers = { later = 1 }, {}
  repeat
    found.earlier = numbers[#numbers]
    numbers = view.store:thread(view.group.name, view.number, found.later, MAX_MESSAGES + 1, 1)
    found.later, numbers[MAX_MESSAGES + 1] = numbers[MAX_MESSAGES + 1], nil
    core.pace()
  until not found.later or found.later > view.number
  found.nodes = in_order(view, numbers)
  for position, node in ipairs(found.nodes) do
    if node.number == view.number then found.position = position end
  end
  return found.position and found
end

---The article that gives a thread its title. Mail comes in any order, so it need not be the first.
---@async
---@param view tw.archive.View
---@param number integer # any in the thread
---@return tw.archive.Summary?
function tree.head(view, number)
  return in_order(view, view.store:thread(view.group.name, number, 1, MAX_FOR_TITLE, 1))[1]
end

return tree
