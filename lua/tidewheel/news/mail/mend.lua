--- Makes a header fit to publish, and to feed to any news server (RFC 5536, RFC 5537 section 3.10).
--- Each function takes a head that is not dot-stuffed and returns one. The result depends on the
--- head alone, so a message that is imported again is recognised, and mending it again changes
--- nothing. A field that is put out of action is kept, with X-Original- before its name.
local Article = require "tidewheel.news.mail.article"
local date = require "tidewheel.news.mail.date"
local mail = require "tidewheel.core.mail"
local private = require "tidewheel.news.mail.private"

local mend = {}

-- stylua: ignore
mend.AT_MOST_ONCE = {
  "Approved", "Control", "Date", "Distribution", "Expires", "Followup-To", "From", "Injection-Date",
  "Injection-Info", "Message-ID", "Newsgroups", "Path", "References", "Subject", "Supersedes",
}
mend.MAX_AHEAD = 24 * 3600 -- of a date, in seconds (RFC 5537 section 3.5)

local NOBODY = "unknown@tidewheel.invalid"

local function keep(text) return text end

local function nothing() return "" end

local function retire(text) return "X-Original-" .. text end

---Rules by a field's name, as in private.lua. Later tables win.
local function rules(...)
  local all = {}
  for _, some in ipairs { ... } do
    for name, rule in pairs(some) do
      all[name] = rule
    end
  end
  return all
end

local ONCE = {}
for _, name in ipairs(mend.AT_MOST_ONCE) do
  ONCE[name:lower()] = keep
end

local FORM = rules(ONCE, private, {
  date = function(text, value)
    local respelled = not date.is_standard(value) and date.respell(value)
    return respelled and "Date: " .. respelled .. "\r\n" .. retire(text) or text
  end,
  ["injection-date"] = function(text, value)
    return date.parse_standard(value) and text or retire(text)
  end,
  distribution = function(text, value) return value:find "^," and retire(text) or text end,
  ["message-id"] = function(text, value)
    local id = Article.fit_id(value)
    return id == value and text or ("Message-ID: %s\r\nX-Alt-Message-ID: %s\r\n"):format(id, value)
  end,
})

-- These would have other servers cancel articles or change groups, at the word of whoever wrote.
local COMMANDS = { control = retire, ["also-control"] = retire, supersedes = retire }

-- Servers further on need the field, but only ever an address in it: anything else is a password.
local APPROVAL = {
  approved = function(text, value)
    return value:find "[^%s@]@[%w-]+%.%a" and text or "Approved: " .. NOBODY .. "\r\n"
  end,
}

local RULES = {
  private = rules(private, APPROVAL),
  fed = rules(FORM, APPROVAL),
  approved_post = rules(FORM, COMMANDS, APPROVAL),
  unapproved = rules(FORM, COMMANDS, { approved = nothing }),
}
RULES.mail = rules(RULES.unapproved)
RULES.mail.path, RULES.mail.newsgroups = nil, nil -- mail is served with ours in their place

---A field as "Name: value", with no bare CR; nothing if it is empty.
local function tidy(text, value)
  if value == "" then return "" end
  text = text:gsub("\r+(\n?)", { [""] = " ", ["\n"] = "\r\n" })
  return (text:gsub("^([^%s:]+)[ \t]*:%s*", "%1: "))
end

---Applies the rules. Only the fields that have one, or are malformed, are looked at in Lua.
---@return string head, table<string, true> present # those of the fields that must not repeat
local function apply(head, by_name)
  local pieces, present, done, offset, dropped_to = {}, {}, 0, 0, nil
  while true do
    local start, after, name, value, is_tidy = mail.find(head, offset, by_name)
    if not start then break end
    local text = head:sub(start + 1, after)
    local new = text
    if not name then -- most often the rest of the field above, folded without an indent
      new = dropped_to == start and "" or tidy("X-Stray-Line: " .. text, text:match "%S" or "")
    elseif not is_tidy then
      new = tidy(text, value)
    end
    if name and new ~= "" and by_name[name] then
      if ONCE[name] and present[name] then
        new = name == "approved" and "" or retire(new)
      else
        new, present[name] = by_name[name](new, value), true
      end
    end
    if new == "" and (by_name[name] or dropped_to == start and not name) then dropped_to = after end
    if new ~= text then
      pieces[#pieces + 1] = head:sub(done + 1, start) .. new
      done = after
    end
    offset = after
  end
  return done == 0 and head or table.concat(pieces) .. head:sub(done + 1), present
end

local function repair(old, by_name)
  local head, present = apply(old, by_name)
  return present.subject and head or head .. "Subject: (no subject)\r\n"
end

---Takes out the private fields, and adds none.
---@param head string
---@return string
function mend.private(head) return (apply(head, RULES.private)) end

---For imported mail.
---@param head string
---@return string
function mend.mail(head) return repair(head, RULES.mail) end

---For an article that is posted here.
---@param head string
---@param is_approved? boolean # by one who has the right to
---@return string
function mend.post(head, is_approved)
  return repair(head, is_approved and RULES.approved_post or RULES.unapproved)
end

---For a post or an article from a peer, which its Path tells apart. What a peer relays keeps its
---Control, Supersedes and Approved (RFC 5537 section 3.6).
---@param head string
---@param is_approved? boolean # as for `mend.post`
---@return string
function mend.news(head, is_approved)
  local is_post = (mail.get(head, "Path") or ""):find "^[^!]+!%.POSTED!"
  return is_post and mend.post(head, is_approved) or repair(head, RULES.fed)
end

local function is_possible(value, now)
  local time = value and date.parse_standard(value)
  return time and time >= 0 and time <= now + mend.MAX_AHEAD
end

---For a feed, whose peer insists on an author and on a date that has come. The store makes up
---neither. The date is when the mail was received, or else the present.
---@param head string # may be dot-stuffed
---@param now integer # Unix time
---@return string
function mend.for_feed(head, now)
  if not mail.get(head, "From") then head = head .. "From: " .. NOBODY .. "\r\n" end
  local injected = mail.get(head, "Injection-Date")
  if injected and not is_possible(injected, now) then head = mail.remove(head, "Injection-Date") end
  if is_possible(mail.get(head, "Date"), now) then return head end
  local received = date.respell((mail.get(head, "Received") or ""):match "^.*;(.*)" or "")
  local others, own = mail.remove(head, "Date")
  return ("%sDate: %s\r\n%s"):format(
    others,
    is_possible(received, now) and received or date.format(now),
    own ~= "" and retire(own) or ""
  )
end

return mend
