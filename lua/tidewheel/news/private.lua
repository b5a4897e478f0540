--- The header fields that are never published: those that name a hidden recipient or the
--- subscriber who got this copy, act in that subscriber's name, or hold a password.
local mail = require "tidewheel.core.mail"

---By a field's name in lower case: a function of the field's text, its value and the whole head,
---which returns what may be shown of the text.
---@type table<string, fun(text: string, value: string, head: string): string>
local private = {}

local function nothing() return "" end

local NAMES = {
  -- Hidden recipients
  "bcc resent-bcc x-bcc x-original-bcc x-ms-exchange-organization-bcc",
  -- Whom this copy was delivered to
  "delivered-to x-delivered-to x-original-delivered-to x-original-to x-orig-to x-real-to",
  "envelope-to x-envelope-to apparently-to x-apparently-to original-recipient x-rcpt-to",
  "x-original-rcpt-to x-resolved-to x-forwarded-to x-forwarded-for x-mdaemon-deliver-to",
  -- The envelope's sender, into which a list writes the subscriber's address to track bounces
  "return-path x-return-path envelope-from x-envelope-from x-original-mailfrom x-mail-from",
  "received-spf authentication-results arc-authentication-results x-original-authentication-results",
  -- Passwords for Mailman and Majordomo. Approved, which news has too, is left to mend.lua.
  "approve x-approve x-approved urgent",
  -- The subscriber's own links, and the folders and labels of their mailbox
  "list-unsubscribe-post x-list-unsubscribe x-unsubscribe x-unsubscribe-web",
  "fcc gcc x-draft-from x-gmail-labels x-keywords x-mozilla-keys",
}
for name in table.concat(NAMES, " "):gmatch "%S+" do
  private[name] = nothing
end

---Whether a link is one of those that list managers give to every subscriber alike.
local function is_common(link)
  local mailbox, query = link:lower():match "^mailto:([%w._+-]+)@[%w.-]+(.*)"
  if not mailbox then return link:find "^https?://[%w./-]+/options/[%w._-]+$" end
  local role = mailbox:match "^.*[+-](.*)" or mailbox
  return (" request leave unsubscribe majordomo listserv sympa "):find(" " .. role .. " ", 1, true)
    and not mailbox:find "%d%d%d%d%d"
    and (query == "" or query == "?subject=unsubscribe" or query == "?body=unsubscribe")
end

-- With List-Unsubscribe-Post (RFC 8058), one request to the link ends the subscription.
private["list-unsubscribe"] = function(text, value, head)
  if mail.get(head, "List-Unsubscribe-Post") then return "" end
  for link in value:gmatch "[^%s<>,]+" do
    if not is_common(link) then return "" end
  end
  return text
end

-- A trace names the recipient, and at times the envelope's sender (RFC 5321 section 7.6).
function private.received(text)
  if not text:find("@", 1, true) then return text end
  text = text:sub(1, -3):gsub("(%s)[Ff][Oo][Rr]%s+[^%s;@]+@[^;]*", "%1(withheld)")
  if text:find("(envelope-", 1, true) then text = text:gsub("%(envelope%-[^()]*%)", "(withheld)") end
  return text .. "\r\n"
end
private["x-received"] = private.received

return private
