--- An article as a store keeps it: ready to send, but for the fields that name the server.
local Article = require "tidewheel.news.mail.article"
local dot = require "tidewheel.core.dot"
local line_ends = require "tidewheel.news.mail.line_ends"
local mail = require "tidewheel.core.mail"
local references = require "tidewheel.news.mail.references"
local second_id = require "tidewheel.news.mail.second_id"

---Plain data, so that it can cross to another thread.
---@class tw.news.Record
---@field message_id string
---@field head string # dot-stuffed
---@field body string # dot-stuffed
---@field line_ends string # the note that line_ends.lua makes of the body
---@field bytes integer # of head, blank line and body, before stuffing
---@field lines integer
---@field fields string # the first five overview fields, with tabs between them
---@field is_mail boolean # Newsgroups and Path are generated, as well as Xref
---@field replaced string # the message's own fields of the generated names, kept for export

local record = {}

---The position of each field in `Record.fields`.
record.FIELDS = { subject = 1, from = 2, date = 3, ["message-id"] = 4, references = 5 }

---An article with a second id joins the thread of the first, whose replies may be meant for it.
local function overview_fields(head, message_id)
  local ids, first = references.of(head, message_id), second_id.first(head, message_id)
  if first and not ids:find(first, 1, true) then
    ids = ids == "" and first or first .. " " .. ids
  end
  return table.concat({
    mail.get(head, "Subject") or "",
    mail.get(head, "From") or "",
    mail.get(head, "Date") or "",
    message_id,
    ids,
  }, "\t")
end

---@param article { head: string, body: string } # is not changed
---@param is_mail boolean
---@return tw.news.Record? record, string? message, string? code
function record.new(article, is_mail)
  local message_id = mail.get(article.head, "Message-ID")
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
    fields = overview_fields(own.head, message_id),
    line_ends = is_mail and line_ends.note(article.body) or "",
    is_mail = is_mail,
    replaced = replaced,
  }
end

---A copy of a record with another head, and all that follows from that.
---@param old tw.news.Record
---@param head string # not dot-stuffed
---@return tw.news.Record
function record.with_head(old, head)
  local new = {}
  for key, value in pairs(old) do
    new[key] = value
  end
  new.head, new.message_id = dot.stuff(head), mail.get(head, "Message-ID")
  new.bytes = old.bytes - #dot.unstuff(old.head) + #head
  new.fields = overview_fields(head, new.message_id)
  return new
end

---The article in LF lines and without the generated fields. Its body is as the sender wrote it.
---@param stored { replaced: string, head: string, body: string, line_ends: string }
---@return string
function record.text(stored)
  local head = mail.to_lf(stored.replaced .. dot.unstuff(stored.head))
  return head .. "\n" .. line_ends.restore(dot.unstuff(stored.body), stored.line_ends)
end

---Puts the generated fields in front of a stored head.
---@param head string
---@param server_name string
---@param xref string # "group:number", for each place
---@param newsgroups? string # for mail
---@return string
function record.full_head(head, server_name, xref, newsgroups)
  if not newsgroups then return "Xref: " .. server_name .. " " .. xref .. "\r\n" .. head end
  -- stylua: ignore
  return "Path: " .. server_name .. "!not-for-mail\r\nNewsgroups: " .. newsgroups
    .. "\r\nXref: " .. server_name .. " " .. xref .. "\r\n" .. head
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
