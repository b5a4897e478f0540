--- Makes an article of a mail message.
local Article = require "tidewheel.news.mail.article"
local crypto = require "tidewheel.crypto"
local date = require "tidewheel.news.mail.date"
local dot = require "tidewheel.core.dot"
local line_ends = require "tidewheel.news.mail.line_ends"
local mail = require "tidewheel.core.mail"
local mend = require "tidewheel.news.mail.mend"
local record = require "tidewheel.news.mail.record"

local message = {}

---Parses a message, less any mbox separator left above it.
---@param text string
---@return tw.news.Article
function message.parse(text)
  local article = Article.parse(text)
  local start, after = 1, 1
  while after do
    start, after = after, article.head:match("^>?From +[^: ][^\n]*\n()", after)
  end
  if start > 1 then article.head = article.head:sub(start) end
  return article
end

---Whether these lines are a message's head, and not just prose with a colon in it.
---@param head string
---@return boolean
function message.is_head(head)
  local _, first = mail.next(head, 0)
  if not first then return false end
  for _, name in ipairs { "From", "Message-ID", "Subject", "Date" } do
    if mail.get(head, name) then return true end
  end
  return false
end

---Alpine and some IMAP servers keep their counters in a first message of an mbox, which they hide.
---@param head string
---@return boolean
function message.is_bookkeeping(head)
  return mail.get(head, "X-IMAP") ~= nil
    and (mail.get(head, "Subject") or ""):find("FOLDER INTERNAL DATA", 1, true) ~= nil
end

---When a message was written or, failing that, received.
---@param article tw.news.Article
---@return integer? time
function message.time(article)
  return date.parse(article:get "Date" or "")
    or date.parse((article:get "Received" or ""):match "^.*;(.*)" or "")
end

---The id in a Message-ID field that is folded, has a comment or lacks its brackets.
local function repair_id(value)
  local id = ("<" .. (value:match "<([^<>]*)>" or value:match "^[^%s@]+@%S+$" or "") .. ">"):gsub(
    " ",
    ""
  )
  return Article.is_message_id(id) and id or nil
end

---Leaves one valid Message-ID on one line, as newsreaders need. Others become X-Alt-Message-ID.
---An id made from the content is the same at every import, so the message is still added once.
---@param article tw.news.Article
local function settle_id(article)
  local others, own = mail.remove(article.head, "Message-ID")
  if Article.is_message_id(own:match "^[%a-]+: +(<[^\n]*)\r\n$" or "") then return end

  local id, values, extras = nil, {}, {}
  for _, value in Article.parse(own):fields() do
    id = id or repair_id(value)
    values[#values + 1] = value
  end
  if not id then
    local digest = crypto.sha256_hex(article.head .. "\r\n" .. dot.stuff(article.body))
    id = ("<%s@tidewheel.invalid>"):format(digest:sub(1, 40))
  end
  for _, value in ipairs(values) do
    local is_extra = value ~= id and value ~= ""
    if is_extra then extras[#extras + 1] = "X-Alt-Message-ID: " .. value .. "\r\n" end
  end
  article.head = others .. "Message-ID: " .. id .. "\r\n" .. table.concat(extras)
end

---@param text string
---@return tw.news.Record? record, string? problem
function message.to_record(text)
  local article = message.parse(text)
  if not message.is_head(article.head) then return nil, "it does not start with a mail header" end
  -- These describe one mailbox's copy, not the message.
  article:remove("Bytes", "Lines", "Content-Length", "Status", "X-Status")
  settle_id(article)
  article.head = mend.mail(article.head)
  return record.new(article, true)
end

---The same, for a message whose lines may all end in CRLF.
---@param text string
---@return tw.news.Record? record, string? problem
function message.receive(text) return message.to_record(line_ends.clean(text)) end

return message
