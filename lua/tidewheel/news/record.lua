--- An article as a store keeps it: ready to send, but for the fields that name the server.
local Article = require "tidewheel.news.article"
local dot = require "tidewheel.core.dot"
local mail = require "tidewheel.core.mail"

---Plain data, so that it can cross to another thread.
---@class tw.news.Record
---@field message_id string
---@field head string # dot-stuffed
---@field body string # dot-stuffed
---@field bytes integer # of head, blank line and body, before stuffing
---@field lines integer
---@field fields string # the first five overview fields, with tabs between them
---@field is_mail boolean # Newsgroups and Path are generated, as well as Xref
---@field replaced string # the message's own fields of the generated names, kept for export

local record = {}

---The position of each field in `Record.fields`.
record.FIELDS = { subject = 1, from = 2, date = 3, ["message-id"] = 4, references = 5 }

---Many mail programs name the parent only in In-Reply-To, where newsreaders do not look.
local function thread(article, message_id)
  local text = (article:get "References" or "") .. " " .. (article:get "In-Reply-To" or "")
  local ids, seen = {}, { [message_id] = true }
  for id in text:gmatch "<[^<>]+>" do
    if id:find(" ", 1, true) then id = id:gsub(" ", "") end -- folded in the middle
    if not seen[id] then ids[#ids + 1] = id end
    seen[id] = true
  end
  return table.concat(ids, " ")
end

---@param article tw.news.Article # is not changed
---@param is_mail boolean
---@return tw.news.Record? record, string? message, string? code
function record.new(article, is_mail)
  local message_id = article:get "Message-ID"
  if not (message_id and Article.is_message_id(message_id)) then
    return nil, "it has no valid Message-ID", "bad_article"
  end
  if article.head:find("\0", 1, true) or article.body:find("\0", 1, true) then
    return nil, "it holds a NUL byte, which NNTP cannot carry", "bad_article"
  end

  local own = Article.parse(article.head)
  local replaced = is_mail and own:remove("Xref", "Newsgroups", "Path") or own:remove "Xref"
  local head, head_bytes = dot.stuff(own.head)
  local body, body_bytes, lines = dot.stuff(article.body)
  return {
    message_id = message_id,
    head = head,
    body = body,
    bytes = head_bytes + #"\r\n" + body_bytes,
    lines = lines,
    fields = table.concat({
      own:get "Subject" or "",
      own:get "From" or "",
      own:get "Date" or "",
      message_id,
      is_mail and thread(own, message_id) or own:get "References" or "",
    }, "\t"),
    is_mail = is_mail,
    replaced = replaced,
  }
end

---The article as it came, in CRLF lines and without the generated fields.
---@param stored { replaced: string, head: string, body: string }
---@return string
function record.text(stored)
  return stored.replaced .. dot.unstuff(stored.head .. "\r\n" .. stored.body)
end

---Puts the generated fields in front of a stored head.
---@param head string
---@param server_name string
---@param xref string # "group:number", for each place
---@param newsgroups? string # for mail
---@return string
function record.full_head(head, server_name, xref, newsgroups)
  local for_mail = newsgroups
    and "Path: " .. server_name .. "!not-for-mail\r\nNewsgroups: " .. newsgroups .. "\r\n"
  return (for_mail or "") .. "Xref: " .. server_name .. " " .. xref .. "\r\n" .. head
end

---Takes groups out of a field that lists groups or places, and puts the field first.
local function shorten(head, name, separator, unwanted)
  local kept = {}
  for item in (mail.get(head, name) or ""):gmatch "[^, ]+" do
    if not unwanted[item:match "^(.*):%d+$" or item] then kept[#kept + 1] = item end
  end
  local field = kept[1] and ("%s: %s\r\n"):format(name, table.concat(kept, separator))
  return (field or "") .. mail.remove(head, name)
end

---@param head string
---@param unwanted table<string, true>
---@return string head # whose Newsgroups and Xref name none of those groups
function record.without_groups(head, unwanted)
  return shorten(shorten(head, "Xref", " ", unwanted), "Newsgroups", ",", unwanted)
end

---@param xref string
---@return string # the groups, as the Newsgroups field lists them
function record.newsgroups(xref) return (xref:gsub(":%d+", ""):gsub(" ", ",")) end

---@param xref string
---@param places? tw.news.Place[] # to append to
---@return tw.news.Place[]
function record.places(xref, places)
  places = places or {}
  for group, number in xref:gmatch "([^ :]+):(%d+)" do
    places[#places + 1] = { group = group, number = tonumber(number, 10) }
  end
  return places
end

return record
