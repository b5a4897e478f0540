--- What a list shows of an article, from its overview line.
local date = require "tidewheel.news.mail.date"
local decode = require "tidewheel.news.mail.decode"

local MAX_FIELD = 1000 -- of a subject or sender, before decoding

---@class tw.archive.Summary
---@field number integer
---@field subject string
---@field name string # of the sender
---@field time? integer
---@field id string
---@field references string

local summary = {}

---Takes `Name <address>`, `"Name" <address>` and `address (Name)`.
local function name_of(from)
  local name = from:match "^([^<]+)<" or from:match "^[^(]*%((.+)%)$" or from
  name = name:match "^.*%S" or ""
  name = name:find '^".*"$' and name:sub(2, -2):gsub("\\(.)", "%1") or name
  return name ~= "" and name or from ~= "" and from or "(no sender)"
end

---@param view tw.archive.View
---@param number integer
---@return tw.archive.Summary? # nil if the article is gone
function summary.of(view, number)
  local line = view.store:overview(view.group.name, number, number)
  local subject, from, written, id, references = line:match("^%d+" .. ("\t([^\t]*)"):rep(5))
  if not subject then return nil end
  subject = decode.field(subject, MAX_FIELD)
  return {
    number = number,
    subject = subject:find "%S" and subject or "(no subject)",
    name = name_of(decode.field(from, MAX_FIELD)),
    time = date.parse(written),
    id = id,
    references = references,
  }
end

---@param view tw.archive.View
---@param numbers integer[]
---@return tw.archive.Summary[]
function summary.all(view, numbers)
  local list = {}
  for _, number in ipairs(numbers) do
    list[#list + 1] = summary.of(view, number)
  end
  return list
end

---Puts each reply under the nearest of its ancestors in the list, and sets its `depth`.
---@param list tw.archive.Summary[]
---@return table[]
function summary.outline(list)
  local nodes, by_id, roots = {}, {}, {}
  for i, item in ipairs(list) do
    nodes[i] = { item = item }
    by_id[item.id] = nodes[i]
  end
  for _, node in ipairs(nodes) do
    local parent
    for id in node.item.references:gmatch "<[^<>]+>" do
      parent = by_id[id] or parent
    end
    local above = parent
    while above and above ~= node do
      above = above.parent
    end
    node.parent = not above and parent or nil -- unless the references go round in a circle
    table.insert(node.parent or roots, node)
  end

  local ordered = {}
  local function visit(siblings, depth)
    for _, node in ipairs(siblings) do
      ordered[#ordered + 1], node.item.depth = node.item, depth
      visit(node, depth + 1)
    end
  end
  visit(roots, 0)
  return ordered
end

return summary
