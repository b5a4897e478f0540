--- A whole message, decoded: its text to show and its parts to download.
local Article = require "tidewheel.news.mail.article"
local fields = require "tidewheel.http.message.fields"
local parts_of = require "tidewheel.news.mail.parts"

---@class tw.archive.Message
---@field article tw.news.Article
---@field parts tw.archive.Part[]
---@field cut? true # some parts were left out

local message = {}

---@async
---@param view tw.archive.View
---@param number integer
---@return tw.archive.Message? # nil if the article is gone
function message.load(view, number)
  local text = view.store:text(view.group.name, number)
  if not text then return nil end
  local found = parts_of(text, true) --[[@as tw.archive.Message]]
  found.article = Article.parse(text)
  for index, part in ipairs(found.parts) do
    local name = fields.file_name(part.name)
    local extension = part.type == "text/html" and ".html" or part.is_message and ".eml" or ""
    part.name = name ~= "" and name or "part-" .. index .. extension
  end
  found.cut = found.cut or not found.parts[1] and found.article.body:find "%S" and true or nil
  return found
end

return message
