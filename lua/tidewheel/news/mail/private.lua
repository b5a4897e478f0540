--- The header fields that are never published: those that name a hidden recipient or the
--- subscriber who got this copy, act in that subscriber's name, or hold a password.

---By a field's name in lower case: a function of the field's text and its value, which returns
---what may be shown of the text.
---@type table<string, fun(text: string, value: string): string>
local private = {}

local function nothing() return "" end

local NAMES = {
  -- Hidden recipients
  "bcc resent-bcc x-bcc x-original-bcc x-ms-exchange-organization-bcc",
  -- Whom this copy was delivered to
  "delivered-to x-delivered-to x-original-delivered-to x-original-to x-orig-to x-real-to",
  "envelope-to x-envelope-to apparently-to x-apparently-to original-recipient x-rcpt-to",
  "x-original-rcpt-to x-resolved-to x-forwarded-to x-forwarded-for x-mdaemon-deliver-to",
  "x-spam-envelope-to x-envelope-recipient x-original-recipient",
  -- The envelope's sender, into which a list writes the subscriber's address to track bounces
  "return-path x-return-path envelope-from x-envelope-from x-original-mailfrom x-mail-from",
  "x-envelope-sender x-spam-envelope-from x-original-envelope-from x-original-return-path",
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
  if not mailbox then return link:find "^https?://[%w./-]+/mailman/options/[%w._-]+$" end
  local role = mailbox:match "^.*[+-](.*)" or mailbox
  return (" request leave unsubscribe majordomo listserv sympa "):find(" " .. role .. " ", 1, true)
    and not mailbox:find "%d%d%d%d%d"
    and (query == "" or query == "?subject=unsubscribe" or query == "?body=unsubscribe")
end

-- Any other may hold a token with which one request ends the subscription (RFC 8058).
private["list-unsubscribe"] = function(text, value)
  for link in value:gmatch "[^%s<>,]+" do
    if not is_common(link) then return "" end
  end
  return text
end

-- A list may copy the envelope's sender to these, with the subscriber's address as "name=domain@".
local function unless_personal(text, value) return value:find "=[%w.-]+@" and "" or text end
for name in ("sender x-sender x-original-sender errors-to x-errors-to"):gmatch "%S+" do
  private[name] = unless_personal
end

---Replaces each clause that starts with a word. A plain search costs far less than a pattern's.
local function withhold(text, word, clause)
  local lower, pieces, done, at = text:lower(), nil, 0, 2
  while true do
    local start = lower:find(word, at, true)
    if not start then return pieces and table.concat(pieces) .. text:sub(done + 1) or text end
    at = lower:match(clause, start)
    if at then
      pieces = pieces or {}
      pieces[#pieces + 1] = text:sub(done + 1, start - 1) .. "(withheld)"
      done = math.min(at - 1, #text - #"\r\n")
    end
    at = at or start + 1
  end
end

-- A trace names the recipient, and at times the envelope's sender (RFC 5321 section 7.6).
function private.received(text)
  if not text:find("@", 1, true) then return text end
  text = withhold(text, "for", "^%f[%S]for%s+[^%s;@]+@[^;]*()")
  if not text:find("@", 1, true) then return text end
  text = withhold(text, "(for", "^%(for%s[^()@]*@[^()]*%)()")
  return withhold(text, "(envelope-", "^%([^()]*%)()")
end
private["x-received"] = private.received

return private
