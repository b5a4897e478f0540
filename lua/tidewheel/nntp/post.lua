--- POST (RFC 3977 section 6.3.1), with the duties of an injecting agent (RFC 5537 section 3.5).
local access = require "tidewheel.nntp.access"
local date = require "tidewheel.news.date"
local intake = require "tidewheel.nntp.intake"
local log = require "tidewheel.log"
local mail = require "tidewheel.core.mail"
local tw = require "tidewheel"

local REQUIRED = { "From", "Newsgroups", "Subject" }
local OURS_TO_ADD = { "Xref", "Injection-Info" }

---@type table<string, tw.nntp.Command>
local commands = {}

---The client's address and the moment tell this post from any other, in any worker.
---@param conn tw.Nntp
local function new_message_id(conn)
  local unique = table.concat({ conn:peer(), os.time(), tw.now(), math.random(0) }, " ")
  return ("<%s@%s>"):format(mail.digest(unique):sub(1, 24), conn.server_name)
end

---@param conn tw.Nntp
---@param article tw.news.Article
local function complete(conn, article)
  local now = date.format(os.time())
  local has_date, has_id = article:get "Date", article:get "Message-ID"
  article:set("Path", conn.server_name .. "!.POSTED!" .. (article:get "Path" or "not-for-mail"))
  article:set("Message-ID", has_id or new_message_id(conn)) -- on one line, as readers need
  if not has_date then article:add("Date", now) end
  if not (has_date and has_id or article:get "Injection-Date") then
    article:add("Injection-Date", now)
  end
end

---The groups to file a post in: those that it names and that exist, as far as the poster can tell.
---@async
---@param conn tw.Nntp
---@param article tw.news.Article
---@return string[]? groups
---@return string? reason
---@return string? moderated # the first group whose moderator has yet to approve
local function destinations(conn, article)
  local groups, moderated, is_approved = {}, nil, article:get "Approved"
  for _, name in ipairs(intake.group_names(article) or {}) do
    local group = access.allows(conn, "read", name) and conn.store:group(name)
    if group then
      if group.status == "n" then return nil, name .. " is closed to posts" end
      local needs_approval = group.status == "m"
      local action = needs_approval and is_approved and "approve" or "post"
      if not access.allows(conn, action, name) then
        return nil, ("You may not %s articles in %s"):format(action, name)
      end
      groups[#groups + 1] = name
      moderated = moderated or needs_approval and not is_approved and name or nil
    end
    tw.pace()
  end
  if not groups[1] then return nil, "None of its groups exists" end
  return groups, nil, moderated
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
  local options = conn.options
  local reason = options.filter and intake.ask(options.filter, article, conn)
  if reason then return reason end

  local groups, moderated
  groups, reason, moderated = destinations(conn, article)
  if not groups then return reason end
  if moderated then
    if not options.moderate then return moderated .. " is moderated" end
    article:remove("Path", "Injection-Date") -- it is injected when the moderator posts it
    return intake.ask(options.moderate, article, moderated, conn)
  end
  article:add("Injection-Info", conn.server_name)
  return select(2, intake.store(conn, article, groups))
end

commands["POST"] = function(conn)
  if not conn.options.posting then return "440 This server takes no posts" end
  if not access.may_post(conn) then return access.refusal(conn, "440 You may not post") end
  conn:answer "340 Send the article"
  local text, reason = intake.read(conn)
  if not text then return reason and "441 " .. reason end
  local article
  article, reason = intake.parse(conn, text, REQUIRED)
  if article then reason = inject(conn, article) end
  if reason or not article then return "441 " .. reason end

  local id = article:get "Message-ID"
  log.info("%s: %s posted %s", tostring(conn), conn.user or "an anonymous client", id)
  return "240 " .. id .. " posted"
end

return commands
