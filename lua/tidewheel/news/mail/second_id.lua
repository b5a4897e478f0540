--- Tells a second delivery of a message from another text that came with the same Message-ID, and
--- gives that one an id of its own. The id depends on the text alone, so it is added only once.
local Article = require "tidewheel.news.mail.article"
local crypto = require "tidewheel.crypto"
local dot = require "tidewheel.core.dot"
local mail = require "tidewheel.core.mail"

local second_id = {}

---What the sender wrote, less all that changes on the way: trace and list fields, the quoting and
---folding of addresses, CRs, and blank lines at the end. public-inbox compares much the same.
---@param stored { head: string, body: string }
local function content(stored)
  local parts = {}
  for index, name in ipairs { "Subject", "Date", "From", "To", "Cc", "In-Reply-To", "References" } do
    local value = (mail.get(stored.head, name) or ""):gsub('[" ]', "")
    parts[index] = index > 2 and value:lower() or value
  end
  local body = stored.body:gsub("\r", "")
  parts[#parts + 1] = body:match "^.*%S" or ""
  return table.concat(parts, "\n")
end

---@param a { head: string, body: string }
---@param b { head: string, body: string }
---@return boolean
function second_id.is_same_text(a, b)
  return a.head == b.head and a.body == b.body or content(a) == content(b)
end

---How the ids of all the other texts that came with an id begin.
---@param message_id string
---@return string
function second_id.prefix(message_id) return "<" .. crypto.sha256_hex(message_id):sub(1, 16) .. "." end

---@param article tw.news.Record
---@return string head # not stuffed, with the id that it came with as its X-Alt-Message-ID
function second_id.head(article)
  local prefix, digest = second_id.prefix(article.message_id), crypto.sha256_hex(content(article))
  local renamed = Article.parse((dot.unstuff(article.head)))
  renamed:set("Message-ID", prefix .. digest:sub(1, 32) .. "@tidewheel.invalid>")
  renamed:add("X-Alt-Message-ID", article.message_id)
  return renamed.head
end

---The id that an article came with, if it was given a second one.
---@param head string
---@param message_id string
---@return string?
function second_id.first(head, message_id)
  if not message_id:find "^<%x+%.%x+@tidewheel%.invalid>$" then return nil end
  for id in head:gmatch "\nX%-Alt%-Message%-ID: (%S+)" do
    if message_id:find(second_id.prefix(id), 1, true) then return id end
  end
end

return second_id
