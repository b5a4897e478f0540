--- An article or mail message: a head, which stays one string, and a body.
local crypto = require "tidewheel.crypto"
local mail = require "tidewheel.core.mail"

local MAX_ID = 250 -- RFC 3977 section 3.6
local MAX_GROUP_NAME = 255 -- leaves room in a 512-byte line for the rest of GROUP's reply

---@class tw.news.Article
---@field head string # CRLF lines, without the blank one
---@field body string # as it came: not stuffed, with either line ending
local Article = {}
Article.__index = Article

---@param text string # not dot-stuffed
---@return tw.news.Article
function Article.parse(text)
  local head, body = mail.split(text)
  return setmetatable({ head = head, body = body }, Article)
end

---@param id string
---@return boolean
function Article.is_message_id(id) return #id <= MAX_ID and id:find "^<[!-=?-~]+>$" ~= nil end

---A message-id that other news servers take: RFC 5536 section 3.1.3 allows fewer than NNTP can
---carry. Any other is given one that is always the same, so that replies still find their parent.
---@param id string
---@return string # `id` itself if it is fit already, or is no message-id at all
function Article.fit_id(id)
  if mail.is_news_id(id) or not Article.is_message_id(id) then return id end
  local left = id:sub(2, -2)
    :gsub("[^%w_-]", function(char) return ("=%02X"):format(char:byte()) end)
  return ("<%s@tidewheel.invalid>"):format(
    #left <= 200 and left or crypto.sha256_hex(id):sub(1, 40)
  )
end

---Puts back the Message-ID that `fit_id` replaced, for mail programs, which know no other.
---@param text string # a head, or a whole message
---@return string
function Article.with_own_id(text)
  if not text:find("@tidewheel.invalid>", 1, true) then return text end
  local head = mail.split(text)
  local id, own = mail.get(head, "Message-ID"), mail.get(head, "X-Alt-Message-ID")
  if not own or own == id or Article.fit_id(own) ~= id then return text end
  local start, stop = text:find("Message-ID: " .. id, 1, true)
  local after = start and text:match("^\r?\nX%-Alt%-Message%-ID: ()", stop + 1)
  return after and text:sub(1, start - 1) .. "Message-ID: " .. text:sub(after) or text
end

---Parts of letters, digits, `+`, `-` and `_`, joined by dots (RFC 5536 section 3.1.4).
---@param name string
---@return boolean
function Article.is_group_name(name)
  return #name <= MAX_GROUP_NAME
    and not name:find "[^A-Za-z0-9+_.-]"
    and not ("." .. name .. "."):find("..", 1, true)
end

---The first field of that name, in any letter case, unfolded and trimmed; and how many there are.
---@param name string
---@return string? value, integer count
function Article:get(name) return mail.get(self.head, name) end

---Iterates over each field's name and value. A line that is no field gives false and its text.
---@return fun(): string|false|nil, string
function Article:fields()
  local offset = 0
  return function()
    local after, name, value = mail.next(self.head, offset)
    offset = after or offset
    return name, value
  end
end

---Takes out every field with one of the names, and returns them as they stood.
---@param ... string
---@return string fields
function Article:remove(...)
  local removed
  self.head, removed = mail.remove(self.head, ...)
  return removed
end

---Appends a field.
---@param name string
---@param value string
function Article:add(name, value)
  if not name:find "^[!-9;-~]+$" then error(("%q is not a field name"):format(name), 2) end
  if not mail.is_one_line(value) then
    error(("the value of %s holds CR, LF or NUL"):format(name), 2)
  end
  self.head = self.head .. name .. ": " .. value .. "\r\n"
end

---Replaces every field of that name with one.
---@param name string
---@param value string
function Article:set(name, value)
  self:remove(name)
  self:add(name, value)
end

return Article
