--- POST (RFC 3977 section 6.3.1), with the duties of an injecting agent (RFC 5537 section 3.5).
local Article = require "tidewheel.news.mail.article"
local access = require "tidewheel.nntp.access"
local crypto = require "tidewheel.crypto"
local date = require "tidewheel.news.mail.date"
local intake = require "tidewheel.nntp.intake"
local log = require "tidewheel.log"
local mend = require "tidewheel.news.mail.mend"
local reply = require "tidewheel.nntp.reply"
local tw = require "tidewheel"

local OURS_TO_ADD = { "Xref", "Injection-Info" }

---@type table<string, tw.nntp.Command>
local commands = {}

---The client's address and the moment tell this post from any other, in any worker.
---@param conn tw.Nntp
local function new_message_id(conn)
  local unique = table.concat({ conn:peer(), os.time(), tw.now(), math.random(0) }, " ")
  return Article.fit_id(
    ("<%s@%s>"):format(crypto.sha256_hex(unique):sub(1, 24), conn["tw.server_name"])
  )
end

---@param conn tw.Nntp
---@param article tw.news.Article
local function complete(conn, article)
  local now = date.format(os.time())
  local has_date, has_id = article:get "Date", article:get "Message-ID"
  article:set(
    "Path",
    conn["tw.server_name"] .. "!.POSTED!" .. (article:get "Path" or "not-for-mail")
  )
  article:set("Message-ID", has_id or new_message_id(conn)) -- on one line, as readers need
  if not has_date then article:add("Date", now) end
  if not (has_date and has_id or article:get "Injection-Date") then
    article:add("Injection-Date", now)
  end
end

---Where a post is to go.
---@class tw.nntp.Destinations
---@field groups string[] # those that it names and that exist, as far as the poster can tell
---@field named string[] # those, and the others in which the poster would have the right to post
---@field moderated? string # the first group that needs approval

---@async
---@param conn tw.Nntp
---@param names string[]
---@param has_approval boolean
---@return tw.nntp.Destinations? destinations, string? reason
local function destinations(conn, names, has_approval)
  local to = { groups = {}, named = {} }
  for _, name in ipairs(names) do
    local group = access.allows(conn, "read", name) and conn["tw.store"]:group(name)
    if group and group.status == "n" then return nil, name .. " is closed to posts" end
    local is_moderated = group and group.status == "m"
    -- A group that is not here may be moderated on a server that the post is fed to.
    local action = has_approval and (is_moderated or not group) and "approve" or "post"
    local is_allowed = access.allows(conn, action, name)
    if group and not is_allowed then
      return nil, ("You may not %s articles in %s"):format(action, name)
    end
    to.groups[#to.groups + 1] = group and name or nil
    to.named[#to.named + 1] = is_allowed and name or nil
    to.moderated = to.moderated or is_moderated and name or nil
    tw.pace()
  end
  if not to.groups[1] then return nil, "None of its groups exists" end
  return to
end

---@param conn tw.Nntp
---@param groups string[]
local function may_approve_all(conn, groups)
  for _, name in ipairs(groups) do
    if not access.allows(conn, "approve", name) then return false end
  end
  return true
end

---@async
---@param conn tw.Nntp
---@param article tw.news.Article
---@return string? reason # why it was not taken
local function inject(conn, article)
  for _, name in ipairs(OURS_TO_ADD) do
    if article:get(name) then return "Only the server may add " .. name end
  end
  if (article:get "Path" or ""):upper():find "!%.POSTED%f[%W]" then
    return "Its Path says that it has already been posted"
  end
  complete(conn, article)
  local options = conn["tw.options"]
  local reason = options.filter and intake.ask(options.filter, article, conn)
  if reason then return reason end

  local names, has_approval = intake.group_names(article) or {}, article:get "Approved" ~= nil
  local to, refusal = destinations(conn, names, has_approval)
  if not to then return refusal end
  -- Or a peer would file it in a group that the poster has no right to.
  if #to.named < #names then article:set("Newsgroups", table.concat(to.named, ",")) end
  article.head = mend.post(article.head, to.moderated ~= nil or may_approve_all(conn, to.groups))
  if to.moderated and not has_approval then
    if not options.moderate then return to.moderated .. " is moderated" end
    article:remove("Path", "Injection-Date") -- it is injected when the moderator posts it
    return intake.ask(options.moderate, article, to.moderated, conn)
  end
  article:add("Injection-Info", conn["tw.server_name"])
  return select(2, intake.store(conn, article, to.groups))
end

commands["POST"] = function(conn)
  if not conn["tw.options"].posting then return "440 This server takes no posts" end
  if not access.may_post(conn) then return access.refusal(conn, "440 You may not post") end
  reply.send(conn, "340 Send the article")
  local way = conn["tw.options"].feeds and intake.FED_POST or intake.POST
  local text, reason = intake.read(conn, way)
  if not text then return reason and "441 " .. reason end
  local article
  article, reason = intake.parse(conn, text, way)
  if article then reason = inject(conn, article) end
  if reason or not article then return "441 " .. reason end

  local id = article:get "Message-ID"
  log.info("%s: %s posted %s", tostring(conn), conn["tw.user"] or "an anonymous client", id)
  return "240 " .. id .. " posted"
end

return commands
