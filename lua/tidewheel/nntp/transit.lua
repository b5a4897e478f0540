--- Articles from peers: IHAVE (RFC 3977 section 6.3.2) and streaming (RFC 4644).
--- A malformed id counts as unwanted rather than as a syntax error, as feeders expect from INN.
local Article = require "tidewheel.news.mail.article"
local Backlog = require "tidewheel.nntp.backlog"
local access = require "tidewheel.nntp.access"
local intake = require "tidewheel.nntp.intake"
local log = require "tidewheel.log"
local mail = require "tidewheel.core.mail"
local mend = require "tidewheel.news.mail.mend"
local reply = require "tidewheel.nntp.reply"
local tw = require "tidewheel"
local wildmat = require "tidewheel.core.wildmat"

local MAX_ECHO = 480

---@type table<string, tw.nntp.Command>
local commands = {}

---For each store, the connection that is sending each id. Across workers, the commit decides.
local senders = setmetatable({}, { __mode = "k" })

---@param conn tw.Nntp
---@return table<string, tw.Nntp>
local function under_way(conn)
  senders[conn["tw.store"]] = senders[conn["tw.store"]] or setmetatable({}, { __mode = "v" })
  return senders[conn["tw.store"]]
end

---Marks an id as under way, until the result is closed or the connection is.
---@param conn tw.Nntp
local function claim(conn, id)
  local ids = under_way(conn)
  ids[id] = conn
  local function release() ids[id] = ids[id] ~= conn and ids[id] or nil end
  return setmetatable({}, { __close = release })
end

---@async
---@param conn tw.Nntp
---@return "wanted"|"later"|"unwanted"
local function interest(conn, id)
  if not Article.is_message_id(id) or conn["tw.store"]:find(id) then return "unwanted" end
  local sender = under_way(conn)[id]
  return sender and not sender:is_closed() and "later" or "wanted"
end

---@param conn tw.Nntp
---@return tw.nntp.Peer? peer, string refusal
local function peer_of(conn)
  if not conn["tw.find_peer"] then return nil, "502 This server has no peers" end
  return conn["tw.find_peer"](conn), access.refusal(conn, "502 Only peers may feed this server")
end

---@async
---@param conn tw.Nntp
---@param peer tw.nntp.Peer
---@param article tw.news.Article
---@return string[]? groups, string? reason
---@return boolean? is_for_others # it is for groups of ours that only other peers may feed
local function destinations(conn, peer, article)
  local groups, is_for_others = {}, false
  for _, name in ipairs(intake.group_names(article) or {}) do
    local group = conn["tw.store"]:group(name)
    if group and not wildmat.match(peer.groups, name) then
      group, is_for_others = nil, true
    end
    if group and group.status == "m" and not article:get "Approved" then
      return nil, "It is not approved for " .. name
    end
    groups[#groups + 1] = group and name or nil
    tw.pace()
  end
  if not groups[1] then return nil, "None of its groups is wanted", is_for_others end
  return groups
end

---@async
---@param conn tw.Nntp
---@param peer tw.nntp.Peer
---@return tw.news.Article? article, string[]|string? groups_or_reason, boolean? is_for_others
local function examine(conn, peer, id, text)
  local article, reason = intake.parse(conn, text, intake.TRANSIT)
  if not article then return nil, reason end
  if article:get "Message-ID" ~= id then return nil, "Its Message-ID is not the one offered" end
  article.head = ("Path: %s!%s\r\n"):format(conn["tw.server_name"], article:get "Path")
    .. mail.remove(article.head, "Path")
  local filter = conn["tw.options"].filter
  reason = filter and intake.ask(filter, article, conn, peer.name)
  if reason then return nil, reason end
  article.head = mend.news(article.head)
  local groups, why, is_for_others = destinations(conn, peer, article)
  return groups and article, groups or why, is_for_others
end

---Stores an article, or remembers that it was rejected, unless another peer may yet bring it.
---@async
---@param conn tw.Nntp
---@param peer tw.nntp.Peer
---@param text? string
---@param reason? string # why there is no text
---@return "stored"|"refused"|"later" outcome, string? reason
local function take(conn, peer, id, text, reason)
  local article, groups_or_reason, is_for_others
  if text then
    article, groups_or_reason, is_for_others = examine(conn, peer, id, text)
    if article then
      return intake.store(conn, article, groups_or_reason --[[@as string[] ]])
    end
    reason = groups_or_reason --[[@as string]]
  end
  log.info("%s: rejected %s from %s: %s", tostring(conn), id, peer.name, reason)
  if conn["tw.store"].reject and not is_for_others then conn["tw.store"]:reject(id) end
  return "refused", reason
end

---A fault of ours must not lose an article: the peer is to offer it again.
---@async
---@param conn tw.Nntp
local function or_later(conn, id, fn, ...)
  local ok, outcome, reason = xpcall(fn, tw.trace, ...)
  if ok then return outcome, reason end
  reply.report_fault(conn, outcome, id)
  return "later", "Internal fault; try again later"
end

---The id as an answer repeats it, which must fit a status line even if it is malformed.
local function echo(id) return (id:sub(1, MAX_ECHO):gsub("[^!-~]", "?")) end

commands["IHAVE message-id"] = function(conn, id)
  local peer, refusal = peer_of(conn)
  if not peer then return refusal end
  local verdict, why = or_later(conn, echo(id), interest, conn, id)
  if verdict == "unwanted" then return "435 Not wanted" end
  if verdict == "later" then return "436 " .. (why or "Another peer is sending it") end

  local _claim <close> = claim(conn, id)
  reply.send(conn, "335 Send the article")
  local text, reason = intake.read(conn, intake.TRANSIT)
  if not (text or reason) then return end
  local outcome
  outcome, reason = or_later(conn, id, take, conn, peer, id, text, reason)
  if outcome == "stored" then return "235 Stored" end
  return (outcome == "later" and "436 " or "437 ") .. reason
end

commands["MODE STREAM"] = function(conn)
  local peer, refusal = peer_of(conn)
  return peer and "203 Streaming allowed" or refusal
end

local CHECK_CODES = { wanted = "238 ", later = "431 ", unwanted = "438 " }

-- These two take any line, since a refusal of its syntax would overtake the backlog.

commands["CHECK [message-id...]"] = function(conn, rest)
  local id, peer, refusal = rest and rest:match "^.*[^ \t]", peer_of(conn)
  if not (peer and id) then return Backlog.answer(conn, peer and "501 No message-id" or refusal) end
  Backlog.answer(conn, CHECK_CODES[or_later(conn, echo(id), interest, conn, id)] .. echo(id))
end

commands["TAKETHIS [message-id...]"] = function(conn, rest)
  local id, peer, refusal = rest and rest:match "^.*[^ \t]", peer_of(conn)
  local _claim <close> = peer and id and claim(conn, id) or nil
  local text, reason = intake.read(conn, intake.TRANSIT, not peer)
  if not (text or reason) then return end
  if not (peer and id) then return Backlog.answer(conn, peer and "501 No message-id" or refusal) end
  if not Article.is_message_id(id) then return Backlog.answer(conn, "439 " .. echo(id)) end

  ---@async
  local function decide()
    local _until_stored <close> = claim(conn, id)
    local outcome, why = or_later(conn, id, take, conn, peer, id, text, reason)
    if outcome == "later" then return "400 " .. why end
    return (outcome == "stored" and "239 " or "439 ") .. id
  end
  Backlog.answer(conn, decide, text and #text)
end

return commands
