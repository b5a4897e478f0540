--- The outline at the top of a thread's page, as lines that know how their lists nest.
local tree = require "tidewheel.news.archive.tree"

---@class tw.archive.Line
---@field node tw.archive.Node
---@field closes integer # how many lists end before it; -1 if it begins one
---@field subject? string # where that changes
---@field is_elsewhere? boolean # it is on an earlier page, and here only as a parent
---@field skipped? integer # how many levels above it are left out

---The earlier pages' messages that this page's answer, from the root down. In reading order they
---are all ancestors of the page's first.
local function parents_elsewhere(nodes)
  local is_wanted, parents = {}, {}
  for _, node in ipairs(nodes) do
    is_wanted[node.parent or node] = true
  end
  local above = nodes[1].parent
  while above do
    if is_wanted[above] or not above.parent then table.insert(parents, 1, above) end
    above = above.parent
  end
  return parents
end

---@param node tw.archive.Node
---@param above? tw.archive.Summary
---@return string?
local function changed_subject(node, above)
  local subject = node.subject
  if not above then return subject end
  local is_plain_reply = subject == above.subject or subject == "Re: " .. above.subject
  return not is_plain_reply and tree.topic(subject) ~= tree.topic(above.subject) and subject or nil
end

---@param nodes tw.archive.Node[] # those of one page
---@param head tw.archive.Summary # whose subject is the page's title
---@return tw.archive.Line[] lines, integer lists_left_open
local function outline(nodes, head)
  local lines, path = {}, {}
  local function add(node, is_elsewhere)
    local closes = -1
    while path[1] and path[#path].depth >= node.depth do
      path[#path], closes = nil, closes + 1
    end
    local above = path[#path]
    local skipped = node.depth - (above and above.depth + 1 or 0)
    path[#path + 1] = node
    lines[#lines + 1] = {
      node = node,
      closes = closes,
      subject = changed_subject(node, above or head),
      is_elsewhere = is_elsewhere,
      skipped = skipped > 0 and skipped or nil,
    }
  end
  for _, node in ipairs(parents_elsewhere(nodes)) do
    add(node, true)
  end
  for _, node in ipairs(nodes) do
    add(node)
  end
  return lines, #path
end

return outline
