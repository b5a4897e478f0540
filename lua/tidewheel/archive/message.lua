--- A whole message, decoded: its text to show and its parts to download.
local Article = require "tidewheel.news.article"
local fields = require "tidewheel.http.fields"
local mime = require "tidewheel.core.mime"
local offload = require "tidewheel.offload"

local ON_THE_LOOP = 64 * 1024 -- a larger message is decoded on a pool thread
local MAX_SHOWN = 1024 * 1024
local SHOWN = { ["text/plain"] = true, ["text/x-diff"] = true, ["text/x-patch"] = true }

---@class tw.archive.Part
---@field type string
---@field name string
---@field content string
---@field text? string # if it is to be shown
---@field offered boolean # it is listed as a download

---@class tw.archive.Message
---@field article tw.news.Article
---@field parts tw.archive.Part[]
---@field cut? true # some parts were left out

local message = {}

local function is_readable(node)
  return node.text ~= nil and SHOWN[node.type:lower()] and #node.text <= MAX_SHOWN
end

---@param node tw.MimePart
---@param found tw.archive.Message
local function add_part(node, found)
  local name, shown = fields.file_name(node.name or ""), is_readable(node)
  local unnamed = node.type:lower() == "text/html" and "part-%d.html"
    or node.type:lower() == "message/rfc822" and "part-%d.eml"
    or "part-%d"
  table.insert(found.parts, {
    type = node.type:lower(),
    name = name ~= "" and name or unnamed:format(#found.parts + 1),
    content = node.content,
    text = shown and node.text or nil,
    -- The decoded text ends at a NUL.
    offered = not shown or node.attached or name ~= "" or node.content:find("\0", 1, true) ~= nil,
  })
end

---@param node tw.MimePart
---@param found tw.archive.Message
local function add_parts(node, found)
  found.cut = found.cut or node.cut
  if node.content then add_part(node, found) end
  for _, child in ipairs(node) do
    add_parts(child, found)
  end
end

---@async
---@param view tw.archive.View
---@param number integer
---@return tw.archive.Message? # nil if the article is gone
function message.load(view, number)
  local text = view.store:text(view.group.name, number)
  if not text then return nil end
  local found = { article = Article.parse(text), parts = {} }
  local tree
  if #text > ON_THE_LOOP then
    tree = offload("tidewheel.core.mime", "parse", text)
  else
    tree = mime.parse(text)
  end
  if tree then add_parts(tree, found) end
  found.cut = found.cut or not found.parts[1] and found.article.body:find "%S" and true or nil
  return found
end

return message
