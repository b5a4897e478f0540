--- The peers that this server feeds, and what each is due (RFC 5537 section 3.6).
local Rights = require "tidewheel.nntp.rights"
local log = require "tidewheel.log"
local mail = require "tidewheel.core.mail"
local mend = require "tidewheel.news.mail.mend"
local options = require "tidewheel.options"
local schema = require "tidewheel.schema"
local screen = require "tidewheel.news.screen"
local wildmat = require "tidewheel.core.wildmat"

local relay = {}

local function one_line(text)
  return type(text) == "string" and text ~= "" and mail.is_one_line(text) and text or nil,
    "must be one line of text"
end

local function at_least_a_moment(ms) return ms and ms >= 10 and ms or nil, "must be 10 ms or more" end

local function check_peer(peer)
  if peer.tls and peer.starttls then return nil, "has both tls and starttls" end
  if (peer.user == nil) ~= (peer.password == nil) then
    return nil, "needs both user and password"
  end
  if peer.password and not (peer.tls or peer.starttls or peer.cleartext_login) then
    return nil, "cannot log in without tls or starttls (or else cleartext_login = true)"
  end
  return peer
end

local TLS = schema.either { of = { schema.boolean(), options.TLS_CLIENT } }

relay.SCHEMA = schema.map {
  of = schema.record {
    fields = {
      address = schema.derive(options.ADDRESS, { required = true }),
      groups = schema.derive(Rights.WILDMAT, { required = true }),
      aliases = schema.list { of = schema.string(), default = {} },
      backfill = schema.boolean { default = false },
      tls = TLS,
      starttls = TLS,
      user = schema.any { check = one_line },
      password = schema.any { check = one_line }, -- another rule's complaint would show it
      cleartext_login = schema.boolean { default = false },
      timeout = schema.duration { default = "60s", check = at_least_a_moment },
      retry = schema.duration { default = "30s", check = at_least_a_moment },
      takeover = schema.duration { default = "15s", check = at_least_a_moment },
    },
    check = check_peer,
  },
}

---The names by which a peer is known in Path, as a set.
---@param name string
---@param aliases string[]
---@return table<string, true>
function relay.identities(name, aliases)
  local identities = { [name:lower()] = true }
  for _, alias in ipairs(aliases) do
    identities[alias:lower()] = true
  end
  return identities
end

---Neither the last entry nor what follows .POSTED names a server that has had the article.
local function has_been_at(identities, path)
  local entries = path:match "^.*!" or "" -- or the last would be searched from each of its bytes
  for entry in entries:lower():gsub("%s", ""):gmatch "([^!]*)!" do
    if identities[entry] then return true end
    if entry == ".posted" or entry:find "^%.posted%." then break end
  end
  return false
end

---Whether a peer is fed a group. A private one must be asked for by a pattern that is private too,
---as "staff.*" is and "*" is not, so that a broad pattern gives nothing away.
---@param peer { groups: string, address: string }
---@param is_public fun(group: string): boolean
---@param group string
---@return boolean
local function is_fed(peer, is_public, group)
  if not wildmat.match(peer.groups, group) then return false end
  if is_public(group) then return true end
  for pattern in peer.groups:gmatch "[^,]+" do
    if wildmat.match(pattern, group) and not is_public(pattern) then return true end
  end
  local text = "the private group %s is not fed to %s: to feed it, add its name to `groups`"
  log.sparingly("warn", peer.address .. group, text, group, peer.address)
  return false
end

---Those of an article's places for which it is due to the peer.
---@param peer { identities: table<string, true>, groups: string, address: string }
---@param is_public fun(group: string): boolean
---@param head string
---@param places tw.news.Place[]
---@return tw.news.Place[]
function relay.due_places(peer, is_public, head, places)
  local due = {}
  if has_been_at(peer.identities, mail.get(head, "Path") or "") then return due end
  if (mail.get(head, "Distribution") or ""):lower() == "local" then return due end
  for _, place in ipairs(places) do
    due[#due + 1] = is_fed(peer, is_public, place.group) and place or nil
  end
  return due
end

---Whoever imports mail into a moderated group has approved it (RFC 5537 section 3.10.2).
---@async
---@param store tw.news.Store
---@param places tw.news.Place[]
local function approval(store, places)
  for _, place in ipairs(places) do
    local group = store:group(place.group)
    if group and group.status == "m" then
      return "Approved: news@" .. store.server_name .. "\r\n"
    end
  end
  return ""
end

---An article as it is sent on: without Xref, which is each server's own, and naming no private
---group that the peer is not fed. Mail's Newsgroups is ours to write, and names only the peer's.
---@async
---@param store tw.news.Store
---@param peer { groups: string, address: string }
---@param is_public fun(group: string): boolean
---@param article tw.nntp.Waiting
---@return string? # nil if it has since left all of the peer's groups
function relay.text(store, peer, is_public, article)
  local source = screen(store, function(group)
    if is_public(group) and not article.is_mail then return true end
    return is_fed(peer, is_public, group)
  end)
  for _, place in ipairs(article.places) do
    local _, head, body = source:article(place.group, place.number, "article")
    if head then
      head = mend.for_feed(mail.remove(head, "Xref"), os.time())
      local approved = article.is_mail and approval(store, article.places) or ""
      return head .. approved .. "\r\n" .. body .. ".\r\n"
    end
  end
end

return relay
